"""String columns and missing numbers in generalized linear models."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_tweedie_deviance

from sparkps.learn.glm import irls
from sparkps.learn.glm.trainer import FINDINGS
from sparkps.ml import GeneralizedLinearRegression as GLR
from tests.support.sparkless import fit

ROWS = 20_000


@pytest.fixture
def policies():
    """Return policies and their claims, which depend on the area."""
    draw = np.random.default_rng(0)
    table = pd.DataFrame({"area": draw.choice(list("abc"), ROWS, p=[0.2, 0.5, 0.3]), "age": draw.normal(40, 9, ROWS)})
    return table, draw.poisson(table.area.map({"a": 0.1, "b": 0.2, "c": 0.4}))


@pytest.mark.parametrize("intercept", [True, False])
def test_well_filled_levels_get_their_own_means(policies, intercept):
    table, claims = policies
    predictor, history = fit(GLR(family="poisson", fitIntercept=intercept), table[["area"]], claims, workers=2)
    means = pd.Series(claims).groupby(table.area).mean()
    np.testing.assert_allclose(predictor.predict({"area": list("abc")}), means, rtol=1e-6)
    assert (predictor.scorer.rank, history[FINDINGS].shrunk) == (3, [])
    if intercept:  # The commonest level is the reference, and stands for new ones.
        assert predictor.predict({"area": ["new"]}) == pytest.approx(means["b"])


def test_rare_values_without_claims_get_ordinary_rates_unless_reg_param_is_set(policies):
    table, claims = policies
    first, second, third = np.flatnonzero(claims == 0)[:12].reshape(3, 4)
    table.loc[first, "area"] = "rare"
    table.loc[second, "age"] = np.nan
    table["flag"] = table.index.isin(third) * 1.0
    new = {"area": ["rare", "new", "b", "b"], "age": [40, 40, None, 40], "flag": [0, 0, 0, 1]}
    predictor, history = fit(GLR(family="poisson"), table, claims)
    assert history[FINDINGS].outcome == irls.CONVERGED
    assert ((predictor.predict(new) > 0.03) & (predictor.predict(new) < 0.3)).all()
    common = predictor.predict({"area": list("abc"), "age": [40] * 3, "flag": [0] * 3})
    np.testing.assert_allclose(common, pd.Series(claims).groupby(table.area).mean()[:3], rtol=0.02)
    findings = fit(GLR(family="poisson", regParam=0.0), table, claims)[1][FINDINGS]
    assert (findings.outcome, len(findings.runaways)) == (irls.SEPARATED, 3)


@pytest.mark.parametrize("spread", [0.0, 0.5])
def test_the_prior_of_an_id_column_follows_its_true_spread(spread):
    draw = np.random.default_rng(0)
    ids = draw.integers(2000, size=ROWS)
    rates = np.exp(draw.normal(0, spread, 2000))[ids]
    table = pd.DataFrame({"id": ids.astype(str)})
    predictor, history = fit(GLR(family="poisson"), table, draw.poisson(rates))
    ((_, ridge),) = history[FINDINGS].shrunk
    assert ridge**-0.5 == pytest.approx(spread, abs=0.1)
    assert np.sqrt(np.mean(np.log(predictor.predict(table) / rates) ** 2)) < (0.3 if spread else 0.03)


@pytest.mark.parametrize(
    ("label", "params", "bound"),
    [("nclaims", {"variancePower": 1.0}, 0.527), ("amount", {"variancePower": 1.5, "linkPower": 0.0}, 82.2)],
)
def test_motor_claims_are_predicted_about_as_well_as_by_boosted_trees(data, label, params, bound):
    claims = pd.read_parquet(data / "motor_claims/claims.parquet")
    table = claims.iloc[:, 3:].astype(dict.fromkeys(["fleet", "postcode", "power", "agec", "ageph"], str))
    offsets = np.log(claims.expo.to_numpy())
    test = claims.index % 5 == 0
    predictor, _ = fit(GLR(family="tweedie", **params), table[~test], claims[label][~test], offsets=offsets[~test])
    predictions = predictor.predict(table.assign(offset=offsets)[test])
    assert mean_tweedie_deviance(claims[label][test], predictions, power=params["variancePower"]) < bound


def test_grouped_rows_keep_the_rates_of_their_levels():
    table = pd.DataFrame({"area": list("aabb")})
    predictor, _ = fit(GLR(family="binomial"), table, [1, 0, 1, 0], np.array([1e4, 9e4, 2e4, 8e4]))
    np.testing.assert_allclose(predictor.predict({"area": ["a", "b"]}), [0.1, 0.2], rtol=0.01)
    counts = 100 * 2.0 ** np.arange(5)
    table = pd.DataFrame({"area": list("abcde")})
    np.testing.assert_allclose(fit(GLR(family="poisson"), table, counts)[0].predict(table), counts, rtol=0.03)


def test_a_claim_in_a_tiny_exposure_and_a_flag_with_nulls_harm_no_rate(policies):
    table, claims = policies
    offsets = np.zeros(ROWS)
    offsets[claims.argmax()] = np.log(1e-6)
    table.loc[7, "area"] = "rare"
    table["flag"] = np.where(table.index % 10 == 9, np.nan, table.index.isin(np.flatnonzero(claims == 0)[:5]))
    predictor, history = fit(GLR(family="poisson"), table, claims, offsets=offsets)
    assert history[FINDINGS].outcome == irls.CONVERGED
    new = {"area": list("abcb"), "age": [40] * 4, "flag": [0, 0, 0, 1], "offset": [0] * 4}
    np.testing.assert_allclose(predictor.predict(new)[:3], [0.1, 0.2, 0.4], rtol=0.1)
    assert predictor.predict(new)[3] > 0.03


@pytest.mark.parametrize("slip", [5e7, -5e7])
def test_one_gross_value_costs_noisy_amounts_no_column(data, slip):
    claims = pd.read_parquet(data / "motor_claims/claims.parquet")
    table = claims[["ageph"]].astype(float)
    table.loc[3, "ageph"] = slip
    predictor, _ = fit(GLR(family="tweedie", variancePower=1.5, linkPower=0.0), table, claims.amount)
    young, old = predictor.predict({"ageph": [20, 80]})
    assert young > 2.5 * old
