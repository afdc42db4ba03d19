"""Validation rows choose the round, and change nothing else."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, mean_absolute_error, roc_auc_score

import sparkps as ps
from sparkps.learn.early_stopping import BEST_ROUND
from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LinearRegressionModel, LogisticRegression
from tests.support.disturbances import count_exchanges
from tests.support.sparkless import fit


def awkward_rows():
    """Return rows that are soon overfitted. The validation rows have new strings and ids, nulls and other scales."""
    draw = np.random.default_rng(0)
    held = np.arange(900) >= 600
    user = draw.integers(150 + 20 * held)
    item = 1000 + draw.integers(40 + 5 * held)
    year = draw.normal(2000, 3 + held)
    amount = 0.3 * (year - 2000) + np.sin(user) + draw.normal(0, 1.5, 900)
    year[[5, 700]] = 1e7
    year[held & (draw.random(900) < 0.1)] = np.nan
    item[800] = 1200
    return pd.DataFrame({"user": user.astype(str).astype(object), "item": item, "year": year}), amount, held


TABLE, AMOUNT, HELD = awkward_rows()
FLAG = (AMOUNT > 0) * 1.0
STEPS = {"batchSize": 200, "stepSize": 1.0, "factorPrior": 0.0}
FITS = {
    "lbfgs": (LogisticRegression(regParam=1e-4), FLAG),
    "softmax": (LogisticRegression(regParam=1e-4, evalMetric="logLoss"), np.digitize(AMOUNT, [-1, 1])),
    "huber": (LinearRegression(loss="huber", regParam=0.0, evalMetric="mae"), 1000 * AMOUNT),
    "adagrad": (LogisticRegression(regParam=0.0, batchSize=200, stepSize=2.0, evalMetric="areaUnderROC"), FLAG),
    "factors": (FMClassifier(**STEPS), FLAG),
    "factors, lbfgs": (FMRegressor(solver="lbfgs", factorPrior=0.0), 1000 * AMOUNT),
    "adamW": (FMRegressor(solver="adamW", stepSize=0.2, regParam=0.01, miniBatchFraction=0.5), AMOUNT),
}


def validated(estimator, **params):
    return estimator.copy().setParams(validationIndicatorCol="validation", earlyStoppingRounds=3, **params)


def figure_of(name, predictor, y):
    if name == "adagrad":
        return roc_auc_score(y, predictor.margins(TABLE[HELD]))
    if predictor.learned:
        return log_loss(y, predictor.predict_proba(TABLE[HELD]))
    predictions = predictor.predict(TABLE[HELD])
    if name == "huber":
        return mean_absolute_error(y, predictions)
    return np.mean((predictions - y) ** 2) * (1 if name == "adamW" else 0.5)


@pytest.mark.parametrize("name", FITS)
def test_the_model_is_that_of_the_best_round_on_the_training_rows_alone(name):
    estimator, y = FITS[name]
    predictor, history = fit(validated(estimator, maxIter=40), TABLE, y, validation=HELD, shards=2)
    (best,) = history[BEST_ROUND]
    curve = history[f"validation {estimator.getEvalMetric() or 'loss'}"]
    assert len(curve) == len(history["loss"]) == best + 3
    assert curve[best - 1] == (max if name == "adagrad" else min)(curve)
    assert curve[best - 1] == pytest.approx(figure_of(name, predictor, y[HELD]), rel=2e-4)
    alone, _ = fit(estimator.copy().setParams(evalMetric=None, maxIter=best), TABLE[~HELD], y[~HELD])
    assert predictor.to_data() == alone.to_data()


@pytest.mark.parametrize("name", ["huber", "adagrad", "adamW"])
@pytest.mark.parametrize("placement", ["driver", "workers"])
def test_workers_may_lack_either_kind_of_row(name, placement):
    estimator, y = FITS[name]
    one, many = (
        fit(validated(estimator), TABLE, y, validation=HELD, **options)[1]
        for options in ({}, {"workers": 3, "placement": placement})
    )
    assert list(one) == list(many)
    np.testing.assert_allclose(np.concatenate(list(many.values())), np.concatenate(list(one.values())), rtol=1e-3)


@pytest.mark.parametrize("name", ["lbfgs", "adagrad", "adamW"])
def test_a_disturbed_fit_gives_the_same_model(name, monkeypatch):
    estimator, y = FITS[name]
    if name == "adagrad":
        estimator = estimator.copy().setParams(regParam=0.001, elasticNetParam=1.0)
    exchanges = count_exchanges(monkeypatch)

    def result():
        predictor, history = fit(validated(estimator), TABLE, y, validation=HELD, workers=2)
        return predictor.to_data(), history

    calm = result()
    total = exchanges.count
    for number, cut in enumerate(np.linspace(0.5 * total, total - 1, 6).astype(int)):
        exchanges.count, exchanges.cuts, exchanges.after = 0, (cut,), number % 2 == 1
        assert result() == calm
        assert exchanges.count > cut


@pytest.mark.parametrize("solver", ["normal", "lbfgs", "adagrad"])
def test_the_figure_counts_weights_offsets_and_what_only_the_initial_model_knows(solver):
    first, _ = fit(LinearRegression(regParam=0.1), TABLE, AMOUNT, offsets=np.zeros(900))
    initial = LinearRegressionModel.from_predictor(first, "first").setFeaturesCols(list(TABLE))
    weights, offsets = np.random.default_rng(1).uniform(1, 9, (2, 900))
    estimator = validated(LinearRegression(solver=solver, initialModel=initial, evalMetric="mse"), maxIter=2)
    predictor, history = fit(estimator, TABLE, AMOUNT + offsets, weights, HELD, offsets=offsets)
    errors = predictor.predict(TABLE.assign(offset=offsets)) - AMOUNT - offsets
    assert len(history["validation mse"]) == (1 if solver == "normal" else 2)
    assert min(history["validation mse"]) == pytest.approx(np.average(errors[HELD] ** 2, weights=weights[HELD]), 1e-5)


@pytest.mark.parametrize(
    ("params", "message"),
    [({"consistency": "ssp"}, "needs consistency='bsp'"), ({"evalMetric": "rmse"}, "evalMetric can't be 'rmse'")],
)
def test_what_cannot_be_measured_is_refused(params, message):
    with pytest.raises(ps.ArgumentError, match=message):
        fit(validated(LogisticRegression(), **params), TABLE, FLAG, validation=HELD)
