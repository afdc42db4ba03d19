"""Every trainer gives the same model, bit for bit, whatever part of its rows is on disk."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse

import sparkps as ps
from sparkps.io import spill
from sparkps.learn.data import sections
from sparkps.learn.linear import batches
from sparkps.learn.trainer import Resources
from sparkps.learn.trees import sampling
from sparkps.ml import FMClassifier, FMRegressor, GBTClassifier, GBTRegressor, LinearRegression, LogisticRegression
from sparkps.ml import Word2Vec as Words
from tests.support.sparkless import fit, problem

ROWS = 6000
BUDGETS = ["300k", "1k"]


@pytest.fixture(autouse=True)
def spilled(monkeypatch):
    """Make sections and samples small, so that these few rows have several, and give a list that grows with spills."""
    monkeypatch.setattr(batches, "_SECTION_ENTRIES", 10_000)
    monkeypatch.setattr(sections, "_SECTION_VALUES", 5000)
    monkeypatch.setattr(sampling, "_SAMPLE_ROWS", 2000)
    monkeypatch.setattr(sampling, "_SORTED_ENTRIES", 3000)
    files = []
    monkeypatch.setattr(spill, "spill_folders", lambda real=spill.spill_folders: files.append(1) or real())
    return files


def data(kind):
    x, margin, _ = problem(ROWS)
    draw = np.random.default_rng(1)
    x[::7], margin[::7] = x[0], margin[0]  # a row that is often repeated
    if kind == "sparse":
        return sparse.random(ROWS, 300, 0.02, "csr", random_state=0), margin
    if kind == "doubles":
        return x + np.array([1e9, 0, 0, 0, 0, 0]), margin
    if kind == "table":
        table = (
            pd.DataFrame(x).rename(columns=str).assign(city=draw.zipf(1.3, ROWS) % 99, id=draw.integers(500, size=ROWS))
        )
        table.loc[5, "0"] = 1e7  # a typing slip
        return table.astype({"city": str}).mask(draw.random(table.shape) < 0.05), margin
    return x, margin


CASES = {
    "trees": (GBTClassifier(maxIter=4), "dense", 2),
    "trees, classes, sampled": (GBTClassifier(maxIter=3, subsamplingRate=0.5, minInstancesPerNode=9), "table", 3),
    "trees, by gradient": (GBTRegressor(maxIter=4, samplingMethod="gradient", subsamplingRate=0.3), "sparse", 0),
    "trees, quantiles, pruned": (GBTRegressor(maxIter=3, lossType="absolute", minInfoGain=1e-3), "doubles", 0),
    "trees, huber, monotone": (GBTRegressor(maxIter=3, lossType="huber", monotoneConstraints={0: -1}), "dense", 0),
    "trees, leaf-wise, wide": (
        GBTClassifier(maxIter=3, maxLeaves=20, maxBins=16, evalMetric="areaUnderPR"),
        "table",
        2,
    ),
    "trees, quantized": (GBTRegressor(maxIter=3, histogramBits=8), "dense", 0),
    "lbfgs": (LogisticRegression(maxIter=8), "dense", 2),
    "lbfgs, classes": (LogisticRegression(maxIter=5, regParam=0.01), "dense", 3),
    "normal": (LinearRegression(), "table", 0),
    "normal, no intercept": (LinearRegression(fitIntercept=False), "doubles", 0),
    "adagrad": (LogisticRegression(solver="adagrad", maxIter=2, regParam=0.01, elasticNetParam=0.5), "sparse", 2),
    "large batches": (LinearRegression(solver="adam", maxIter=2, batchSize=4000, regParam=0.0), "table", 0),
    "factors": (FMRegressor(maxIter=2), "table", 0),
    "adamW": (FMClassifier(solver="adamW", maxIter=3, stepSize=0.01), "sparse", 2),
}


@pytest.mark.parametrize("case", CASES)
def test_an_estimator_learns_the_same_model(case, spilled):
    estimator, kind, classes = CASES[case]
    x, margin = data(kind)
    y = np.digitize(margin, [0, 1.5][: classes - 1]) if classes else margin
    options = {"weights": 1.0 + np.arange(ROWS) % 3, "workers": 2, "placement": "workers", "batch_rows": 250}
    if case.startswith("trees,"):
        options["validation"] = np.arange(ROWS) % 10 == 0

    def learned(memory):
        predictor, history = fit(estimator, x, y, memory=memory, **options)
        return (predictor.predict_proba if classes else predictor.predict)(x).tobytes(), history

    in_memory = learned(None)
    assert not spilled
    for budget in BUDGETS:
        assert learned(budget) == in_memory
        assert spilled


def test_word2vec_learns_the_same_vectors(spilled):
    draw = np.random.default_rng(0)
    sentences = [[f"w{word}" for word in draw.zipf(1.4, length) % 200] for length in draw.integers(12, size=ROWS)]
    table = pa.Table.from_batches(pa.table({"words": sentences}).to_batches(250))

    def learned(memory):
        with ps.ParameterStore(placement="workers", settings={"workerMemory": memory}) as store:
            training = Words(vectorSize=8, maxIter=2, inputCol="text", seed=1)._trainer().start(store, Resources())
            vectors, history = training.collect(store.run(table, training.work, 2))
            return vectors.vectors.tobytes(), history

    assert learned(None) == learned("100k") == learned("1k")
    assert spilled


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"scheme": "overlap", "shuffle": False}])
def test_the_training_loop_learns_the_same_model(options, spilled, monkeypatch):
    monkeypatch.setattr("sparkps.training.preparing._CHUNK_VALUES", 2000)
    x, margin = data("dense")

    def gradient(params, x, y):
        error = x @ params["w"] - y
        return (error**2).mean(), {"w": 2 * x.T @ error / len(y)}

    def learned(memory):
        with ps.ParameterStore(settings={"workerMemory": memory}) as store:
            result = ps.train(
                (x, margin), {"w": np.zeros(6)}, gradient, num_workers=2, epochs=2, store=store, **options
            )
        return result.model["w"].tobytes(), result.history

    assert learned(None) == learned("100k") == learned("1k")
    assert spilled
