"""A model in part files, or from spilled rows, has the best round, the scale, the bounds and the contributions too."""

from types import SimpleNamespace

import numpy as np
import pytest

from sparkps.io.directory import Directory
from sparkps.learn.early_stopping import BEST_ROUND
from sparkps.learn.model_limit import ModelLimit
from sparkps.learn.trainer import Resources
from sparkps.ml import FMClassifier, LinearRegression, LogisticRegression
from tests.support.large_models import LABELS, TABLE, make_parts_small
from tests.support.sparkless import fit


@pytest.mark.parametrize(
    ("estimator", "labels"),
    [
        (LinearRegression(loss="huber", regParam=0.0), "number"),
        (LogisticRegression(regParam=1e-5, lowerBoundsOnCoefficients=[[0.5, 0.1, -np.inf]]), "two"),
        (FMClassifier(batchSize=300, stepSize=1.0, factorPrior=0.0), "two"),
    ],
    ids=["huber", "bounds", "factors"],
)
def test_it_is_the_model_that_would_be_collected(estimator, labels, tmp_path, monkeypatch):
    make_parts_small(monkeypatch)
    estimator = estimator.copy().setParams(validationIndicatorCol="validation", earlyStoppingRounds=2)
    resources = Resources(model_limit=ModelLimit(100, Directory(tmp_path), True))
    limited = estimator.copy()
    limited._trainer = lambda spec: SimpleNamespace(
        start=lambda store, _: estimator._trainer(spec).start(store, resources)
    )
    offsets = np.sin(np.arange(len(TABLE)))
    options = {"validation": np.arange(len(TABLE)) % 2 == 0, "offsets": offsets, "workers": 2, "placement": "workers"}
    whole, history = fit(estimator, TABLE, LABELS[labels], **options)
    partitioned, same_history = fit(limited, TABLE, LABELS[labels], memory="20k", **options)
    assert partitioned.parts
    assert same_history == history
    assert history[BEST_ROUND][0] < len(history["loss"])
    assert partitioned.scorer.scale == whole.scorer.scale
    rows = TABLE.assign(offset=offsets)
    np.testing.assert_allclose(partitioned.contributions(rows), whole.contributions(rows), atol=1e-10)
    np.testing.assert_allclose(partitioned.contributions(rows).sum(axis=1), whole.margins(rows)[:, 0], atol=1e-10)
