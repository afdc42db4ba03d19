"""Each use of Spark's internals against a real session, and that no other module has any."""

import ast
import inspect
import re
import secrets
import sys
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pyspark
import pytest
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import TaskContext
from pyspark.ml.linalg import Vectors
from pyspark.ml.param.shared import HasMaxIter
from pyspark.ml.regression import LinearRegressionModel
from pyspark.sql.types import StructType, TimestampNTZType, TimestampType

from sparkps import spark_internals as internals
from tests.support.paths import ROOT

INTERNAL_NAME = re.compile(
    r"_j(df|c|sc|vm|rdd|sparkSession|conf|avaAccumulator)|_gateway|_collect_as_arrow|_dummy|java_exception"
    r"|_instantiatedSession|_activeSession|_active_spark_context|queryExecution|sessionState"
    r"|_paramMap|_defaultParamMap|_resetUid|_resolveParam"
)
# Only type checkers read `_typing`. Py4J's errors are public, since PySpark raises them.
INTERNAL_IMPORT = re.compile(r"pyspark.*\._(?!_|typing)|py4j(?!\.protocol\.\w+Error)")


@pytest.fixture
def cached(spark):
    """Return a function that caches a frame until the test ends."""
    frames = []

    def cache(frame):
        frames.append(frame.cache())
        return frame.select("*")

    yield cache
    for frame in frames:
        frame.unpersist()


def test_a_running_classic_session_is_described(spark):
    context = spark.sparkContext
    assert not internals.is_connect(spark)
    assert not internals.is_connect(spark.range(1))
    assert not internals.is_stopped(context)
    assert internals.task_slots(context) == 4
    assert internals.executor_count(context) == 1
    assert {"spark.master", "spark.sparkps.progress"} <= set(internals.set_property_names(spark))


def test_a_task_has_a_stream_from_the_jvm_and_the_driver_has_none(spark):
    def has_stream(_):
        return internals.task_input_stream() is not None

    assert spark.sparkContext.parallelize([0], 1).map(has_stream).collect() == [True]
    assert not has_stream(0)


def test_a_subclass_of_connects_session_is_connects():
    session = type("SparkSession", (), {"__module__": "pyspark.sql.connect.session"})
    assert internals.is_connect(type("ManagedSession", (session,), {})())


def test_a_stopped_context_is_known_as_such_and_has_no_failed_tasks(own_session):
    spark = own_session("local[1]")
    context = spark.sparkContext
    spark.stop()
    assert internals.is_stopped(context)
    assert internals.first_task_failure(context, "any") is None


def test_a_jvm_that_reads_from_a_pipe_has_no_terminal(spark, monkeypatch):
    assert not internals.jvm_has_terminal()
    monkeypatch.delitem(sys.modules, "pyspark")
    assert not internals.jvm_has_terminal()


def test_a_failed_job_gives_the_message_of_its_first_failed_task(spark):
    def fail(_):
        raise KeyError(f"attempt {TaskContext.get().attemptNumber()}")

    context = spark.sparkContext
    tag = secrets.token_hex(4)
    assert internals.first_task_failure(context, tag) is None
    context.addJobTag(tag)
    try:
        with pytest.raises(Exception, match="attempt 2"):
            context.parallelize([0], 1).map(fail).collect()
    finally:
        context.removeJobTag(tag)
    assert "KeyError: 'attempt 0'" in internals.first_task_failure(context, tag)


def test_a_java_exception_gives_its_message(spark):
    path = internals.jvm_of(spark).org.apache.hadoop.fs.Path("nowhere:///file")
    with pytest.raises(Py4JJavaError) as caught:
        path.getFileSystem(internals.hadoop_configuration(spark))
    assert internals.java_class(caught.value) == "org.apache.hadoop.fs.UnsupportedFileSystemException"
    assert internals.java_message(caught.value) == 'No FileSystem for scheme "nowhere"'
    assert internals.java_message(KeyError()) is None


def test_stages_are_compared_by_their_rdds(spark):
    def stage_ids():
        return context.parallelize([0], 1).map(lambda _: TaskContext.get().stageId())

    context = spark.sparkContext
    rdd = stage_ids()
    first, again, other = (each.collect()[0] for each in (rdd, rdd, stage_ids()))
    context._jsc.sc().listenerBus().waitUntilEmpty()
    assert internals.stages_end_in_same_rdd(context, first, again)
    assert not internals.stages_end_in_same_rdd(context, first, other)
    assert not internals.stages_end_in_same_rdd(context, first, 10**9)


def test_rows_are_collected_as_batches(spark):
    batches = internals.collect_batches(spark.range(5, numPartitions=2))
    assert pa.Table.from_batches(batches).to_pydict() == {"id": [0, 1, 2, 3, 4]}


def test_instants_have_a_zone_in_arrow_and_clock_times_have_none():
    schema = internals.arrow_schema(StructType().add("a", TimestampType()).add("b", TimestampNTZType()))
    assert schema.types == [pa.timestamp("us", "UTC"), pa.timestamp("us")]


def test_a_frame_over_its_rdd_has_the_rows_and_no_shuffle(spark):
    counts = spark.range(9).selectExpr("id % 3 AS k").groupBy("k").count()
    fixed = internals.frame_over_own_rdd(counts)
    assert not internals.is_stored(counts)
    assert internals.is_stored(fixed)
    assert sorted(map(tuple, fixed.collect())) == [(0, 3), (1, 3), (2, 3)]


