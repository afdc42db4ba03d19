"""Monotone and interaction constraints hold, cost little, and are refused where they make no sense."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

from sparkps.errors import ArgumentError
from sparkps.learn.data.features import Features
from sparkps.learn.trees import monotone
from sparkps.learn.trees.constraints import Constraints
from sparkps.learn.trees.forest import NODE
from sparkps.ml import GBTClassifier, GBTRegressor
from tests.learn.trees.examples import paths_of
from tests.support.sparkless import fit, problem

SIGNS = {"up": 1, "down": -1, "free": 0}


def wavy_table(rows, seed=0):
    """Return rows whose label mostly rises with `up` and falls with `down`, but not everywhere."""
    draw = np.random.default_rng(seed)
    table = pd.DataFrame(draw.standard_normal((rows, 3)), columns=list(SIGNS)).astype(np.float32)
    y = table.up + np.sin(4 * table.up) - table.down * (1 + table.free) + draw.standard_normal(rows)
    table["city"] = draw.choice(list("abcde"), rows)
    return table.mask(draw.random(table.shape) < 0.05), y.to_numpy() + (table.city == "b")


def least_change(predictor, table, column):
    """Return the least change in a margin, times the column's sign, as the column passes any of its thresholds."""
    nodes = predictor.scorer.nodes
    thresholds = np.unique(nodes["threshold"][nodes["feature"] == list(table).index(column)])
    assert len(thresholds) > 3
    values = np.array([-np.inf, *thresholds, np.inf], np.float32)
    grid = table.iloc[np.arange(len(table)).repeat(len(values))].assign(**{column: np.tile(values, len(table))})
    return (np.diff(predictor.margins(grid).reshape(len(table), -1)) * SIGNS[column]).min()


@pytest.mark.parametrize(
    "estimator",
    [
        GBTRegressor(),
        GBTRegressor(maxLeaves=40, regAlpha=1.0, maxDeltaStep=0.5),
        GBTRegressor(lossType="quantile", quantileAlpha=0.9, minInfoGain=1e-3),
        GBTRegressor(lossType="huber", subsamplingRate=0.5),
        GBTRegressor(lossType="poisson"),
        GBTClassifier(histogramBits=8, samplingMethod="gradient", subsamplingRate=0.4),
    ],
)
def test_monotone_constraints_hold_for_every_input(estimator):
    table, y = wavy_table(1500)
    y = y > 0 if isinstance(estimator, GBTClassifier) else y - y.min()
    unseen, _ = wavy_table(60, seed=1)
    estimator = estimator.copy().setParams(maxIter=10, stepSize=0.5)
    assert least_change(fit(estimator, table, y)[0], unseen, "up") < 0
    predictor, _ = fit(estimator.setParams(monotoneConstraints=SIGNS), table, y, workers=2, shards=2)
    assert least_change(predictor, unseen, "up") == least_change(predictor, unseen, "down") == 0


def test_true_constraints_lower_the_error():
    x, margin, _ = problem(4000, 4)
    y = margin + np.random.default_rng(1).standard_normal(4000)
    errors = []
    for constraints in (None, {0: -1, 1: -1, 2: 1, 3: 1}):
        predictor, _ = fit(GBTRegressor(maxIter=60, monotoneConstraints=constraints), x[:2000], y[:2000])
        errors.append(np.std(predictor.predict(x[2000:]) - margin[2000:]))
    assert errors[1] < 0.9 * errors[0]


@pytest.mark.parametrize("sign", [1, -1])
def test_missing_values_are_in_no_order_with_the_numbers(sign):
    x = np.tile([0.0, 1.0, np.nan], 100)[:, None]
    for missing in (-5.0, 5.0):
        y = np.tile([0.0, 0.0, missing], 100)
        estimator = GBTRegressor(maxIter=1, maxDepth=1, stepSize=1.0, regLambda=0.0, monotoneConstraints={0: sign})
        np.testing.assert_allclose(fit(estimator, x, y)[0].predict(x), y, atol=1e-4)


