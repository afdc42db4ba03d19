"""What the commit log and a shard's staging area refuse."""

import pytest

from sparkps import LimitError, SparkPSError
from sparkps.store.clock import CommitRecord
from sparkps.store.commit_log import CommitLog, StagingArea, transaction_in_step


def test_a_push_that_arrives_after_its_client_was_dropped_is_refused():
    staging = StagingArea(100)
    staging.apply(CommitRecord([], ["gone"]))
    with pytest.raises(SparkPSError, match="shut this client out"):
        staging.add("gone:1", "push", 1)


def test_a_staging_area_refuses_gaps_unknown_transactions_and_too_many_bytes():
    staging = StagingArea(10)
    with pytest.raises(SparkPSError, match="missed the commits"):
        staging.unapplied(1, [])
    with pytest.raises(SparkPSError, match="never got"):
        staging.apply(CommitRecord(["a:1"], []))
    with pytest.raises(LimitError, match="maxStagedBytes"):
        staging.add("a:1", "push", 11)


def test_a_steps_record_names_ranges_of_ranks_and_commits_just_those():
    transactions = [transaction_in_step(f"client {rank}", "run 1/2:3 7", rank) for rank in range(1000)]
    log = CommitLog()
    log.append(CommitRecord(transactions[:40] + transactions[41:], []))
    _, (record,) = log.read()
    assert record == CommitRecord([], [], step="run 1/2:3 7", ranks=[0, 40, 41, 1000])
    staging = StagingArea(10_000)
    for rank in range(999, 0, -1):
        staging.add(transactions[rank], rank, 1)
    with pytest.raises(SparkPSError, match="never got"):
        staging.apply(staging.spelled_out(record))
    staging.add(transactions[0], 0, 1)
    assert staging.apply(staging.spelled_out(record)) == [*range(40), *range(41, 1000)]
    assert staging.changes(transactions[40]) == [40]
