"""Several labels and outputs, and null labels: each task's mean is over all workers' labels."""

import copy
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import sparkps as ps
from tests.torch.joined_batches import CLASSES, X, Y, ours

ROWS = np.arange(50)
# Under round_robin, the second of two workers has no time in the first step, and no worker has one in the second.
HAS_TIME = (ROWS >= 32) | ((ROWS < 16) & (ROWS % 2 == 0)) | (ROWS == 49)
HAS_TIME[[33, 35, 37]] = False
HAS_KIND = ROWS % 3 > 0
TIMES = np.where(HAS_TIME, Y, np.nan)
KINDS = pa.array(CLASSES, mask=~HAS_KIND)
LABELS = {"kind": KINDS, "time": TIMES}


class Pair(NamedTuple):
    time: torch.Tensor
    kind: torch.Tensor


class TwoTasks(nn.Module):
    def __init__(self, form=dict):
        super().__init__()
        self.heads = nn.Linear(4, 3)
        self.log_variance = nn.Parameter(torch.zeros(()))
        self.form = form

    def forward(self, x):
        outputs = self.heads(x)
        return self.form(kind=outputs[:, :2], time=outputs[:, 2:])


def mean_of(losses):
    return losses.sum() / max(len(losses), 1)


def plain_losses(module, rows):
    outputs = module.heads(torch.tensor(X[rows]))
    kinds = F.cross_entropy(outputs[:, :2], torch.tensor(CLASSES[rows]), reduction="none")
    times = (outputs[:, 2] - torch.tensor(Y[rows])) ** 2
    return mean_of(kinds[HAS_KIND[rows]]), mean_of(times[HAS_TIME[rows]])


def assert_as_plain(module, loss, labels=LABELS, join=lambda module, kind, time: kind + time, **options):
    result = ours(module, X, labels, loss, validation=(X, labels), **options)
    module = copy.deepcopy(module)
    optimizer = torch.optim.SGD(module.parameters(), 0.05)
    for rows in np.split(ROWS, [16, 32, 48]) * 2:
        optimizer.zero_grad()
        join(module, *plain_losses(module, rows)).backward()
        optimizer.step()
    torch.testing.assert_close(result.model.state_dict(), module.state_dict())
    held_out = join(module, *plain_losses(module, ROWS)).item()
    assert result.history["validation loss"][-1] == pytest.approx(held_out, rel=1e-5)


def kind_loss(o, y):
    return F.cross_entropy(o["kind"], y["kind"])


def chosen(o, y):
    known = ~y["time"].isnan()
    return kind_loss(o, y) + (o["time"][known] - y["time"][known]).square().mean()


def chosen_if_any(o, y):
    known = y["time"] == y["time"]
    return (F.mse_loss(o["time"][known], y["time"][known]) if known.any() else 0) + kind_loss(o, y)


def counted(o, y):
    known, has_kind = y["time"].isfinite(), y["kind"] >= 0
    kinds = F.cross_entropy(o["kind"], y["kind"].clamp(min=0), reduction="none")
    times = (o["time"] - y["time"].nan_to_num()) ** 2
    return (kinds * has_kind).sum() / has_kind.sum() + (times * known).sum() / known.float().sum().clamp(min=1)


@pytest.mark.parametrize(
    "loss",
    [
        {"kind": nn.CrossEntropyLoss(), "time": nn.MSELoss()},
        {"kind": lambda o, y: F.cross_entropy(o, y, reduction="none"), "time": lambda o, y: (o - y).square().mean()},
        lambda o, y: kind_loss(o, y) + F.mse_loss(o["time"], y["time"]),
        chosen,
        chosen_if_any,
        counted,
    ],
    ids=["dict", "dict of functions", "torch's losses", "chosen", "chosen if any", "counted"],
)
def test_each_task_has_the_mean_over_all_workers_labels(loss):
    assert_as_plain(TwoTasks(), loss)


