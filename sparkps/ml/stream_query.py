"""The streaming query behind `fitStream`, and the `OnlineModel` that shows how far it has come."""

import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery

from sparkps.errors import SparkPSError, require
from sparkps.io.directory import checksum
from sparkps.learn.predictor import Predictor
from sparkps.learn.stream import starting
from sparkps.learn.stream.files import QUERY, StreamFiles
from sparkps.learn.stream.learner import Plan, StreamLearner
from sparkps.ml.stream_batches import BatchReader
from sparkps.spark.cluster.queries import in_task
from sparkps.spark.storage.folders import shared_directory
from sparkps.spark.storage.paths import path_for_spark
from sparkps.spark_internals import is_connect

Result = TypeVar("Result")


class OnlineModel:
    """A model that a streaming query keeps learning. `fitStream` returns one.

    Attributes:
        query: Spark's `StreamingQuery`, with its `awaitTermination`, `status` and `recentProgress`.
    """

    def __init__(
        self, query: StreamingQuery, source: "StreamLearner | StreamFolder", model_of: Callable[[Predictor], Any]
    ) -> None:
        self.query = query
        self._source = source
        self._model_of = model_of

    def latestModel(self) -> Any:
        """Return the model as of the latest batch that has counted, or before any, the initial model.

        It is the same kind of model that `fit` returns, and later batches don't change it.

        Raises:
            SparkPSError: There is no model yet.
        """
        predictor = self._source.model()
        if predictor is None:
            raise SparkPSError(
                "the stream has no model yet: it has had no rows, or only one class. "
                "query.processAllAvailable() waits for the rows that have arrived"
            )
        return self._model_of(predictor)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The `batchId`, `rows` and `loss` of each of the latest 1,000 batches that had rows, the oldest first.

        The loss is the model's before it learned the batch: the log loss, or a regression's mean squared error.
        """
        return self._source.history()

    def stop(self) -> None:
        """Stop the query. A batch that hasn't counted by then is learned after a restart."""
        self.query.stop()


class StreamFolder:
    """A `checkpointDir`, as a session reaches it. Making one refuses a folder on which the session has a query."""

    def __init__(self, spark: SparkSession, path: "str | os.PathLike[str]") -> None:
        folder = shared_directory(spark, path)
        self.files = StreamFiles(folder)
        self._spark = spark
        self._name = f"sparkps_fitStream_{checksum(str(folder).encode())[:12]}"
        # A relative path on a local disk is Python's, and the JVM may work in another folder.
        self._path = folder.root if folder.root == os.path.abspath(path) else path_for_spark(path).rstrip("/")
        is_free = all(query.name != self._name for query in spark.streams.active)
        require(is_free, f"a query is running on {folder} already; stop it, or give this one its own checkpointDir")

    def call(self, function: Callable[[StreamFiles], Result]) -> Result:
        """Call a function in a process that reaches the files: this one, or under Spark Connect a task."""
        if is_connect(self._spark):
            return in_task(self._spark, partial(function, self.files), "the stream's checkpoint")
        return function(self.files)

    def claim(self) -> None:
        """Become the folder's one writer."""
        self.call(StreamFiles.claim)

    def model(self) -> Predictor | None:
        """Read the latest model."""
        return self.call(starting.latest_model)

    def history(self) -> list[dict[str, Any]]:
        """Read the latest history."""
        return self.call(starting.latest_history)

    def start(
        self, rows: DataFrame, plan: Plan, trigger: Mapping[str, Any] | None, model_of: Callable[[Predictor], Any]
    ) -> OnlineModel:
        """Start the query that learns these rows."""
        learner = StreamLearner(self.files, plan)
        is_remote = is_connect(self._spark)
        if not is_remote:
            learner.history()  # This reads the checkpoint, and so refuses a damaged one now.
        writer = rows.writeStream.queryName(self._name).foreachBatch(_EachBatch(learner))
        writer = writer.option("checkpointLocation", f"{self._path}/{QUERY}")
        query = (writer.trigger(**trigger) if trigger else writer).start()
        return OnlineModel(query, self if is_remote else learner, model_of)


class _EachBatch:
    """The query's sink. Under Spark Connect it is pickled, and runs in a process of the server."""

    def __init__(self, learner: StreamLearner) -> None:
        self._learner = learner
        self._reader = BatchReader()

    def __call__(self, rows: DataFrame, batch_id: int) -> None:
        if self._learner.has_learned(batch_id):
            rows.write.format("noop").mode("append").save()  # A stateful operator commits only if its rows are read.
            return
        try:
            with self._reader.read(rows) as batch:
                self._learner.learn(batch_id, batch)
            return
        except SparkPSError as error:
            failure = type(error)(
                f"batch {batch_id} stopped the stream: {error}. Nothing is lost: a restart from the same checkpointDir "
                "takes up this batch again, with any filter that the stream has by then"
            )
        raise failure  # This is outside the handler, so that Spark's message has no long traceback.
