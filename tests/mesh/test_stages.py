"""The shape of the stages, for any number of workers."""

from collections import Counter

import pytest

from sparkps.mesh.stages import RADIX, peers_of, ranks_by_host, stages_of

SIZES = [1, 2, 3, 4, 5, 7, 16, 17, 37, 64, 100]


@pytest.mark.parametrize("size", SIZES)
def test_a_worker_hears_from_just_those_that_send_to_it(size):
    stages = [stages_of(position, size) for position in range(size)]
    sent = Counter((p, stage.depth, to) for p, own in enumerate(stages) for stage in own for to in stage.partners)
    heard = Counter((by, stage.depth, p) for p, own in enumerate(stages) for stage in own for by in stage.senders)
    assert sent == heard
    assert set(sent.values()) == {1}


@pytest.mark.parametrize("size", SIZES)
def test_every_worker_reaches_every_shard(size):
    stages = [stages_of(position, size) for position in range(size)]
    for start in range(size):
        for shard in range(size):
            at = start
            depth = 0
            while depth < len(stages[at]):
                stage = stages[at][depth]
                at = stage.partners[sum(bound <= shard for bound in stage.bounds[1:])]
                depth += 1
            assert at == shard


@pytest.mark.parametrize(("size", "depth"), [(16, 2), (64, 3), (100, 4), (1000, 5)])
def test_no_worker_has_many_partners(size, depth):
    most = max(len(peers_of(stages_of(position, size), position)) for position in range(size))
    assert most <= 2 * (RADIX - 1) * depth


@pytest.mark.parametrize("size", [16, 64, 96])
def test_by_host_the_first_stage_stays_within_hosts(size):
    hosts = [f"host {rank % (size // 8)}" for rank in range(size)]
    ranks = ranks_by_host(hosts)
    assert sorted(ranks) == list(range(size))
    for position in range(size):
        assert len({hosts[ranks[partner]] for partner in stages_of(position, size)[0].partners}) == 1
