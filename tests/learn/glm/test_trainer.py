"""What the trainer of generalized linear models finds, and how its fits end."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import sparkps as ps
from sparkps.learn.early_stopping import BEST_ROUND
from sparkps.learn.glm import irls, newton
from sparkps.learn.glm.trainer import FINDINGS
from sparkps.learn.model_limit import ModelLimit
from sparkps.learn.trainer import Resources
from sparkps.ml import GeneralizedLinearRegression as GLR
from tests.learn.glm.examples import CASES, family_of, name_of, plain_fit, rows_for, values_of
from tests.support import sparkless
from tests.support.disturbances import count_exchanges
from tests.support.sparkless import fit

POISSON = {"family": "poisson"}


@pytest.mark.parametrize("params", CASES, ids=name_of)
def test_the_fit_is_the_maximum_of_the_likelihood(params):
    x, labels, weights, offsets = rows_for(params)
    predictor, history = fit(GLR(**params), x, labels, weights, offsets=offsets, workers=2)
    expected = plain_fit(family_of(params), x, labels, weights, offsets, [0, 0, 0, 0.9])
    np.testing.assert_allclose(values_of(predictor), expected, atol=1e-6)
    assert history[FINDINGS].outcome == irls.CONVERGED
    assert len(history["loss"]) <= (1 if family_of(params).is_least_squares else 9)


@pytest.mark.parametrize("params", [{"family": "gaussian"}, {"family": "binomial", "regParam": 0.01}], ids=name_of)
def test_conjugate_gradients_find_the_exact_fit_despite_rare_and_collinear_features(params, monkeypatch):
    x, labels, weights, _ = rows_for(params, 12_000, 37)
    x = np.column_stack([x, x[:, 0], np.arange(len(x)) < 12, np.ones(len(x))])
    exact, _ = fit(GLR(**params), x, labels, weights)
    monkeypatch.setattr(newton, "_SAMPLE_PRODUCTS", (1e6, 1e6))
    monkeypatch.setattr(newton, "_exact_step", None)
    sampled, _ = fit(GLR(**params), x, labels, weights, workers=2)
    np.testing.assert_allclose(values_of(sampled), values_of(exact), atol=1e-4)
    assert values_of(exact)[0] == pytest.approx(values_of(exact)[37])
    assert values_of(exact)[39] == 0


def test_wide_sparse_vectors_are_fitted():
    draw = np.random.default_rng(0)
    rows, used = 60_000, 5000
    slots = np.sort(draw.integers(used // 2, size=(rows, 2)) + np.array([0, used // 2]))
    x = sparse.csr_matrix((np.ones(2 * rows), slots.ravel() * 3000, np.arange(rows + 1) * 2), (rows, 2**24))
    labels = draw.poisson(np.exp(2 + draw.normal(0, 0.4, used)[slots].sum(axis=1)))
    predictor, history = fit(GLR(**POISSON), x, labels, workers=2)
    errors = np.repeat(labels - predictor.predict(x), 2)
    assert np.abs(np.bincount(slots.ravel(), errors)).max() < 1e-4  # the equations of the maximum
    assert (history[FINDINGS].outcome, len(predictor.scorer.keys)) == (irls.CONVERGED, used)


@pytest.mark.parametrize("unit", [1e-12, 1e12])
@pytest.mark.parametrize("params", [{"family": "gamma"}, {"family": "gaussian", "link": "log"}], ids=name_of)
def test_units_change_no_prediction(params, unit):
    x, labels, *_ = rows_for(params)
    moved = x * [1e-9, 1e9, 1] + [0, 0, 2000]
    plain = fit(GLR(**params), x, labels)[0].predict(x)
    np.testing.assert_allclose(fit(GLR(**params), moved, labels * unit)[0].predict(moved) / unit, plain, rtol=1e-3)


def test_a_fit_without_an_intercept_finds_valid_means_or_says_that_it_cannot():
    x, labels, *_ = rows_for({"family": "gamma"})
    estimator = GLR(family="gamma", fitIntercept=False)
    predictor, history = fit(estimator, x + 2, labels)
    assert history[FINDINGS].outcome == irls.CONVERGED
    np.testing.assert_allclose((labels - predictor.predict(x + 2)) @ (x + 2), 0, atol=1e-3)
    with pytest.raises(ps.DivergedError, match="valid mean"):
        fit(estimator, x, labels)


def test_a_fit_that_has_not_converged_says_why():
    x, labels, *_ = rows_for(POISSON)
    assert fit(GLR(**POISSON, maxIter=1), x, labels)[1][FINDINGS].outcome == irls.UNFINISHED
    steep = np.random.default_rng(0).poisson(np.exp(4 * x[:, 0]))
    predictor, history = fit(GLR(**POISSON, link="identity"), x, steep)
    assert history[FINDINGS].outcome == irls.BLOCKED
    assert predictor.margins(x).min() > -1e-5
    for iterations in (25, 200):
        findings = fit(GLR(family="binomial", maxIter=iterations), x, x[:, 1] > 0)[1][FINDINGS]
        assert (findings.outcome, findings.runaways) == (irls.SEPARATED, [1])


@pytest.mark.parametrize(
    ("params", "label", "message"),
    [
        (POISSON, -1, "label -1; family='poisson' needs labels of at least 0"),
        ({"family": "gamma"}, 0, "label 0; family='gamma' needs labels above 0"),
        ({"family": "binomial"}, 1.5, "label 1.5; family='binomial' needs labels from 0 to 1"),
        ({"family": "tweedie", "variancePower": 2.5}, 0, "label 0; family='tweedie' with variancePower=2.5"),
    ],
)
def test_a_label_outside_the_familys_range_is_refused_unless_its_weight_is_zero(params, label, message):
    rows = np.array([[1.0], [2], [3], [4]]), [0.5, label, 0.6, 0.8]
    with pytest.raises(ps.DataError, match=f"column 'label' has the {message}"):
        fit(GLR(**params), *rows)
    assert fit(GLR(**params), *rows, weights=[1.0, 0, 1, 1])[1][FINDINGS].outcome == irls.CONVERGED


def test_params_that_do_not_go_together_are_refused():
    with pytest.raises(ps.ArgumentError, match="family='poisson' takes the links log, identity, sqrt, and not 'logit'"):
        fit(GLR(**POISSON, link="logit"), *rows_for(POISSON)[:2])
    with pytest.raises(ps.ArgumentError, match=r"variancePower can't be .*0, or at least 1"):
        GLR(variancePower=0.5)


@pytest.mark.parametrize("metric", [None, "mae"])
def test_validation_rows_choose_the_iteration_and_take_no_part_in_it(metric):
    x, labels, _, offsets = rows_for(POISSON, 400, 30)
    table = pd.DataFrame(x).rename(columns=str).assign(s=np.arange(400).astype(str))
    table.iloc[::9, 0] = np.nan
    held = np.arange(400) >= 60
    estimator = GLR(**POISSON, regParam=0.0, evalMetric=metric, earlyStoppingRounds=2)
    predictor, history = fit(estimator, table, labels, validation=held, offsets=offsets, workers=2)
    (best,) = history[BEST_ROUND]
    figures = history[f"validation {metric or 'loss'}"]
    assert (np.argmin(figures) + 1, len(figures)) == (best, best + 2)
    table["offset"] = offsets
    alone, _ = fit(GLR(**POISSON, regParam=0.0, maxIter=best), table.iloc[:60, :-1], labels[:60], offsets=offsets[:60])
    np.testing.assert_allclose(predictor.margins(table), alone.margins(table), atol=1e-6)
    family = family_of(POISSON)
    means = family.scored(predictor.margins(table)[held, 0])
    losses = np.abs(labels[held] - means.values) if metric else family.deviances(labels[held], means)
    assert figures[best - 1] == pytest.approx(losses.mean())


def test_lost_workers_spilling_and_the_order_of_the_rows_change_no_bit(monkeypatch):
    x, labels, weights, offsets = rows_for(POISSON, 6000)
    table = pd.DataFrame(x, columns=list("abc")).assign(s=(np.arange(6000) % 1100).astype(str))

    def result(order=slice(None), **options):
        rows = table[order], labels[order], weights[order], (np.arange(6000) % 7 == 0)[order]
        predictor, history = fit(GLR(**POISSON), *rows, offsets=offsets[order], **options)
        return predictor.scorer.coefficients.tolist(), history["loss"], history["validation loss"]

    assert result(slice(None, None, -1), memory="100k", batch_rows=500) == result()
    counter = count_exchanges(monkeypatch)
    expected = result(workers=2)
    total = counter.count
    for cut in (total // 2, total - 3):
        counter.count = 0
        counter.cuts = (cut,)
        assert result(workers=2) == expected
        assert total < counter.count < total + cut  # The iterations that had committed weren't repeated.
    assert result(workers=2, placement="workers") == expected


def test_a_model_beyond_the_drivers_limit_is_refused(monkeypatch):
    monkeypatch.setattr(sparkless, "Resources", lambda threads: Resources(threads, ModelLimit(40, None, True)))
    with pytest.raises(ps.LimitError, match=r"48 bytes on the driver.*maxModelBytes"):
        fit(GLR(), *rows_for(POISSON)[:2])


def test_a_column_that_rounding_would_merge_with_a_constant_needs_an_intercept():
    seconds = np.arange(1000.0) % 200
    table = pd.DataFrame({"one": 1.0, "time": 1.7e9 + seconds})
    with pytest.raises(ps.DataError, match="'time' varies too little about its mean"):
        fit(GLR(fitIntercept=False), table, seconds)
    np.testing.assert_allclose(fit(GLR(), table, seconds)[0].predict(table), seconds, atol=1e-4)
