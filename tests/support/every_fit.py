"""A small fit for each estimator and solver. As a program, it prints a digest of each model.

The rows come from uniform draws and plain arithmetic, so they are the same on every processor.
"""

import hashlib
import json

import numpy as np
import pandas as pd
from scipy import sparse

from sparkps.learn.glm.trainer import FINDINGS
from sparkps.ml import (
    FMClassifier,
    FMRegressor,
    GBTClassifier,
    GBTRanker,
    GBTRegressor,
    GeneralizedLinearRegression,
    LinearRegression,
    LogisticRegression,
)
from tests.support import ratings, sparkless, topics

_ROWS = 600


def digests():
    """Return a digest of each fit's model and history, by the fit's name."""
    found = {}
    for name, (estimator, *rows) in _supervised_fits().items():
        groups = np.arange(_ROWS) % 20 if estimator.hasParam("groupCol") else None
        predictor, history = sparkless.fit(estimator, *rows, workers=2, groups=groups)
        fields, tables = predictor.scorer.to_tables()
        history.pop(FINDINGS, None)
        found[name] = _digest(fields, [table.to_pydict() for table in tables.values()], predictor.to_json(), history)
    for architecture in ("skipgram", "cbow"):
        vectors, losses = topics.fit(topics.sentences(300), 2, architecture=architecture)
        found[architecture] = _digest(vectors.to_table().to_pydict(), losses)
    rated = ratings.table(_ROWS, users=40, items=30)
    first, _ = ratings.fit(rated[:400], 2, implicitPrefs=True)
    for name, params in {"ALS": {"nonnegative": True}, "ALS, warm": {"implicitPrefs": True, "initial": first}}.items():
        model, losses = ratings.fit(rated[300:], 2, **params)
        found[name] = _digest([table.to_pydict() for table in model.to_data().tables.values()], losses)
    return found


def _supervised_fits():
    """Return each fit's estimator, features, labels and perhaps weights, by the fit's name."""
    draw = np.random.default_rng(0)
    dense = draw.random((_ROWS, 40)) * np.arange(1, 41)
    amount = (dense[:, :6] * [3, -2, 1, -1, 0.5, -0.5]).sum(axis=1) + 3 * draw.random(_ROWS)
    flag = (amount > np.median(amount)) * 1.0
    grade = np.digitize(amount, np.quantile(amount, [0.3, 0.7])) * 1.0
    weights = 0.5 + draw.random(_ROWS)
    collinear = np.column_stack([dense, dense[:, 0]])
    wide = sparse.csr_matrix(dense * (draw.random(dense.shape) < 0.05))
    table = pd.DataFrame({"a": dense[:, 0], "b": dense[:, 1], "town": draw.integers(9, size=_ROWS).astype(str)})
    table.loc[::50, "a"] = np.nan
    table.loc[7, "b"] = 1e6  # It takes pilot fits to judge this value.
    fits = {
        "normal equations": (LinearRegression(), collinear, amount, weights),
        "normal equations, sparse": (LinearRegression(regParam=0.1), wide, amount),
        "normal equations, raw": (LinearRegression(), table, amount),
        "OWL-QN": (LinearRegression(regParam=0.1, elasticNetParam=0.5, fitIntercept=False, maxIter=9), dense, amount),
        "L-BFGS": (LogisticRegression(maxIter=9), dense, flag, weights),
        "L-BFGS, raw": (LogisticRegression(maxIter=9), table, flag),
        "L-BFGS, softmax": (LogisticRegression(maxIter=9), table, grade),
        "factors, lbfgs": (FMRegressor(solver="lbfgs", factorSize=11, maxIter=9), table, amount),
        "factors, adamW": (FMClassifier(solver="adamW", stepSize=0.01, maxIter=9), wide, flag),
        "factors, gd": (FMRegressor(solver="gd", stepSize=1e-4, maxIter=9), wide, amount),
        "factors, adagrad": (FMClassifier(solver="adagrad", regParam=0.1, batchSize=50, maxIter=2), table, flag),
        "trees": (GBTClassifier(maxIter=4, subsamplingRate=0.7), dense, flag),
        "trees, softmax": (GBTClassifier(maxIter=4), dense, grade, weights),
        "trees, regression": (GBTRegressor(maxIter=4), dense, amount),
        "trees, tweedie": (GBTRegressor(maxIter=4, lossType="tweedie", maxLeaves=9, maxBins=8), table, grade),
        "trees, huber": (GBTRegressor(maxIter=4, lossType="huber"), dense, amount),
        "glm": (GeneralizedLinearRegression(family="tweedie", variancePower=1.5, linkPower=0.0), table, grade),
        "ranker": (GBTRanker(maxIter=4), dense, grade),
    }
    for solver in ("adagrad", "ftrl", "adam", "sgd"):
        estimator = LogisticRegression(solver=solver, regParam=0.01, elasticNetParam=0.5, batchSize=50, maxIter=2)
        fits[solver] = estimator, wide, flag
    return fits


def _digest(*plain_values):
    """Return a hash of values whose printed form has all their bits."""
    return hashlib.sha256(json.dumps(plain_values, default=bytes.hex).encode()).hexdigest()


if __name__ == "__main__":
    print(json.dumps(digests()))
