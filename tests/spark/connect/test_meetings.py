"""Tasks that meet at a rendezvous, as threads."""

import contextlib
import secrets
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from sparkps.errors import RendezvousError
from sparkps.net.link import Address
from sparkps.net.rendezvous import RendezvousServer, _Values
from sparkps.settings import Settings
from sparkps.spark.connect import meetings


@pytest.fixture
def meeting_of():
    secret = secrets.token_bytes(32)
    with contextlib.closing(RendezvousServer(Settings(), secret, "127.0.0.1")) as server:
        address = Address((("127.0.0.1", server.port),), secret, Settings())
        yield lambda tasks: meetings.RendezvousMeeting(address, tasks, holders=2, speculation=True)


def test_each_task_asks_a_few_times_however_many_there_are_and_however_late(meeting_of, monkeypatch):
    requests = []
    monkeypatch.setattr(_Values, "handle", lambda *all, real=_Values.handle: requests.append(1) or real(*all))
    tasks = [meeting_of(30) for _ in range(30)]

    def meet(rank):
        time.sleep(0.5 * (rank == 7))
        return tasks[rank].exchange(rank, {"ports": [rank]}, 20)

    with ThreadPoolExecutor(30) as pool:
        found = list(pool.map(meet, range(30)))
    assert found == [[{"ports": [rank], "host": "127.0.0.1"} for rank in (0, 1)]] * 30
    assert len(requests) == 3 * 30 + 2


def test_a_task_that_comes_after_the_others_have_given_up_does_not_wait(meeting_of):
    for rank, seconds in ((0, 0.1), (1, 600)):
        with pytest.raises(RendezvousError, match="only 1 of 3 workers met"):
            meeting_of(3).exchange(rank, {}, seconds)


def test_a_speculative_copy_waits_until_the_task_that_it_copies_has_left(meeting_of, monkeypatch):
    monkeypatch.setattr(meetings, "_COPY_SECONDS", 0)
    first, second, copy = (meeting_of(2) for _ in range(3))
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda task, rank: task.exchange(rank, {}, 20), (first, second), (0, 1)))
        waiting = pool.submit(copy.await_first_attempt, 1)
        first.leave()
        time.sleep(0.3)
        assert not waiting.done()
        second.leave()
        waiting.result(10)
