"""Running the trainers on threads, so that tests of what they learn need no JVM."""

from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

import sparkps as ps
from sparkps.errors import PrecisionError
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import NUMBER, TEXT
from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.data.reader import TrainingReader, read_chunk
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.trainer import Resources


def fit(
    estimator,
    x,
    y,
    weights=None,
    validation=None,
    workers=1,
    shards=1,
    nominal=None,
    threads=1,
    placement="driver",
    memory=None,
    batch_rows=None,
    offsets=None,
    groups=None,
    features=None,
    **options,
):
    """Return the predictor and the history. `x` is a pandas frame of raw columns, a matrix, or has these `features`."""
    features = features or replace(features_of(x), nominal=nominal or {})
    table = pa.Table.from_batches(batches_of(x, features))
    y = np.asarray(y)
    table = table.append_column("label", pa.array(y if y.dtype.kind in "OU" else y.astype(float)))
    spec = LabelSpec(features, "label", max_classes=estimator._max_classes)
    if weights is not None:
        table = table.append_column("weight", pa.array(weights))
        spec = replace(spec, weight="weight")
    if offsets is not None:
        table = table.append_column("offset", pa.array(offsets))
        spec = replace(spec, features=replace(features, offset="offset"))
    if estimator._max_classes:
        spec = replace(spec, class_weight=estimator.getClassWeight())
    if validation is not None:
        estimator = estimator.copy().setParams(validationIndicatorCol="validation")
        table = table.append_column("validation", pa.array(validation))
        spec = replace(spec, validation="validation")

    if batch_rows:
        table = pa.Table.from_batches(table.to_batches(batch_rows))
    if groups is not None:  # As Spark does for a ranker, give each worker whole groups.
        spec = replace(spec, group="group")
        table = table.append_column("group", pa.array(groups, pa.int64())).sort_by("group")
        owners = table["group"].fill_null(0).to_numpy() % workers
        table = [table.filter(owners == rank).to_batches(batch_rows) for rank in range(workers)]

    def train(spec):
        with ps.ParameterStore(placement=placement, num_shards=shards, settings={"workerMemory": memory}) as store:
            training = estimator._trainer(spec).start(store, Resources(threads))
            work = training.work if groups is None else lambda worker, parts: training.work(worker, chain(*parts))
            return training.collect(store.run(table, work, workers, estimator._consistency(), **options))

    try:
        return train(spec)
    except PrecisionError:
        return train(replace(spec, features=replace(spec.features, precise=True)))


def features_of(x):
    """Return the features of a matrix, or of a pandas frame of numbers and strings."""
    if not isinstance(x, pd.DataFrame):
        return Features("features")
    kinds = [NUMBER if pd.api.types.is_numeric_dtype(x[name]) else TEXT for name in x]
    return Features.of_columns(list(x), kinds)


def read_for_training(x, features, workers=1):
    """Return each worker's chunks, as a linear model's trainer reads them."""
    table = pa.Table.from_batches(batches_of(x, features))
    table = table.append_column("label", pa.array(np.zeros(len(table))))

    def work(worker, batches):
        reader = TrainingReader(worker, LabelSpec(features, "label"), summed=True)
        chunks = [chunk.features for chunk in reader.read(batches)]
        reader.finish(0)
        return chunks

    with ps.ParameterStore() as store:
        return store.run(table, work, workers)


def only_chunk(data, features):
    """Return a few local rows as a scorer reads them."""
    (batch,) = batches_of(data, features)
    return read_chunk(batch, features)


def problem(rows=4000, columns=6, seed=0):
    """Return normal features, a linear margin, and labels drawn from it."""
    draw = np.random.default_rng(seed)
    x = draw.standard_normal((rows, columns))
    margin = x @ np.linspace(-1.5, 1.5, columns) + 0.3
    return x, margin, (draw.random(rows) < 1 / (1 + np.exp(-margin))).astype(float)
