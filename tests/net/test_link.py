"""A link's guards and deadlines, and one end that goes away. Every socket here belongs to the test."""

import dataclasses
import pickle
import signal
import socket

import numpy as np
import pytest

import sparkps as ps
from sparkps.client.client import Client
from sparkps.net.link import Address, SocketLink
from sparkps.settings import Settings
from sparkps.store import protocol
from tests.net.waiting import eventually


def push_of_ones(table, count):
    return protocol.push(table.spec.reference, None, False, [np.ones(count, np.float32)], 1.0, False)


def test_only_the_secret_gets_in():
    with ps.ParameterStore(settings={"connectTimeout": "300ms"}) as store:
        table = store.array("a", 1)
        address = store._client.address
        assert address.shards[0][0] == store._shards.hosts._servers[0].server_address[0] == "127.0.0.1"
        assert repr(address.secret) not in repr(address)
        with pytest.raises(ps.UnreachableError, match=f"127.0.0.1:{address.shards[0][1]}"):
            Client(dataclasses.replace(address, secret=b"wrong")).ask_coordinator(protocol.drop(table.spec.reference))
        for greeting in (b"", b"GET / HTTP/1.0".ljust(40)):
            with socket.create_connection(address.shards[0], 10) as unauthenticated:
                unauthenticated.sendall(greeting)
                assert len(unauthenticated.makefile("rb").read()) == 40  # the challenge, and then the end
        assert pickle.loads(pickle.dumps(table)).push_pull([1]) == 1


def test_a_silent_peer_meets_a_deadline_that_names_the_settings():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client = Client(Address((silent.getsockname(),), b"secret", Settings(connect_timeout=0.2)))
        with pytest.raises(ps.UnreachableError, match=r"timed out.*spark.sparkps.host and spark.sparkps.ports"):
            client.connect()


def test_a_shard_that_stops_answering_meets_a_deadline():
    with ps.ParameterStore(settings={"timeout": "0.1", "meetingTimeout": "0.1", "connectTimeout": "0.5"}) as store:
        table = pickle.loads(pickle.dumps(store.array("a", 1)))
        with (
            store._shards.hosts.local[0]._monitor.lock,
            pytest.raises(ps.UnreachableError, match="didn't answer within"),
        ):
            table.pull()
        assert table.pull() == 0


def test_both_ends_hold_the_message_limit():
    with ps.ParameterStore(settings={"maxMessageBytes": "32k"}) as store:
        table = store.array("a", 10_000)
        with pytest.raises(ps.LimitError, match="maxMessageBytes"):
            table.push(np.ones(10_000))
        link = SocketLink(store._client.address, 0, "careless")
        link.send(*protocol.in_transaction([[push_of_ones(table, 10_000)]], "careless:1"))
        assert isinstance(link.receive(()), ps.LimitError)
        assert table.sum() == 0


def test_a_push_that_one_shard_cant_stage_changes_none():
    with ps.ParameterStore(num_shards=2, settings={"maxStagedBytes": "1k"}) as store:
        table = store.array("a", 1000)
        with pytest.raises(ps.LimitError, match="maxStagedBytes"):
            table.push(np.ones(501), [0, *range(500, 1000)])
        assert table.sum() == 0
        assert [shard._staging.bytes for shard in store._shards.hosts.local] == [0, 0]


def test_a_push_without_a_transaction_meets_the_same_limits_and_leaves_nothing_staged():
    with ps.ParameterStore(settings={"maxStagedBytes": "1k", "maxMessageBytes": "8k"}) as store:
        table = pickle.loads(pickle.dumps(store.array("a", 1000, dtype="int32")))
        table.push([2**31 - 1], [0])
        client_id = table._client.client_id
        for count, message in ((1, "overflow"), (200, "maxStagedBytes"), (5000, "maxMessageBytes")):
            with pytest.raises(ps.SparkPSError, match=message):
                table.push_pull(np.ones(count, int), np.zeros(count, int))
            assert store._shards.hosts.local[0]._staging.bytes == 0
        assert table.sum() == 2**31 - 1
        assert table._client.client_id == client_id


def test_a_push_without_a_transaction_waits_for_a_checkpoints_pause():
    with ps.ParameterStore() as store:
        table = store.array("a", 1)
        far = pickle.loads(pickle.dumps(table))
        far.push([1.0])
        store._client.ask_coordinator(protocol.pause(None))
        pushed = far.push_async([1.0])
        eventually(lambda: store._shards.hosts.local[0]._monitor._changed._waiters)
        assert table.pull() == 1
        store._client.ask_coordinator(protocol.resume())
        pushed.result()
        assert table.pull() == 2


def test_a_push_without_a_transaction_is_refused_among_several_shards():
    with ps.ParameterStore(num_shards=2) as store:
        table = store.array("a", 2)
        with pytest.raises(ps.ArgumentError, match="needs a transaction"):
            store._client.ask_coordinator(protocol.commit_push(*push_of_ones(table, 1)[1:]))


@pytest.mark.parametrize("committed", [False, True])
def test_a_client_that_dies_midway_counts_on_every_shard_or_none(committed):
    with ps.ParameterStore(num_shards=3) as store:
        table = store.array("a", 3)
        client = Client(store._client.address)
        transaction = client.new_transaction()
        client.exchange(protocol.in_transaction([[push_of_ones(table, 1)]] * 3, transaction))
        if committed:
            client.ask_coordinator(protocol.commit(transaction))
        client.disconnect()
        eventually(
            lambda: table.pull() is not None and not any(shard._staging.bytes for shard in store._shards.hosts.local)
        )
        assert table.pull().tolist() == [committed] * 3


def test_ctrl_c_during_a_commit_waits_for_its_end():
    def interrupting(t):
        if t == 2:
            signal.raise_signal(signal.SIGINT)
        return 1

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ps.ParameterStore(num_shards=2) as store:
            table = store.array("a", 2, optimizer=ps.optim.SGD(1))
            store._shards.hosts.local[1]._tables[table.spec.reference].spec.optimizer.lr = interrupting
            table.push([1, 1])
            with pytest.raises(KeyboardInterrupt):
                table.push([1, 1])
            assert table.push_pull([1, 1]).tolist() == [-3, -3]
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_handle_from_before_a_restore_is_refused_and_harms_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with ps.ParameterStore(num_shards=2, settings={"ports": f"{port}-{port + 50}"}) as store:
        table = store.array("a", 2)
        ports = store._client.address.shards
        stale = pickle.loads(pickle.dumps(table))
        for _ in range(30):
            stale.push([1, 1])
        store.save(tmp_path)
        store._shards.hosts._servers[1].close()
        stale._client.disconnect()
        store.load(tmp_path)
        assert store._client.address.shards == ports
        with pytest.raises(ps.UnreachableError, match="pickled before its shards were replaced"):
            stale.push([1, 1])
        assert pickle.loads(pickle.dumps(table)).push_pull([1, 1]).tolist() == [31, 31]
