"""Every use of Spark's internals: the JVM's objects behind Py4J, query plans, and PySpark's private names.

A release of Spark may change any of these, so no other module touches them, and the tests call each function on the
oldest and the newest Spark. PySpark is imported only when a function needs it. Unless a function says otherwise, it
needs a classic session, since a Spark Connect client has no JVM.
"""

from __future__ import annotations

import inspect
import io
import os
import subprocess
import sys
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import pyarrow as pa
    from pyspark import SparkContext
    from pyspark.ml.param import Params
    from pyspark.sql import DataFrame, SparkSession
    from pyspark.sql.types import StructType

JavaObject: TypeAlias = Any  # Py4J's handle of an object in the JVM

_NARROW_NODES = {"Project", "Filter", "Sample", "Generate"}  # These keep the partitions of their one child.
_MOST_BLOCKS = 256  # of a cache, beyond which to count its rows is quicker than to ask for each block
_ALL_TASKS = 2**31 - 1


# Sessions and the cluster


def is_connect(owner: object) -> bool:
    """Say whether a session or a DataFrame is Spark Connect's."""
    return any(kind.__module__.startswith("pyspark.sql.connect") for kind in type(owner).__mro__)


def is_stopped(context: SparkContext) -> bool:
    """Say whether the application has ended."""
    return context._jsc is None


def set_property_names(spark: SparkSession) -> list[str]:
    """Return the names of the properties that are set in a session. `conf.getAll` takes two calls for each name."""
    return str(spark._jsparkSession.conf().getAll().keys().mkString("\n")).splitlines()


def task_slots(context: SparkContext) -> int:
    """Return how many tasks the executors that have registered can run at once."""
    scala = context._jsc.sc()
    return int(scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile()))


def executor_count(context: SparkContext) -> int:
    """Return the number of executors that have registered, and at least 1."""
    listed = int(context._jsc.sc().getExecutorMemoryStatus().size())
    return max(1, listed - 1)  # Spark lists the driver too, and under a `local` master nothing else.


def remove_idle_executors(context: SparkContext, kept: int) -> None:
    """Under dynamic allocation, remove executors that have no task and no cached block, but for so many.

    While any job runs, those with shuffle files stay too, since it may need them.
    """
    scala = context._jsc.sc()
    backend = scala.schedulerBackend()
    listed = _as_list(scala.statusStore().executorList(True))
    executors = [each for each in listed if backend.isExecutorActive(each.id())]  # not the driver, or one that is going
    has_jobs = bool(context.statusTracker().getActiveJobsIds())
    idle = [
        each.id()
        for each in executors
        if not (each.activeTasks() or each.rddBlocks() or (has_jobs and each.totalShuffleWrite()))
    ]
    if removed := idle[: max(0, len(executors) - kept)]:
        ids = context._jvm.PythonUtils.toSeq(removed)  # type: ignore[union-attr]
        # As dynamic allocation itself does: its target stays, no failure counts, and a busy executor is spared.
        backend.killExecutors(ids, False, False, False)


def jvm_has_terminal() -> bool:
    """Say whether this process has a JVM whose output goes to a terminal. It works without PySpark."""
    context_class = getattr(sys.modules.get("pyspark"), "SparkContext", None)
    jvm = getattr(context_class, "_jvm", None)
    return jvm is not None and jvm.java.lang.System.console() is not None


# Jobs and their failures


def java_message(error: BaseException) -> str | None:
    """Return the message of the Java exception that an error wraps, or None if it wraps none."""
    wrapped = getattr(error, "java_exception", None)
    return None if wrapped is None else str(wrapped.getMessage())


def java_class(error: BaseException) -> str | None:
    """Return the name of the class of the Java exception that an error wraps, or None if it wraps none."""
    wrapped = getattr(error, "java_exception", None)
    return None if wrapped is None else str(wrapped.getClass().getName())


def first_task_failure(context: SparkContext, tag: str) -> str | None:
    """Return Spark's message for the first failed task in the last stage of the last job with this tag, if any."""
    from py4j.protocol import Py4JError

    if is_stopped(context):
        return None
    scala = context._jsc.sc()
    try:
        scala.listenerBus().waitUntilEmpty()
        tracker = scala.statusTracker()
        job = max(tracker.getJobIdsForTag(tag))
        stage = max(tracker.getJobInfo(job).get().stageIds())
        tasks = _as_list(scala.statusStore().taskList(stage, 0, _ALL_TASKS))
        for task in sorted(tasks, key=lambda task: task.taskId()):
            if task.status() == "FAILED":
                return str(task.errorMessage().get())
    except (Py4JError, ValueError):  # Spark has forgotten the job, or never started it.
        pass
    return None


def task_input_stream() -> io.BufferedReader | None:
    """Return the stream from the JVM of the task that this thread runs. None unless PySpark's daemon forked it."""
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_globals.get("__name__") == "pyspark.worker" and frame.f_code.co_name == "main":
            stream = frame.f_locals.get("infile")
            return stream if isinstance(stream, io.BufferedReader) else None
        frame = frame.f_back
    return None