@pytest.mark.parametrize("form", [Pair, lambda kind, time: (kind, time)], ids=["named", "plain"])
def test_a_tuple_of_outputs_meets_the_labels_by_name_or_by_position(form):
    assert_as_plain(TwoTasks(form), {"time": F.mse_loss, "kind": F.cross_entropy}, workers=1)


def test_classes_may_be_doubles_with_nan():
    labels = LABELS | {"kind": np.where(HAS_KIND, CLASSES, np.nan)}

    def loss(o, y):
        return F.cross_entropy(o["kind"], y["kind"].long()) + F.mse_loss(o["time"], y["time"])

    assert_as_plain(TwoTasks(), loss, labels)


def test_a_learned_factor_of_a_task_gets_the_gradient_of_the_joined_batches():
    def join(module, kind, time):
        return kind + time * (-module.log_variance).exp() + module.log_variance

    module = TwoTasks()
    assert_as_plain(module, lambda o, y: join(module, kind_loss(o, y), F.mse_loss(o["time"], y["time"])), join=join)


@pytest.mark.parametrize(
    "loss", [nn.BCEWithLogitsLoss(), lambda o, y: F.binary_cross_entropy_with_logits(o, y["y"].float())]
)
def test_a_null_counts_as_a_weight_of_zero(loss):
    module = nn.Linear(4, 1)
    weights = 1.0 + ROWS % 4
    masked = ours(module, X, {"y": KINDS}, loss, weight=weights).model
    weighted = ours(module, X, {"y": CLASSES}, loss, weight=weights * HAS_KIND).model
    torch.testing.assert_close(masked.state_dict(), weighted.state_dict())


@pytest.mark.parametrize(
    ("labels", "loss", "message"),
    [
        (TIMES, lambda o, y: (o - y).square().mean(), "has nulls, which make the loss <lambda> or its gradient NaN"),
        (TIMES, lambda o, y: (o - y).square().nanmean(), "has nulls, which"),
        (TIMES, lambda o, y: torch.where(y.isnan(), 0, (o[:, 0] - y) ** 2).mean(), "or its gradient NaN"),
        (TIMES, lambda o, y: F.binary_cross_entropy_with_logits(o, (y > 0).float()), "takes for values in `gt`"),
        (KINDS, lambda o, y: (o - y).square().mean(), "takes for values in `sub`"),
        (KINDS, lambda o, y: F.mse_loss(o, y / 60), "takes for values"),
        (pa.array([None, -100] * 25), lambda o, y: F.mse_loss(o, y.float()), "both nulls and the value -100"),
    ],
)
def test_a_null_is_never_learned_as_a_value(labels, loss, message):
    with pytest.raises(ps.DataError, match=message):
        ours(nn.Linear(4, 1), X, {"y": labels}, lambda o, y: loss(o, y["y"]), workers=1)


@pytest.mark.parametrize(
    ("labels", "loss", "message"),
    [
        (TIMES, nn.MSELoss(), "y of the data has a null or NaN.*name the label"),
        (KINDS, nn.CrossEntropyLoss(), "y of the data has a null or NaN"),
        ({"y": Y * np.nan}, nn.MSELoss(), "the label 'y' is null in every row"),
        (Y * np.inf, nn.MSELoss(), "y of the data has an infinite value"),
        (Y, {"time": nn.MSELoss()}, "a dict of losses needs a dict of labels"),
        (LABELS, nn.MSELoss(), r"the labels \['kind', 'time'\] need a dict of outputs"),
    ],
)
def test_labels_that_do_not_suit_are_refused(labels, loss, message):
    with pytest.raises(ps.SparkPSError, match=message):
        ours(nn.Linear(4, 1), X, labels, loss, workers=1)


def test_evaluate_must_leave_nulls_out_too():
    def accuracy(module, x, y):
        return {"accuracy": (module(x).argmax(1) == y["y"]).float().mean()}

    rows = X, {"y": KINDS}
    with pytest.raises(ps.DataError, match="has nulls, which evaluate takes for values"):
        ours(nn.Linear(4, 2), *rows, nn.CrossEntropyLoss(), validation=rows, evaluate=accuracy)
