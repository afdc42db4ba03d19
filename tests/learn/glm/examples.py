"""Rows for each family and link, and a plain solver to compare with."""

import numpy as np
from scipy import optimize, special

from sparkps.learn.glm.families import LINKS, Family

CASES = [{"family": family, "link": link} for family, links in LINKS.items() for link in links] + [
    {"family": "tweedie", "variancePower": 1.5},
    {"family": "tweedie", "variancePower": 1.3, "linkPower": 0.0},
    {"family": "tweedie", "variancePower": 3.0, "linkPower": 0.3},
]
INVERSES = {
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda margins: -np.expm1(-np.exp(margins)),
    "log": np.exp,
}


def name_of(params):
    return "-".join(map(str, params.values()))


def family_of(params):
    return Family.of(params["family"], params.get("link"), params.get("variancePower", 0), params.get("linkPower"))


def plain_means(family, margins):
    if family.link.name in INVERSES:
        return INVERSES[family.link.name](margins)
    return margins ** (1 / family.link.exponent)


def plain_variances(family, means):
    return means * (1 - means) if family.variance_power is None else means**family.variance_power


def rows_for(params, rows=1500, columns=3, seed=0):
    """Return features, labels, weights and offsets that follow a model of this family."""
    family = family_of(params)
    draw = np.random.default_rng(seed)
    x = draw.uniform(-1, 1, (rows, columns)).astype(np.float32).astype(float)
    offsets = draw.uniform(0, 0.2, rows)
    means = plain_means(family, 0.9 + offsets + x @ np.linspace(-0.3, 0.2, columns) * np.sqrt(3 / columns) / 1.5)
    power = family.variance_power
    if power is None:
        labels = draw.binomial(1, means)
    elif power == 0:
        labels = draw.normal(means, 0.1)
    elif power == 1:
        labels = draw.poisson(means)
    elif power < 2:
        labels = draw.gamma(draw.poisson(2 * means) * 1.0, 0.5)
    else:
        labels = draw.gamma(9, means / 9)
    return x, labels * 1.0, draw.integers(1, 4, rows) * 1.0, offsets


def plain_fit(family, x, labels, weights, offsets, start):
    """Return the coefficients and then the intercept at which the scores sum to zero, by a root finder."""
    design = np.column_stack([x, np.ones(len(x))])

    def scores(values):
        margins = design @ values + offsets
        means = plain_means(family, margins)
        slopes = (plain_means(family, margins + 1e-5) - plain_means(family, margins - 1e-5)) / 2e-5
        return design.T @ (weights * (labels - means) * slopes / plain_variances(family, means))

    return optimize.root(scores, start, tol=1e-12).x


def values_of(predictor):
    """Return a model's coefficients on vectors, and then its intercept."""
    scorer = predictor.scorer
    return np.append(scorer.rows_of(np.arange(predictor.features.width)), scorer.intercepts)
