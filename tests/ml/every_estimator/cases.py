"""Every estimator with quick settings, and a small problem for all of them."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import sparkps as ps
from sparkps.ml import (
    FMClassifier,
    FMRegressor,
    GBTClassifier,
    GBTRegressor,
    GeneralizedLinearRegression,
    LinearRegression,
    LogisticRegression,
    Word2Vec,
)
from tests.support.sparkless import problem

X, MARGIN, Y = problem(2000, 4)
COLUMNS = list("abcd")
TABLE = pd.DataFrame(X, columns=COLUMNS).assign(label=Y, id=np.arange(len(Y)))
BEST = roc_auc_score(Y, MARGIN)
STEPS = {"maxIter": 4, "batchSize": 40, "stepSize": 0.2}
QUICK = {
    "lbfgs": (LogisticRegression, {}),
    "adagrad": (LogisticRegression, STEPS),
    "least squares": (LinearRegression, {}),
    "glm": (GeneralizedLinearRegression, {}),
    "factors": (FMClassifier, STEPS),
    "factor regression": (FMRegressor, STEPS),
    "trees": (GBTClassifier, {"maxIter": 15}),
    "regression trees": (GBTRegressor, {"maxIter": 15}),
}
# Through Spark, `make test` runs these, which between them cover every trainer, and `make test-all` the rest.
FIRST = ("lbfgs", "factor regression", "trees", "words")


def cases(*names):
    return [pytest.param(name, marks=[] if name in FIRST else [pytest.mark.cluster]) for name in names]


def maker(name):
    """Return a function that makes an estimator of `QUICK`, with further Params."""
    kind, quick = QUICK[name]
    return lambda **params: kind(**{**quick, **params})


def is_trees(make):
    return make().hasParam("maxDepth")


def estimator_of(name, columns=COLUMNS, text="text", output="p", **params):
    """Return an estimator of `QUICK`, or for "words" a Word2Vec, which reads `text` in place of `columns`."""
    if name == "words":
        return Word2Vec(inputCol=text, outputCol=output, vectorSize=2 * len(columns), **params)
    return maker(name)(featuresCols=columns, predictionCol=output, **params)


def scores(predictor, table):
    """Return what a model gives each row without Spark: its margins, or its sentence's vector."""
    return predictor.margins(table) if isinstance(predictor, ps.Predictor) else predictor.predict(table)


def outputs(scored, name="p"):
    """Return a transform's predictions or vectors, by id."""
    return np.array([row[name] for row in sorted(scored.collect(), key=lambda row: row.id)])


def margins(model, table=TABLE):
    return model.predictor().margins(table)[:, 0]