def stages_end_in_same_rdd(context: SparkContext, first: int, second: int) -> bool:
    """Say whether two stages, given by their ids, compute the same RDD. A stage that Spark has forgotten doesn't."""
    from py4j.protocol import Py4JError

    try:
        stages = context._jsc.sc().statusStore()
        return bool(stages.lastStageAttempt(first).rddIds().head() == stages.lastStageAttempt(second).rddIds().head())
    except Py4JError:
        return False


# DataFrames and their plans


def collect_batches(frame: DataFrame) -> list[pa.RecordBatch]:
    """Return all rows as Arrow batches, in any kind of session. A classic DataFrame has `toArrow` only from Spark 4."""
    if is_connect(frame):
        return frame.toArrow().to_batches()
    return frame._collect_as_arrow()  # type: ignore[operator]


def arrow_schema(schema: StructType) -> pa.Schema:
    """Return the Arrow types in which Spark takes these columns from a task. It needs no session."""
    from pyspark.sql.pandas.types import to_arrow_schema

    zone: dict[str, Any] = {"timezone": "UTC"} if "timezone" in inspect.signature(to_arrow_schema).parameters else {}
    return to_arrow_schema(schema, **zone)


def frame_over_own_rdd(frame: DataFrame) -> DataFrame:
    """Return the same rows as a scan of the frame's RDD, which no later query plans again. This runs its shuffles."""
    spark = frame.sparkSession
    rdd = frame._jdf.queryExecution().toRdd()
    return type(frame)(spark._jsparkSession.internalCreateDataFrame(rdd, frame._jdf.schema(), False), spark)


def known_partitions(frame: DataFrame, through_local_sort: bool = False) -> int | None:
    """Return the number of partitions without running a job, or None if the plan doesn't show it.

    Spark Connect shows no plans, and adaptive execution settles some numbers only at run time. The number behind a
    `sortWithinPartitions` counts as known only with `through_local_sort`.
    """
    from py4j.protocol import Py4JError

    if is_connect(frame):
        return None
    try:
        node = _source(frame)
        return _partitions_at(frame, _below_local_sort(node) if through_local_sort else node)
    except Py4JError:
        return None


def known_row_counts(frame: DataFrame) -> list[float] | None:
    """Return about how many rows each partition has, if the plan shows that without a job.

    It does if it only selects from a range, from local rows, or from a full cache, which knows its blocks' sizes.
    """
    from py4j.protocol import Py4JError

    if is_connect(frame):
        return None
    try:
        node = frame._jdf.queryExecution().optimizedPlan()
        while node.nodeName() == "Project":
            node = node.child()
        if node.nodeName() in ("Range", "LocalRelation") and (partitions := known_partitions(frame)):
            return [int(str(node.computeStats().rowCount().get())) / partitions] * partitions
        if node.nodeName() != "InMemoryRelation" or not node.cacheBuilder().isCachedColumnBuffersLoaded():
            return None
        stored = frame.sparkSession._jsc.sc().statusStore().rdd(node.cacheBuilder().cachedColumnBuffers().id())
        if stored.numCachedPartitions() < stored.numPartitions() or stored.numPartitions() > _MOST_BLOCKS:
            return None
        blocks = _as_list(stored.partitions().get())
        sizes = {int(each.blockName().rpartition("_")[2]): each.memoryUsed() + each.diskUsed() for each in blocks}
        rows = int(str(node.computeStats().rowCount().get()))
    except Py4JError:
        return None
    total = max(1, sum(sizes.values()))
    return [rows * size / total for _, size in sorted(sizes.items())]


def plan_text(frame: DataFrame) -> str:
    """Return the plans of a Spark Connect frame, which shows them only as text."""
    return str(frame._explain_string(extended=True))  # type: ignore[operator]


def is_stored(frame: DataFrame) -> bool:
    """Say whether the rows come straight from a cache, files or an RDD, with no shuffle on the way."""
    return bool(_source(frame).children().isEmpty())


def is_cached(frame: DataFrame) -> bool:
    """Say whether the rows come straight from a cache."""
    return bool(_source(frame).nodeName() == "InMemoryRelation")


def ends_in_shuffle(frame: DataFrame) -> bool:
    """Say whether the rows come straight from a `repartition`, cached or not. Its blocks arrive in any order."""
    node = _uncached_source(frame)
    if node.nodeName() == "Repartition":
        return bool(node.shuffle())
    return bool(node.nodeName() == "RepartitionByExpression")


def ends_in_shuffle_by_key(frame: DataFrame) -> bool:
    """Say whether the rows come straight from a `repartition` by key, cached or not, or from a local sort of one."""
    return bool(_below_local_sort(_uncached_source(frame)).nodeName() == "RepartitionByExpression")


