"""The default workers, shards and placement, on clusters that are only described."""

import math
from types import SimpleNamespace

import pyspark
import pytest

import sparkps as ps
from sparkps import spark_internals
from sparkps.settings import Settings
from sparkps.spark.cluster.properties import UNLIMITED, Capacity, executor_memory
from sparkps.spark.cluster.slots import Slots
from sparkps.spark.run import result_limits, sizing
from sparkps.store.memory_limit import row_budget

MB = 1 << 20
GB = 1 << 30


def described(**properties):
    """Return a stand-in for a session with these properties, whose names lack their "spark."."""
    conf = {f"spark.{name.replace('_', '.')}": str(text) for name, text in properties.items()}
    return SimpleNamespace(conf=conf, sparkContext=Context)


class Context:
    startTime = 0


class Described(Slots):
    """A cluster that has so many slots, and that grows to `room` when it is asked to."""

    def __init__(self, slots, room, **properties):
        super().__init__(described(**properties))
        self.slots = slots
        self.room = room
        self.waits = []
        self._per_executor = 4

    def _registered(self):
        return self.slots

    def gather(self, wanted, seconds):
        self.waits.append(seconds)
        self.slots = max(self.slots, min(wanted, self.room))
        return min(wanted, self.slots)


@pytest.fixture
def choose(monkeypatch):
    def choose(size, slots, workers=None, shards=None, placement="auto", *, partitions=None, single=0, **properties):
        resumed = properties.pop("resumed", None)
        cluster = slots if isinstance(slots, Described) else Described(slots, slots, **properties)
        monkeypatch.setattr(Slots, "of", lambda _: cluster)
        monkeypatch.setattr(spark_internals, "known_partitions", lambda _: partitions)
        survey = SimpleNamespace(bytes=lambda enough: size, rows=None, is_uneven=lambda _: False)
        options = sizing.PlacementOptions(workers, shards, placement, None, single)
        return sizing.choose(object(), cluster, survey, options, Settings(), resumed)[:3]

    return choose


@pytest.mark.parametrize(
    ("size", "slots", "workers"),
    [(0, 100, 1), (4 * MB, 100, 1), (4 * MB + 1, 100, 2), (32 * MB, 100, 8), (GB, 2, 2), (100 * GB, 8, 8)],
)
def test_a_small_fit_has_a_worker_for_each_4_mb_and_one_shard_on_the_driver(choose, size, slots, workers):
    assert choose(size, slots) == (workers, 1, "driver")


def test_an_estimator_can_keep_more_rows_on_one_worker(choose):
    assert [choose(size * MB, 100, single=8 * MB)[0] for size in (8, 9)] == [1, 3]
    assert choose(MB, 100, 4, single=8 * MB)[0] == 4


def test_workers_grow_as_the_root_of_the_size_until_each_has_too_many_rows():
    assert [sizing.workers_for(size) for size in (256 * MB, GB, 4 * GB, 16 * GB)] == [8, 16, 32, 128]
    sizes = [int(1.1**n) for n in range(300)]
    counts = list(map(sizing.workers_for, sizes))
    assert counts == sorted(counts)
    assert all(size / count <= 128 * MB for size, count in zip(sizes, counts, strict=True))


def test_a_large_cluster_is_not_filled_for_its_own_sake(choose):
    assert choose(4 * GB, 1000) == (32, 6, "barrier")
    assert choose(4 * GB, 1000, partitions=40) == (40, 7, "barrier")
    assert choose(4 * GB, 1000, partitions=200) == (32, 6, "barrier")


AUTOSCALING = {"databricks_clusterUsageTags_clusterScalingType": "autoscaling"}


@pytest.mark.parametrize(
    "properties",
    [
        {"dynamicAllocation_enabled": True, "dynamicAllocation_maxExecutors": 5},
        {"dynamicAllocation_enabled": True, "cores_max": 20},
        AUTOSCALING | {"databricks_clusterUsageTags_clusterMaxWorkers": 5},
        {"master": "yarn", "executor_instances": 5, "executor_cores": 4},
        {"master": "k8s://https://host", "executor_instances": 20},
    ],
    ids=["dynamic", "dynamic on standalone", "Databricks", "late on YARN", "late on Kubernetes"],
)
def test_a_default_goes_by_what_the_cluster_may_grow_to(choose, properties):
    assert choose(100 * GB, Described(0, 100, **properties), placement="workers") == (20, 1, "workers")
    assert choose(GB, Described(0, 100, **properties), 20, placement="workers") == (20, 1, "workers")
    with pytest.raises(ps.ArgumentError, match="21 task slots at once, but the cluster has 20"):
        choose(GB, Described(0, 100, **properties), 21, placement="workers")


def test_a_default_goes_on_with_the_executors_that_come_and_does_not_wait_for_the_rest_again(choose, caplog):
    cluster = Described(4, 12, dynamicAllocation_enabled=True, dynamicAllocation_executorAllocationRatio=0.3)
    assert choose(100 * GB, cluster) == choose(100 * GB, cluster) == (12, 2, "driver")
    assert cluster.waits == [120]
    assert "only 12 of 800 task slots came within 120 s (spark.sparkps.meetingTimeout)" in caplog.text
    assert "executorAllocationRatio is 0.3" in caplog.text
    assert cluster.capacity.tasks_for(12) == 40


def test_a_small_fits_short_wait_in_vain_does_not_keep_a_large_one_from_waiting(choose):
    cluster = Described(2, 2, dynamicAllocation_enabled=True, dynamicAllocation_maxExecutors=5)
    assert choose(16 * MB, cluster)[0] == choose(16 * MB, cluster)[0] == 2
    cluster.room = 100
    assert choose(100 * GB, cluster)[0] == 20
    assert cluster.waits == [20, 120]


