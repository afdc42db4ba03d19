"""Integers that feed an embedding stay whole, and the others become floats."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import sparkps as ps
import sparkps.torch as pst
from tests.torch.joined_batches import IDS, Y, ours

USERS, AGES = IDS.T


class Aged(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.users = nn.Embedding(12, 1)
        self.linear = nn.Linear(1, 1)
        self.norm = nn.BatchNorm1d(1)
        self.recurrent = nn.GRU(1, 1, batch_first=True)
        self.table = nn.Parameter(torch.randn(12, 1))
        self.use = use

    def forward(self, user, age):
        return self.users(user) + self.use(self, age[:, None])


def trained(module, ages=AGES, **options):
    return ours(module, {"user": USERS, "age": ages}, Y, nn.MSELoss(), **options)


@pytest.mark.parametrize(
    "use",
    [
        lambda m, age: m.linear(age),
        lambda m, age: torch.stack([age, age]).mean(0) @ m.linear.weight,
        lambda m, age: m.linear(torch.cat([age, age], 1)[:, 1:] - 5),
        lambda m, age: m.norm(age),
        lambda m, age: m.recurrent(age[:, None])[0][:, 0],
        lambda m, age: m.norm(age.div_(10)),
        lambda m, age: age * age.new_tensor(0.1) * torch.tensor(0.5).to(age.dtype),
    ],
    ids=["linear", "product", "arithmetic", "normalization", "recurrent", "in place", "its type"],
)
def test_an_integer_feature_beside_an_embedding_trains_as_its_floats_do(use):
    module = Aged(use)
    results = [trained(module, ages, validation=({"user": USERS, "age": ages}, Y)) for ages in (AGES, AGES * 1.0)]
    torch.testing.assert_close(results[0].model.state_dict(), results[1].model.state_dict())
    assert results[0].history["validation loss"] == pytest.approx(results[1].history["validation loss"])


def types_seen(use, ages=AGES):
    seen = []
    module = Aged(use)
    module.register_forward_pre_hook(lambda _, __, given: seen.append(copy.copy(given)), with_kwargs=True)
    trained(module, ages, workers=1)
    assert {given["user"].dtype for given in seen} == {torch.int64}
    return [given["age"].dtype for given in seen]


def test_a_number_arrives_as_floats_after_the_traced_batch():
    assert types_seen(lambda m, age: m.linear(age / 10)) == [torch.int64] + [torch.float32] * 8


@pytest.mark.parametrize(
    ("use", "offset"),
    [
        (lambda m, age: m.table[age[:, 0]] + age.float() / 10, 0),
        (lambda m, age: m.users(age[:, 0]) + m.linear(age) / 10, 0),
        (lambda m, age: m.users(age[:, 0] % 12), 2**60),
        (lambda m, age: (age - 2**60).float(), 2**60),
        (lambda m, age: (age & 1) * m.linear.bias, 0),
        (lambda m, age: age if age.is_floating_point() else age / 255, 0),
    ],
    ids=["index", "both", "remainder", "offset", "bits", "asked"],
)
def test_what_is_used_as_an_integer_stays_one(use, offset):
    assert set(types_seen(use, AGES + offset)) == {torch.int64}


def test_a_branch_that_the_first_batch_did_not_take_gets_its_ids():
    assert types_seen(lambda m, age: m.users(age[:, 0]) if len(age) == 2 else age / 10)[-1] == torch.int64


def test_a_call_that_is_made_again_counts_once_in_a_normalization():
    module = Aged(lambda m, age: m.norm(age / 10) + (m.users(age[:, 0]) if len(age) == 2 else 0))
    assert trained(module, workers=1).model.norm.num_batches_tracked == 8


def test_evaluate_calls_the_module_on_integers_too():
    def evaluate(module, features, labels):
        return {"loss": nn.functional.mse_loss(module(**features), labels)}

    module = Aged(lambda m, age: m.linear(age) / 10)
    rows = {"user": USERS, "age": AGES}, Y
    own, default = (trained(module, validation=rows, evaluate=each).history for each in (evaluate, None))
    assert own["validation loss"] == pytest.approx(default["validation loss"])


def test_integers_that_floats_would_merge_are_refused():
    with pytest.raises(ps.DataError, match="values of the input 'age' apart"):
        trained(Aged(lambda m, age: 0 * m.linear(age)), 20250701 + AGES)


def test_ids_keep_every_bit_beside_a_number():
    module = Aged(lambda m, age: m.linear(age) / 10)
    module.users = pst.Embedding(1)
    result = ours(module, {"user": USERS + 2**60, "age": AGES}, Y, nn.MSELoss())
    np.testing.assert_array_equal(result.model.users.items()[0], np.unique(USERS) + 2**60)