def test_partitions_are_known_where_the_plan_fixes_them(spark):
    rows = spark.range(100, numPartitions=5)
    assert internals.known_partitions(rows.where("id > 3").selectExpr("id + 1")) == 5
    assert internals.known_partitions(rows.coalesce(2)) == 2
    assert internals.known_partitions(rows.repartition(3)) == 3
    assert internals.known_partitions(rows.repartition(7, "id")) == 7
    assert internals.known_partitions(rows.repartition("id")) is None
    assert internals.known_partitions(rows.groupBy("id").count().coalesce(2)) is None
    sorted_rows = rows.sortWithinPartitions(-rows.id)
    assert internals.known_partitions(sorted_rows) is None
    assert internals.known_partitions(sorted_rows, through_local_sort=True) == 5


def test_a_full_cache_knows_its_rows_and_about_where_they_are(spark):
    frame = spark.range(40_000, numPartitions=4).where("id < 15000").selectExpr("rand(1) x").cache()
    try:
        assert internals.known_row_counts(frame) is None
        frame.count()
        spark.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
        assert internals.known_row_counts(frame.selectExpr("2 * x")) == pytest.approx([10_000, 5000, 0, 0], abs=200)
        assert internals.known_row_counts(frame.where("x > 0.5")) is None
    finally:
        frame.unpersist()
    assert internals.known_row_counts(spark.range(10, numPartitions=2)) == [5, 5]


def test_another_jvm_starts_and_ends_with_its_input(spark):
    (jar,) = Path(pyspark.__file__).parent.glob("jars/py4j*.jar")
    jvm, process = internals.start_jvm(str(jar), [], ["-Dgreeting=hello"])
    assert jvm.java.lang.System.getProperty("greeting") == "hello"
    process.stdin.close()
    assert process.wait(20) == 0


def test_partitions_and_bytes_are_unknown_if_spark_has_other_internals():
    def missing():
        raise Py4JError("Method queryExecution([]) does not exist")

    frame = SimpleNamespace(_jdf=SimpleNamespace(queryExecution=missing))
    assert internals.known_partitions(frame) is None
    assert internals.known_row_counts(frame) is None


def test_shuffles_are_found_also_behind_a_cache(spark, cached):
    def shuffles(frame):
        found = internals.ends_in_shuffle, internals.ends_in_shuffle_by_key, internals.has_shuffle_by_key
        return [check(frame) for check in found]

    rows = spark.range(100, numPartitions=5).selectExpr("id % 10 AS k")
    by_key = rows.repartition(3, "k")
    assert shuffles(rows) == shuffles(rows.coalesce(2)) == [False, False, False]
    assert shuffles(rows.repartition(3)) == [True, False, False]
    assert shuffles(by_key) == [True, True, True]
    assert shuffles(by_key.sortWithinPartitions("k")) == [False, True, True]
    assert shuffles(by_key.union(rows)) == [False, False, True]
    assert not internals.is_cached(by_key)
    in_cache = cached(by_key)
    assert internals.is_cached(in_cache)
    assert shuffles(in_cache) == [True, True, True]


def test_mllibs_models_are_made_from_their_coefficients(spark):
    rows = spark.createDataFrame([(Vectors.dense(1, 2),)], ["x"]).coalesce(1)
    arguments = [Vectors.dense(10, 100), 0.5, 1.0]
    model = internals.new_mllib_model(LinearRegressionModel, arguments, {"featuresCol": "x"})
    assert model.predict(Vectors.dense(1, 2)) == 210.5
    scored = internals.mllib_transform(LinearRegressionModel, arguments, [{"FeaturesCol": "x"}], rows)
    assert scored.schema == model.transform(rows).schema
    assert scored.first().prediction == 210.5


def test_this_file_calls_every_function():
    functions = [name for name, _ in inspect.getmembers(internals, inspect.isfunction) if name[0] != "_"]
    called = set(re.findall(r"internals\.(\w+)", Path(__file__).read_text()))
    # The tests of Spark Connect and of dynamic allocation, which need sessions of their own, reach these.
    assert set(functions) - called == {"plan_text", "remove_idle_executors"}


def internals_in(source):
    """Return the names of Spark's internals that some code uses: as attributes, for `getattr`, or in imports."""
    found = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Attribute | ast.Constant):
            name = node.attr if isinstance(node, ast.Attribute) else str(node.value)
            if INTERNAL_NAME.fullmatch(name):
                found.append(name)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [prefix + alias.name for alias in node.names]
            found += filter(INTERNAL_IMPORT.match, names)
    return found


@pytest.mark.parametrize(
    "source",
    [
        "frame._jdf.schema()",
        "getattr(context, '_jsc')",
        "from pyspark.sql.types import _parse_datatype_string",
        "import py4j.java_gateway",
    ],
)
def test_the_scan_finds_each_kind_of_use(source):
    assert internals_in(source)


def test_no_other_module_uses_sparks_internals():
    modules = [path for path in (ROOT / "sparkps").rglob("*.py") if path.name != "spark_internals.py"]
    uses = {str(path.relative_to(ROOT)): internals_in(path.read_text()) for path in modules}
    assert {module: names for module, names in uses.items() if names} == {}


@pytest.mark.oldest
def test_params_show_their_values_and_take_another_uid():
    assert isinstance(internals.placeholder_parent().uid, str)
    params = HasMaxIter()
    params._setDefault(maxIter=3)
    assert internals.param_values(params) == ({}, {"maxIter": 3})
    internals.reset_uid(params, "other")
    params.set(params.maxIter, 5)
    assert (params.uid, params.maxIter.parent) == ("other", "other")
    assert internals.param_values(params) == ({"maxIter": 5}, {"maxIter": 3})
    assert internals.param_name(params, params.maxIter) == internals.param_name(params, "maxIter") == "maxIter"
