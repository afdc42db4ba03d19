"""The clock on its own. test_simulation.py has it at work among real shards and workers."""

import random

import pytest

from sparkps import ASP, BSP, SSP
from sparkps.store.clock import Clock, CommitRecord


def test_ssp_lets_a_worker_run_exactly_its_staleness_ahead():
    clock = Clock(2, SSP(2))
    for step in range(3):
        assert not clock.awaited(0)
        clock.clock(0, step, None)
    assert clock.awaited(0) == {1}


@pytest.mark.parametrize("mode", [BSP(), BSP(backup=1), SSP(0), ASP()], ids=repr)
def test_a_repeated_event_commits_nothing_and_moves_no_one(mode):
    clock = Clock(3, mode)
    committed = []
    for step in range(2):
        for rank in range(3):
            for record in clock.clock(rank, step, f"{rank}:{step}"):
                committed += record.apply + record.drop
            steps = list(clock.steps)
            assert clock.clock(rank, step, f"{rank}:{step}") == []
            assert clock.steps == steps
    assert sorted(committed) == [f"{rank}:{step}" for rank in range(3) for step in range(2)]


def test_the_last_worker_to_finish_closes_the_step_in_rank_order():
    clock = Clock(3, BSP())
    assert clock.clock(2, 0, "c:1") == clock.clock(0, 0, "a:1") == []
    assert clock.awaited(2) == {1}
    assert clock.finish(1) == [CommitRecord(["a:1", "c:1"], [])]
    assert clock.finish(1) == []


@pytest.mark.parametrize("mode", [BSP(), BSP(backup=2), SSP(0), SSP(2), ASP()], ids=repr)
def test_the_clocks_counts_agree_with_a_scan_of_all_workers(mode):
    rng = random.Random(0)
    clock = Clock(7, mode)
    active = set(range(7))
    ended = [-1] * 7  # the last step of each
    held = set()
    while active:
        rank = rng.choice(sorted(active - held))
        releases = clock.releases
        if rng.random() < 0.02:
            active.remove(rank)
            clock.finish(rank)
        else:
            ended[rank] = clock.steps[rank]
            clock.clock(rank, ended[rank], None)
        leads = {each: clock.steps[each] - min(clock.steps[other] for other in active) for each in active}
        were_held = held
        held = {each for each in active if ended[each] == clock.steps[each]}
        held |= {each for each in active if isinstance(mode, SSP) and leads[each] > mode.staleness}
        assert {each for each in active if clock.awaited(each)} == held
        assert {each: clock.lead(each) for each in active} == leads
        assert were_held <= held or clock.releases > releases
