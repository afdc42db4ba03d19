"""Made-up rows that several tests of trees use."""

from dataclasses import replace

import numpy as np
import pandas as pd

from tests.support.sparkless import problem


def mixed_table(rows=3000):
    x, margin, _ = problem(rows)
    draw = np.random.default_rng(3)
    table = pd.DataFrame(x).rename(columns=str).assign(city=[f"c{i}" for i in draw.zipf(1.3, rows) % 600])
    table["rare"] = (draw.random(rows) < 0.02) * x[:, 0]
    return table.mask(draw.random(table.shape) < 0.05), margin + table.city.str.len()


def paths_of(forest):
    """Return the features on the way to each leaf, for each tree."""

    def below(root, index):
        node = forest.nodes[root + index]
        if node["feature"] < 0:
            return [()]
        return [(int(node["feature"]), *path) for side in (0, 1) for path in below(root, node["left"] + side)]

    return [below(root, 0) for root in forest.roots]


def with_tree_params(estimator, **fields):
    """Return the estimator, which now gives its trainer these `TreeParams` that no Param stands for."""
    usual = estimator._tree_params
    estimator._tree_params = lambda features: replace(usual(features), **fields)
    return estimator