def test_a_small_fit_waits_briefly_and_a_resumed_one_for_its_own_number(choose):
    cluster = Described(2, 100, dynamicAllocation_enabled=True)
    assert choose(16 * MB, cluster)[0] == 4
    assert choose(16 * MB, cluster, resumed=7)[0] == 7
    assert cluster.waits == [20, 120]


@pytest.mark.parametrize(("workers", "shards"), [(9, 3), (10, 4), (100, 10), (1000, 32)])
def test_barrier_shards_grow_as_the_root_of_the_workers(choose, workers, shards):
    assert choose(GB, 2000, workers) == (workers, shards, "barrier")


@pytest.mark.parametrize(
    "reason", [{"dynamicAllocation_enabled": True}, AUTOSCALING, {"master": "local[200]"}, {"placement": "driver"}]
)
def test_the_driver_holds_two_shards_at_most(choose, reason):
    assert choose(GB, 200, 100, **reason) == (100, 2, "driver")


def test_default_shards_make_do_with_the_slots_that_chosen_workers_leave(choose):
    assert choose(GB, 104, 100) == (100, 4, "barrier")
    assert choose(GB, 101, 100) == (100, 2, "driver")
    assert choose(GB, 101, 100, placement="barrier") == (100, 1, "barrier")
    with pytest.raises(ps.ArgumentError, match="need 101 task slots"):
        choose(GB, 100, 100, placement="barrier")


def test_chosen_shards_are_kept(choose):
    assert choose(GB, 200, 100, 20) == (100, 20, "barrier")
    assert choose(GB, 110, 100, 20) == (100, 20, "driver")
    assert choose(MB, 200, None, 3, "driver") == (1, 3, "driver")


def test_defaults_always_fit_and_leave_most_slots_to_workers(choose):
    for slots in range(1, 300):
        workers, shards, where = choose(1000 * GB, slots)
        shard_slots = shards if where == "barrier" else 0
        assert workers + shard_slots == slots
        assert workers >= math.floor(0.75 * slots)


def test_the_slots_follow_a_fraction_of_a_core():
    capacity = Capacity.of(described(master="yarn", executor_cores=3, task_cpus=0.5))
    assert (capacity.per_executor, capacity.slots(), capacity.most_slots) == (6, 12, UNLIMITED)


@pytest.mark.parametrize(
    ("properties", "container", "megabytes"),
    [
        ({"executor_cores": 1, "executor_memory": "1g"}, 3 * GB, 1024),
        ({"master": "local[2]", "driver_memory": "2048"}, 3 * GB, 256),
        ({"master": "yarn", "executor_cores": 4, "executor_memory": "1g", "executor_memoryOverhead": "1g"}, None, 128),
        ({"master": "yarn", "executor_memory": "1g", "executor_pyspark_memory": "640m"}, None, 512),
        ({"master": "k8s://x", "executor_cores": 2, "task_cpus": 2, "executor_memory": "2560m"}, None, 512),
        ({"master": "k8s://x", "executor_memory": "64g", "executor_memoryOverhead": "1g"}, None, 512),
        ({"master": "local[2]", "driver_memory": "999g"}, None, 256),
        ({"master": "yarn", "executor_cores": 8}, None, 64),
    ],
)
def test_the_default_budget_is_half_of_what_the_container_leaves_each_task(
    properties, container, megabytes, tmp_path, monkeypatch
):
    monkeypatch.setattr("sparkps.store.memory_limit._machine_bytes", lambda: 1000 * GB)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/")
    (tmp_path / "sys/fs/cgroup").mkdir(parents=True)
    (tmp_path / "sys/fs/cgroup/memory.max").write_text(str(container or "max"))
    executor = executor_memory(described(**properties))
    assert row_budget(Settings(executor=executor), tmp_path) == megabytes * MB
    assert row_budget(Settings(worker_memory=MB, executor=executor), tmp_path) == MB


def test_by_default_nothing_is_spilled_where_spark_encrypts_its_own_files():
    assert row_budget(Settings(executor=executor_memory(described(io_encryption_enabled=True)))) > 2**60


@pytest.mark.cluster
def test_half_a_core_for_each_task_doubles_the_slots(own_session):
    if pyspark.__version__ < "4.3":
        pytest.skip("an older Spark takes only whole cores")
    spark = own_session("local[1]", **{"spark.task.cpus": "0.5"})
    with ps.ParameterStore(spark) as store:
        assert store.run(None, lambda worker, _: worker.rank) == [0, 1]


def test_under_connect_the_model_limit_stays_below_sparks_limit_on_results(monkeypatch):
    spark = described(driver_maxResultSize="10m")
    generous = Settings(max_model_bytes=GB)
    assert result_limits.model_limit(spark, generous) == GB
    result_limits.check_returnable(spark, GB, "it")
    monkeypatch.setattr(result_limits, "is_connect", lambda _: True)
    assert result_limits.model_limit(spark, generous) == result_limits.model_limit(spark, Settings()) == 9 * MB
    for unlimited in ("0", "-1"):
        assert result_limits.model_limit(described(driver_maxResultSize=unlimited), generous) == GB
    result_limits.check_returnable(spark, 9 * MB, "it")
    with pytest.raises(ps.LimitError, match=r"raise spark\.driver\.maxResultSize"):
        result_limits.check_returnable(spark, 10 * MB, "it")
