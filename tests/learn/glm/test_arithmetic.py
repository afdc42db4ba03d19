"""Links, families and products beside their plain twins."""

import numpy as np
import pytest
from scipy import sparse, special

from sparkps.learn.data.rows import Rows
from sparkps.learn.glm import products
from sparkps.learn.glm.families import Family
from sparkps.learn.glm.links import link_named
from tests.learn.glm.examples import CASES, family_of, name_of, plain_means, plain_variances, rows_for


def test_the_probit_link_keeps_its_digits_in_both_tails():
    margins = np.linspace(-35, 35, 7001)
    means = link_named("probit").means(margins)
    np.testing.assert_allclose(means.values, special.ndtr(margins), rtol=1e-11)
    np.testing.assert_allclose(means.complements, special.ndtr(-margins), rtol=1e-11)


@pytest.mark.parametrize("params", CASES, ids=name_of)
def test_a_rows_terms_are_the_derivatives_of_its_deviance(params):
    family = family_of(params)
    _, labels, _, offsets = rows_for(params, 50)
    margins = 0.3 + 5 * offsets
    below, terms, above = (family.terms(labels, margins + step) for step in (-1e-5, 0, 1e-5))
    np.testing.assert_allclose(terms.scores, (below.deviances - above.deviances) / 4e-5, 1e-6, 1e-8)
    slopes = (plain_means(family, margins + 1e-5) - plain_means(family, margins - 1e-5)) / 2e-5
    np.testing.assert_allclose(
        terms.information, slopes**2 / plain_variances(family, plain_means(family, margins)), 1e-6
    )
    own = (below.scores - above.scores) / 2e-5
    np.testing.assert_allclose(terms.curvatures, own if family.has_own_curvature else terms.information, 1e-6)
    assert Family.from_json(family.to_json()) == family


@pytest.mark.parametrize("params", CASES, ids=name_of)
def test_every_margin_predicts_a_finite_mean_in_the_familys_range(params):
    family = family_of(params)
    predictions = family.predictions(np.array([-1e300, -800, -1, 0, 1, 800, 1e300]))
    assert np.isfinite(predictions).all()
    family.check_labels(predictions, "prediction")


@pytest.mark.parametrize("filled", [1.0, 0.5, 0.05])
def test_products_are_numpys(filled):
    draw = np.random.default_rng(0)
    matrix = (draw.normal(size=(101, 21)) * (draw.random((101, 21)) < filled)).astype(np.float32)
    csr = sparse.csr_matrix(matrix)
    rows = Rows.dense(matrix) if filled == 1 else Rows(csr.indptr.astype(int), csr.indices.astype(np.uint32), csr.data)
    design = np.column_stack([matrix, np.ones(101)])
    vector = draw.normal(size=22)
    weights = draw.random(101)
    np.testing.assert_allclose(products.margins_of(rows, vector), design @ vector)
    summed, curved = np.zeros((2, 22))
    moments = np.zeros((2, 22))
    products.add_weighted_rows(rows, weights, summed)
    products.add_curved(rows, weights, vector, curved)
    products.add_moments(rows, weights, moments)
    np.testing.assert_allclose([summed, *moments], [weights @ design, weights @ design, weights @ design**2])
    np.testing.assert_allclose(curved, (weights * (design @ vector)) @ design)

    chosen = np.arange(0, 101, 3)
    columns = np.where(np.arange(22) % 2, np.arange(22) // 2, -1).astype(np.int32)
    lower = np.zeros((11, 11))
    products.add_gram(rows, weights, chosen, columns, lower)
    part = design[chosen, 1::2]
    np.testing.assert_allclose(np.tril(lower), np.tril(part.T * weights[chosen] @ part))
