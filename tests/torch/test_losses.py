"""Losses give what they would in plain PyTorch, on the joined batches."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sparkps.torch as pst
from tests.torch.joined_batches import CLASSES, DRAW, X, Y, assert_as_plain, ours, plain


@pytest.mark.parametrize(
    ("loss", "shape"),
    [
        (nn.PoissonNLLLoss(), (-1, 1)),
        (lambda o, y: F.mse_loss(o, y), (-1, 1)),
        (lambda o, y: ((o - y.type_as(o).log1p()) ** 2 * (1 + y)).mean(), (-1, 1)),
        (lambda o, y: -torch.distributions.Normal(o, 1.0).log_prob(y).mean(), (-1, 1)),
        (lambda o, y: F.mse_loss(o.squeeze(1), y), (-1,)),
        (lambda o, y: ((o[:, 0] - y) ** 2).mean() + (y @ o).sum() / len(y), (-1,)),
    ],
    ids=["Poisson", "lambda", "arithmetic", "distribution", "squeezed", "product"],
)
def test_scalar_labels_meet_a_column_of_outputs_row_by_row(loss, shape):
    y = np.abs(Y)
    assert_as_plain(nn.Linear(4, 1), X, y, loss, y.reshape(shape))


def test_a_pairwise_loss_still_broadcasts():
    def ranking(o, y):
        return (F.softplus(o[:, 0] - o) * (y[:, None] > y) + (o[:, 0] - y[:, None]).abs()).mean()

    assert_as_plain(nn.Linear(4, 1), X, Y, ranking, workers=1)


def test_evaluate_pairs_outputs_with_labels_too():
    def evaluate(module, x, y):
        return {"loss": ((module(x) - y) ** 2).mean()}

    result = ours(nn.Linear(4, 1), X, Y, nn.MSELoss(), validation=(X, Y), evaluate=evaluate)
    expected = F.mse_loss(result.model(torch.tensor(X))[:, 0], torch.tensor(Y))
    assert result.history["validation loss"][-1] == pytest.approx(expected.item())


WEIGHTS = torch.tensor([1.0, 20.0])


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (nn.CrossEntropyLoss(WEIGHTS), CLASSES),
        (nn.CrossEntropyLoss(WEIGHTS, label_smoothing=0.1), CLASSES),
        (lambda o, y: 0.5 * F.nll_loss(o.log_softmax(1), y, WEIGHTS) + (o**2).mean(), CLASSES),
        (nn.CrossEntropyLoss(), np.where((np.arange(50) > 16) & (np.arange(50) % 2 == 0), -100, CLASSES)),
    ],
    ids=["weights", "smoothed", "a term", "ignored"],
)
@pytest.mark.parametrize("workers", [2, 4])
def test_a_mean_by_class_weights_is_that_of_the_joined_batches(loss, labels, workers):
    result = assert_as_plain(nn.Linear(4, 2), X, labels, loss, workers=workers, validation=(X, labels))
    expected = loss(result.model(torch.tensor(X)), torch.tensor(labels))
    assert result.history["validation loss"][-1] == pytest.approx(expected.item(), rel=1e-5)


def test_a_summed_loss_is_that_of_the_joined_batches():
    module = nn.Linear(4, 2)
    loss = nn.CrossEntropyLoss(reduction="sum")
    trained = ours(module, X, CLASSES, loss).model
    plain(module, X, CLASSES, loss)
    torch.testing.assert_close(trained.state_dict(), module.state_dict())


def test_validation_has_as_many_negatives_as_training():
    def in_batch(outputs, _):
        return F.cross_entropy(0 * outputs @ outputs.T, torch.arange(len(outputs)))

    rows = DRAW.standard_normal((1024, 4)), None
    history = pst.train(rows, nn.Linear(4, 2), in_batch, batch_size=64, validation=rows).history
    assert history == {"loss": pytest.approx([np.log(64)]), "validation loss": pytest.approx([np.log(64)])}


def test_a_mean_that_the_first_batches_lack_is_joined_too():
    def loss(outputs, labels):
        rare = outputs[labels == 1].square().mean() if labels.any() else 0
        return nn.functional.cross_entropy(outputs, labels) + rare

    assert_as_plain(nn.Linear(4, 2), X, np.where(np.arange(len(X)) < 16, 0, CLASSES), loss)
