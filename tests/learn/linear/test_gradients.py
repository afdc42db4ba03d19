"""The fused kernels, against numpy."""

import numpy as np
import pytest
from scipy import optimize, sparse
from sklearn.metrics import log_loss

from sparkps.learn.data.rows import Rows
from sparkps.learn.linear import batches, gradients
from sparkps.learn.linear.gradients import ModelSpec
from sparkps.learn.linear.losses import LogisticLoss, SoftmaxLoss, SquaredLoss
from sparkps.learn.predictor import probabilities


@pytest.mark.parametrize(
    "spec",
    [
        ModelSpec(LogisticLoss()),
        ModelSpec(SquaredLoss()),
        ModelSpec(SoftmaxLoss(), outputs=3),
        ModelSpec(LogisticLoss(), factors=4),
        ModelSpec(SquaredLoss(), factors=2),
        ModelSpec(SquaredLoss(), factors=19),
    ],
    ids=["logistic", "squared", "softmax", "logistic factors", "squared factors", "vectors of factors"],
)
def test_the_kernels_match_the_losses_and_their_finite_differences(spec):
    draw = np.random.default_rng(0)
    x = sparse.random(50, 9, 0.4, "csr", np.float32, draw)
    y = draw.integers(0, max(spec.outputs, 2), 50)
    weights = draw.random(50)
    dense = x.toarray().astype(float)

    def total(w):
        margins = dense @ w[:-1, : spec.outputs] + w[-1, : spec.outputs] + 0.5
        pairs = np.triu(w[:-1, spec.outputs :] @ w[:-1, spec.outputs :].T, 1)
        margins += np.einsum("ni,ij,nj->n", dense, pairs, dense)[:, None]
        if isinstance(spec.loss, SquaredLoss):
            return weights @ (margins[:, 0] - y) ** 2 / 2
        return log_loss(y, probabilities(margins), sample_weight=weights, normalize=False)

    w = draw.normal(0, 0.5, (10, spec.columns))  # The last row is the intercept's, whose key is -1.
    expected = optimize.approx_fprime(w.ravel(), lambda flat: total(flat.reshape(w.shape))).reshape(w.shape)
    layouts = [Rows(x.indptr.astype(np.int64), x.indices, x.data)]
    if spec.columns == 1:
        layouts.append(Rows.dense(x.toarray()))
    for rows in layouts:
        batch = batches.whole(rows, y * 1.0, weights)
        margins = np.empty((50, spec.outputs))
        found, gradient = spec.evaluate(batch, w[batch.keys], np.full(spec.outputs, 0.5), margins)
        if not spec.factors:
            assert weights @ spec.loss.values(margins, y) == pytest.approx(found)
        assert found == pytest.approx(total(w))
        np.testing.assert_allclose(gradient, expected[batch.keys], atol=1e-4)


def test_a_batch_of_more_keys_than_the_cache_holds_has_the_same_gradient():
    draw = np.random.default_rng(0)
    keys = draw.integers(1 << 20, size=400_000, dtype=np.int32)
    x = sparse.csr_matrix((np.ones(len(keys)), keys, np.arange(0, len(keys) + 1, 40)), (10_000, 1 << 20))
    y = draw.random(10_000)
    rows = Rows(x.indptr.astype(np.int64), keys, np.empty(0, np.float32))
    batch = batches.whole(rows, y, np.ones(10_000))
    assert len(batch.keys) > gradients._CACHED_KEYS
    w = draw.standard_normal(1 << 20)
    _, gradient = ModelSpec(SquaredLoss()).evaluate(batch, np.append(w[batch.keys[:-1]], 0)[:, None], np.zeros(1))
    np.testing.assert_allclose(gradient[:-1, 0], (x.T @ (x @ w - y))[batch.keys[:-1]], atol=1e-10)
