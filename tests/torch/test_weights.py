"""With sample weights, each update is plain PyTorch's on the joined batches, for sum(w * loss) / sum(w)."""

import functools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sparkps as ps
from tests.torch.joined_batches import CLASSES, X, Y, ours

# Under round_robin, the second of two workers has no weight in the first step, and no worker has any in the second.
W = np.random.default_rng(1).random(50) * (1 + 9 * (np.arange(50) % 2))
W[1:16:2] = W[16:32] = 0
CLASS_WEIGHTS = torch.tensor([1.0, 5.0])


def squares(outputs, labels):
    return (outputs[:, 0] - labels) ** 2


def entropies(outputs, labels):
    return F.cross_entropy(outputs, labels, reduction="none")


def assert_weighted(module, y, loss, each, penalty=lambda: 0.0, shares=W, **options):
    """Compare with a plain loop, in which `each` gives the rows' losses and their mean divides by `shares`."""
    result = ours(module, X, y, loss, weight=W, validation=(X, y, W), **options)
    x, y, w, shares = torch.tensor(X), torch.tensor(y), torch.tensor(W).float(), torch.tensor(shares).float()
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    for _ in range(2):
        total = 0.0
        for rows in torch.arange(50).split(16):
            optimizer.zero_grad()
            value = (w[rows] * each(module(x[rows]), y[rows])).sum() / shares[rows].sum().clamp(min=1e-9) + penalty()
            value.backward()
            optimizer.step()
            total += value.item() * w[rows].sum().item()
    torch.testing.assert_close(result.model.state_dict(), module.state_dict())
    assert result.history["loss"][-1] == pytest.approx(total / W.sum(), rel=1e-4)
    held_out = (w * each(module(x), y)).sum() / shares.sum() + penalty()
    assert result.history["validation loss"][-1] == pytest.approx(held_out.item(), rel=1e-4)


@pytest.mark.parametrize(
    "loss",
    [
        nn.MSELoss(),
        F.mse_loss,
        nn.MSELoss(reduction="none"),
        lambda o, y: F.mse_loss(o, y),
        lambda o, y: (o - y) ** 2,
        lambda o, y, w: ((o - y) ** 2 * w).sum() / w.sum(),
        lambda o, y, w: squares(o, y) @ (w / w.sum()),
        lambda o, y, w: (squares(o, y) * w).mean() / w.mean(),
        lambda o, y, weights=None: squares(o, y) * weights,
    ],
    ids=["module", "function", "unreduced", "lambda", "rows", "third", "normalized", "means", "weighted rows"],
)
def test_every_way_to_write_a_loss_gives_the_weighted_mean(loss):
    assert_weighted(nn.Linear(4, 1), Y, loss, squares)


@pytest.mark.parametrize("workers", [1, 4])
@pytest.mark.parametrize("loss", [nn.CrossEntropyLoss(), functools.partial(F.cross_entropy, label_smoothing=0.0)])
def test_classes_are_weighted_on_any_number_of_workers(loss, workers):
    assert_weighted(nn.Linear(4, 2), CLASSES, loss, entropies, workers=workers)


def test_class_weights_multiply_the_rows_weights():
    loss = nn.CrossEntropyLoss(CLASS_WEIGHTS)
    each = nn.CrossEntropyLoss(CLASS_WEIGHTS, reduction="none")
    assert_weighted(nn.Linear(4, 2), CLASSES, loss, each, shares=W * CLASS_WEIGHTS.numpy()[CLASSES])


def test_a_penalty_on_parameters_is_not_weighted():
    module = nn.Linear(4, 1)

    def penalty():
        return module.weight.square().sum()

    assert_weighted(module, Y, lambda o, y: F.mse_loss(o, y) + penalty(), squares, penalty)


def test_the_scale_of_the_weights_changes_nothing():
    module = nn.Linear(4, 1)
    usual, tiny = (ours(module, X, Y, nn.L1Loss(), weight=W * scale) for scale in (1, 1e-60))
    torch.testing.assert_close(usual.model.state_dict(), tiny.model.state_dict())
    assert usual.history["loss"] == pytest.approx(tiny.history["loss"])


def test_a_batch_without_weight_does_no_harm_under_a_root():
    def root(outputs, labels):
        return F.mse_loss(outputs, labels).sqrt()

    assert ours(nn.Linear(4, 1), X, Y, root, weight=W).model.weight.isfinite().all()


def test_evaluate_gets_the_weights_if_it_asks():
    def evaluate(module, x, y, w):
        return {"loss": ((module(x) - y) ** 2 * w).sum() / w.sum()}

    options = {"weight": W, "validation": (X, Y, W)}
    module = nn.Linear(4, 1)
    own, default = (ours(module, X, Y, nn.MSELoss(), evaluate=each, **options).history for each in (evaluate, None))
    assert own["validation loss"] == pytest.approx(default["validation loss"])


def own_mean(outputs, labels):
    return squares(outputs, labels).mean()


@pytest.mark.parametrize(
    ("loss", "weight", "message"),
    [
        (own_mean, W, "the loss own_mean can't be weighted.*for each row.*third argument"),
        (lambda o, y: F.mse_loss(o, y) + o.abs().mean(), W, "can't be weighted"),
        (lambda o, y: F.mse_loss(o[y.argsort(), 0], y.sort().values), W, "can't be weighted"),
        (nn.CTCLoss(), W, "the loss CTCLoss needs the further argument"),
        (lambda o, y, w: o.sum(), None, "needs the further argument 'w'.*give weight="),
        (nn.MSELoss(), -W, "weight of the data has the weight -0.5"),
        (nn.MSELoss(), W * np.nan, "null or NaN weight"),
        (nn.MSELoss(), [None, *W[1:]], "null or NaN weight"),
        (nn.MSELoss(), W * 0, "all rows have the weight 0"),
        (nn.MSELoss(), W[1:], "X, y and weight of the data have different numbers of rows"),
        (nn.MSELoss(), "w", "an array of the rows' weights for"),
    ],
)
def test_what_can_not_be_weighted_is_refused(loss, weight, message):
    with pytest.raises(ps.SparkPSError, match=message):
        ours(nn.Linear(4, 1), X, Y, loss, weight=weight)