def has_shuffle_by_key(frame: DataFrame) -> bool:
    """Say whether there is a `repartition` by key anywhere in the frame's plan."""
    nodes = [frame._jdf.queryExecution().analyzed()]
    while nodes:
        node = nodes.pop()
        if node.nodeName() == "RepartitionByExpression":
            return True
        nodes += _as_list(node.children())
    return False


def _source(frame: DataFrame) -> JavaObject:
    """Return the node of the optimized plan that fixes the partitions."""
    return _below_narrow(frame._jdf.queryExecution().optimizedPlan())


def _uncached_source(frame: DataFrame) -> JavaObject:
    """Return `_source`, or in place of a cache, the node that fills it again when an executor is lost."""
    node = _source(frame)
    if node.nodeName() == "InMemoryRelation":
        return _below_narrow(frame._jdf.queryExecution().analyzed())
    return node


def _below_narrow(node: JavaObject) -> JavaObject:
    while node.nodeName() in _NARROW_NODES:
        node = node.children().head()
    return node


def _below_local_sort(node: JavaObject) -> JavaObject:
    if node.nodeName() == "Sort" and not getattr(node, "global")():
        return _below_narrow(node.child())
    return node


def _partitions_at(frame: DataFrame, node: JavaObject) -> int | None:
    kind = node.nodeName()
    if kind == "RepartitionByExpression":
        return int(node.numPartitions()) if node.optNumPartitions().isDefined() else None
    if kind == "Repartition":
        if node.shuffle():
            return int(node.numPartitions())
        node = _below_narrow(node.child())  # It is a `coalesce`.
    if node.children().isEmpty():  # With no shuffle in the plan, making the RDD runs nothing.
        return int(frame._jdf.queryExecution().toRdd().getNumPartitions())
    return None


def _as_list(sequence: JavaObject) -> list[JavaObject]:
    """Return the elements of a Scala sequence."""
    return [sequence.apply(index) for index in range(sequence.size())]


# Hadoop's file systems


def jvm_of(spark: SparkSession) -> JavaObject:
    """Return Py4J's view of the driver's JVM."""
    return spark._jvm


def start_jvm(py4j_jar: str, class_path: list[str], options: list[str]) -> tuple[JavaObject, subprocess.Popen[bytes]]:
    """Start a JVM that ends with this process. Return Py4J's view of it, and its process. It needs no session."""
    from py4j.java_gateway import GatewayParameters, JavaGateway, launch_gateway

    port, token, process = launch_gateway(
        jarpath=py4j_jar,
        classpath=os.pathsep.join(class_path),
        javaopts=options,
        die_on_exit=True,
        enable_auth=True,
        create_new_process_group=True,  # Ctrl-C in a shell must not reach it.
        return_proc=True,
    )
    return JavaGateway(gateway_parameters=GatewayParameters(port=port, auth_token=token)).jvm, process


def hadoop_configuration(spark: SparkSession) -> JavaObject:
    """Return a copy of Hadoop's configuration, with the session's own properties."""
    return spark._jsparkSession.sessionState().newHadoopConf()


# pyspark.ml


def placeholder_parent() -> Params:
    """Return the parent for a Param that is declared in a class body. Each instance gets its own copy of that Param."""
    from pyspark.ml.param import Params

    return Params._dummy()


def param_values(params: Params) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the values that are set and the defaults, each by the Param's name. It needs no session."""
    chosen = {param.name: value for param, value in params._paramMap.items()}
    defaults = {param.name: value for param, value in params._defaultParamMap.items()}
    return chosen, defaults


def param_name(params: Params, param: Any) -> str:
    """Return the name of one of an object's Params, which is given as itself or by name. It needs no session."""
    return str(params._resolveParam(param).name)


def reset_uid(params: Params, uid: str) -> None:
    """Give an object and its Params another uid. It needs no session."""
    params._resetUid(uid)


def new_mllib_model(kind: Any, arguments: list[Any], params: dict[str, Any]) -> Any:
    """Return one of MLlib's models, made by its constructor in the JVM. `arguments` are those after the uid."""
    model = kind(_java_model(kind, arguments))
    model._set(**params)._transfer_params_to_java()
    return model


def mllib_transform(kind: Any, arguments: list[Any], columns: list[dict[str, str]], frame: DataFrame) -> DataFrame:
    """Return what such a model makes of a frame under each setting of its columns in turn, such as `FeaturesCol`.

    Without the model's Python twin, that takes far fewer calls to the JVM.
    """
    model = _java_model(kind, arguments)
    rows = frame._jdf
    for setting in columns:
        for name, value in setting.items():
            getattr(model, f"set{name}")(value)
        rows = model.transform(rows)
    return type(frame)(rows, frame.sparkSession)


def _java_model(kind: Any, arguments: list[Any]) -> JavaObject:
    from pyspark import SparkContext
    from pyspark.ml.common import _py2java

    context: Any = SparkContext._active_spark_context
    constructor = getattr(context._jvm, f"{kind.__module__.replace('pyspark', 'org.apache.spark')}.{kind.__name__}")
    return constructor(kind._randomUID(), *(_py2java(context, argument) for argument in arguments))
