"""MLlib's linear models and factorization machines as the initial models of fits."""

from typing import Any

import numpy as np
from pyspark.ml import classification, regression

from sparkps.learn.data.features import Features
from sparkps.learn.linear.scorer import FactorScorer, LinearScorer
from sparkps.learn.predictor import Predictor


def as_predictor(model: Any) -> Predictor:
    """Return the model that predicts as one of MLlib's does."""
    kind = LinearScorer
    if isinstance(model, classification.LogisticRegressionModel):
        coefficients = model.coefficientMatrix.toArray().T
        intercepts = model.interceptVector.toArray()
    else:
        intercepts = np.array([model.intercept])
        if isinstance(model, regression.LinearRegressionModel):
            coefficients = model.coefficients.toArray()[:, None]
        else:
            kind = FactorScorer
            coefficients = np.column_stack([model.linear.toArray(), model.factors.toArray()])
    keys = np.flatnonzero(coefficients.any(axis=1))
    scorer = kind.from_arrays(keys, np.ascontiguousarray(coefficients[keys]), intercepts)
    classes = [float(number) for number in range(getattr(model, "numClasses", 0))]
    return Predictor(Features(model.getFeaturesCol(), width=len(coefficients)), classes, scorer)
