"""Learning a stream without Spark, and the rows and files that tests of streams share."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from sparkps.io.directory import Directory
from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.stream import starting
from sparkps.learn.stream.examples import LocalBatch
from sparkps.learn.stream.files import StreamFiles
from sparkps.learn.stream.learner import Plan, StreamLearner
from sparkps.learn.stream.limits import Limits
from tests.support import sparkless


class Stream:
    """What `fitStream` does, for pandas frames with a `label`. Making one on a folder that has a state is a restart."""

    def __init__(self, estimator, folder, example, initial=None, classes=(), **limits):
        estimator = estimator.copy().setParams(featuresCols=[name for name in example if name != "label"])
        self.features = replace(sparkless.features_of(example.drop(columns="label")), precise=True)
        self.files = StreamFiles(folder if isinstance(folder, Directory) else Directory(folder))
        spec = LabelSpec(self.features, "label", max_classes=estimator._max_classes, classes=classes, streamed=True)
        plan = Plan(
            spec, estimator._fit_batch, estimator.hasParam("factorSize"), estimator.getDecay(), Limits(**limits)
        )
        self.files.claim()
        if self.files.read_head() is None:
            starting.begin(self.files, {}, self.features, initial, plan.limits)
        self.learner = StreamLearner(self.files, plan)

    @property
    def state(self):
        return self.learner.read(lambda state: state)

    @property
    def history(self):
        return self.learner.history()

    def model(self):
        return self.learner.model()

    def learn(self, *frames):
        """Learn each frame as the next batch, and return this stream."""
        for frame in frames:
            table = pa.table({})
            if len(frame):
                table = pa.Table.from_batches(batches_of(frame, self.features))
                table = table.append_column("label", pa.array(frame["label"]))
            self.learner.learn(self.state.progress.batch + 1, LocalBatch(table))
        return self


def clicks(rows, seed, sizes=(10, 300, 5000)):
    """Return id columns of these sizes, in which some ids are common, a number, and a label that follows them all."""
    draw = np.random.default_rng(seed)
    truth = np.random.default_rng(0)
    frame = pd.DataFrame({"price": draw.normal(20, 3, rows)})
    margins = (20 - frame["price"].to_numpy()) / 6
    for size in sizes:
        ids = (size ** draw.random(rows)).astype(int) - 1
        frame[f"of{size}"] = np.char.add("id ", ids.astype(str)).astype(object)
        margins += truth.normal(0, 0.6, size)[ids]
    return frame.assign(label=(draw.random(rows) < 1 / (1 + np.exp(-margins))).astype(float))


def content(model):
    """Return all that a saved predictor would hold, in a form that `==` compares bit for bit."""
    data = model.to_data()
    return data.fields, data.outer_fields, {name: table.to_pydict() for name, table in data.tables.items()}


def write_batches(folder, frames, first=0):
    """Write Parquet files that a stream reads in this order."""
    folder.mkdir(exist_ok=True)
    for number, frame in enumerate(frames, first):
        path = folder / f"{number}.parquet"
        frame.to_parquet(path, index=False)
        os.utime(path, (2e9 + number, 2e9 + number))


def read_stream(spark, folder):
    """Return the stream of those files, one in a batch."""
    schema = spark.read.parquet(str(folder)).schema
    return spark.readStream.schema(schema).option("maxFilesPerTrigger", 1).parquet(str(folder))