def test_leaves_move_as_little_as_they_can():
    """The root rises, its left child falls, and its right child is free."""
    nodes = np.zeros(7, NODE)
    nodes["left"][:3] = 1, 3, 5
    nodes["feature"][3:] = -1
    pairs = [(0, 2), (0, 3), (1, 2), (1, 3), (1, 0)]  # of leaves, the lower first
    obeyed = [{"type": "ineq", "fun": lambda v, low=low, high=high: v[high] - v[low]} for low, high in pairs]
    draw = np.random.default_rng(0)
    for _ in range(20):
        weights = draw.uniform(0.1, 3, 4)
        values = draw.standard_normal(4)
        best = minimize(lambda v, w, t: w @ (v - t) ** 2, np.zeros(4), (weights, values), constraints=obeyed, tol=1e-12)
        moved = monotone.enforce(nodes, np.array([1, -1, 0, 0, 0, 0, 0], np.int8), weights, values)
        np.testing.assert_allclose(moved, best.x, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"maxLeaves": 20}])
def test_a_path_uses_the_features_of_one_list(options):
    x, margin, _ = problem(2000)
    y = margin + x[:, 0] * x[:, 5] + x[:, 0] * x[:, 1] + x[:, 1] * x[:, 2]
    lists = [[0, 1], *[[3]] * 70, [1, 2, 3]]  # More lists than a word has bits. Features 4 and 5 are in none.
    estimator = GBTRegressor(maxIter=30, maxDepth=4, stepSize=0.3, interactionConstraints=lists, **options)
    forest = fit(estimator, x, y, workers=2, shards=3)[0].scorer
    used = {frozenset(path) for paths in paths_of(forest) for path in paths}
    greatest = {features for features in used if not any(features < others for others in used)}
    assert greatest == set(map(frozenset, [{0, 1}, {1, 2, 3}, {4}, {5}]))
    assert fit(estimator, x, y)[0].scorer.nodes.tobytes() == forest.nodes.tobytes()


def test_a_slot_goes_by_its_name_or_its_number_also_as_text():
    features = Features("v", names={0: "age", 1: "7"})
    constraints = Constraints.of(features, {"age": 1, "7": -1, 2: 1, "3": -1, "v[4]": 1}, [["age", "5", 6]])
    assert constraints.directions == ((0, 1), (1, -1), (2, 1), (3, -1), (4, 1))
    assert constraints.lists == ((0, 5, 6),)


@pytest.mark.parametrize(
    ("as_vector", "options", "message"),
    [
        (False, {"monotoneConstraints": {"upp": 1}}, "monotoneConstraints names 'upp', which isn't among featuresCols"),
        (False, {"monotoneConstraints": {4: 1}}, "names 4, which isn't among featuresCols"),
        (False, {"monotoneConstraints": {"city": -1}}, "'city', which is categorical"),
        (False, {"monotoneConstraints": {"up": -1, 0: 1}}, "gives 'up' two signs"),
        (False, {"monotoneConstraints": {"up": 2}}, "'up' must have 1, -1 or 0"),
        (False, {"monotoneConstraints": [1, 0]}, "must be a dict"),
        (False, {"monotoneConstraints": {"up": 1}}, "for a number or two classes, and the label has 3"),
        (False, {"interactionConstraints": [["up", "town"]]}, "interactionConstraints names 'town'"),
        (False, {"interactionConstraints": ["up", "down"]}, "list of lists"),
        (True, {"interactionConstraints": [[0, -1]]}, "-1 is neither a name nor"),
        (True, {"interactionConstraints": [[0, 3]]}, "names slot 3, but column 'features' has 3 slots"),
        (True, {"monotoneConstraints": {"up": 1}}, "column 'features' has no slot of that name"),
        (True, {"monotoneConstraints": {2: 1}}, r"'features\[2\]', which is categorical"),
    ],
)
def test_a_senseless_constraint_is_refused(as_vector, options, message):
    table, _ = wavy_table(30)
    x, nominal = (np.ones((30, 3)), {2: []}) if as_vector else (table, None)
    with pytest.raises(ArgumentError, match=message):
        fit(GBTClassifier(**options), x, np.arange(30) % 3, nominal=nominal)
