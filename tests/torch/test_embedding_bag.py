"""`sparkps.torch.EmbeddingBag` and `padding_idx`, beside PyTorch's own layers."""

import copy
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import sparkps as ps
import sparkps.torch as pst
from sparkps.torch.pooling import pooled
from tests.torch.small_networks import plain

MODES = ["sum", "mean", "max"]
KNOWN = 12  # ids
IDS = torch.tensor([3, 3, 0, 7, 0, 0, 11, 5, 2])
OFFSETS = torch.tensor([0, 0, 4, 6, 6, 9])  # The first, fourth and last bags are empty, and the third has only zeros.
ROWS = torch.tensor([1, 1, 1, 1, 2, 2, 4, 4, 4])
WEIGHTS = torch.tensor([0.5, 2, 1, -3, 0, 0, 1, 1, 4])


def twins(mode=None, padding_idx=None):
    """Return a keyed layer, and torch's own with the same rows. With a `mode`, they pool."""
    init = ps.init.Normal(std=1, seed=1)
    rows = pst.Embedding(3, init=init, padding_idx=padding_idx)(torch.arange(KNOWN))
    options = {"padding_idx": padding_idx} | ({"mode": mode} if mode else {})
    keyed, own = (pst.EmbeddingBag, nn.EmbeddingBag) if mode else (pst.Embedding, nn.Embedding)
    return keyed(3, init=init, **options), own.from_pretrained(rows, freeze=False, **options)


@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize("mode", MODES)
def test_every_form_of_bags_gives_pytorchs_output(mode, padding_idx):
    keyed, own = twins(mode, padding_idx)
    expected = own(IDS, OFFSETS)
    torch.testing.assert_close(keyed(IDS.int(), OFFSETS.int()), expected)
    torch.testing.assert_close(keyed(ps.Bags(IDS, torch.ones(9), ROWS, 6)), expected)
    mask = torch.arange(5) < torch.bincount(ROWS, minlength=6)[:, None]
    torch.testing.assert_close(keyed(torch.full((6, 5), 9).masked_scatter(mask, IDS), mask=mask), expected)
    torch.testing.assert_close(keyed(IDS.reshape(3, 3)), own(IDS.reshape(3, 3)))
    assert not expected[[0, 3, 5]].any()


@pytest.mark.parametrize("padding_idx", [None, 0])
def test_weights_scale_a_sum_and_a_mean_and_get_a_gradient(padding_idx):
    bags = ps.Bags(IDS, WEIGHTS, ROWS, 6)
    keyed, own = twins("sum", padding_idx)
    weights = [WEIGHTS.clone().requires_grad_() for _ in range(2)]
    sums = own(IDS, OFFSETS, weights[0])
    torch.testing.assert_close(keyed(bags), sums)
    sums.square().sum().backward()
    keyed(ps.Bags(IDS, torch.ones(9), ROWS, 6), per_sample_weights=weights[1]).square().sum().backward()
    torch.testing.assert_close(weights[1].grad, weights[0].grad)

    totals = torch.tensor([1, 6.5 if padding_idx is None else 5.5, 1, 1, 6, 1])
    mean = twins("mean", padding_idx)[0]
    torch.testing.assert_close(mean(bags), sums / totals[:, None])
    torch.testing.assert_close(mean(ps.Bags(IDS, WEIGHTS * 8e37, ROWS, 6)), sums / totals[:, None])
    keyed, own = twins("max", padding_idx)
    torch.testing.assert_close(keyed(bags), own(IDS, OFFSETS))


@pytest.mark.parametrize("mode", [None, *MODES])
def test_training_gives_pytorchs_rows_and_never_stores_the_padding(mode):
    draw = np.random.default_rng(0)
    ids = draw.integers(0, KNOWN - 2, (48, 4)) * (draw.random((48, 4)) < 0.6)
    ids[:16] = 0  # The first step has nothing but padding.
    labels = draw.standard_normal((48, 1)).astype(np.float32)
    head = nn.Linear(3 if mode else 12, 1)
    keyed, own = (nn.Sequential(layer, nn.Flatten(), copy.deepcopy(head)) for layer in twins(mode, padding_idx=0))
    options = {"num_workers": 2, "batch_size": 8, "scheme": "round_robin", "shuffle": False, "epochs": 2}
    trained = pst.train((ids, labels), keyed, nn.MSELoss(), optimizer=ps.optim.SGD(0.1), **options).model
    plain(own, ids, labels, nn.MSELoss(), torch.optim.SGD(own.parameters(), 0.1), 2, 16)
    keys, rows = trained[0].items()
    assert keys.tolist() == list(range(1, KNOWN - 2))
    torch.testing.assert_close(torch.from_numpy(rows), own[0].weight[keys])
    torch.testing.assert_close(trained(torch.arange(KNOWN).reshape(3, 4)), own(torch.arange(KNOWN).reshape(3, 4)))


@pytest.mark.parametrize("padding_idx", [-1, -(2**63), 2**63 - 1])
def test_any_int64_can_be_the_padding(padding_idx):
    rows = pst.Embedding(3, padding_idx=padding_idx)(torch.tensor([padding_idx, 2**63 - 2, 0]))
    assert rows.any(dim=1).tolist() == [False, True, True]


@pytest.mark.parametrize("mode", MODES)
def test_no_ids_and_no_bags_give_zeros_of_the_modules_type(mode):
    layer = pst.EmbeddingBag(3, mode).double()
    nothing = torch.empty(0, dtype=torch.int64)
    for count in (0, 2):
        for bags in (nothing.reshape(count, 0), ps.Bags(nothing, torch.empty(0), nothing, count)):
            torch.testing.assert_close(layer(bags), torch.zeros(count, 3, dtype=torch.float64))


@pytest.mark.parametrize("mode", ["sum", "mean"])
def test_first_and_second_derivatives_of_pooling_are_right(mode):
    rows = torch.randn(KNOWN, 2, dtype=torch.float64, requires_grad=True)
    weights = (WEIGHTS.double() + 0.25).requires_grad_()

    def pool(rows, weights):
        return pooled(rows, IDS, ROWS, 6, weights, mode)

    assert torch.autograd.gradcheck(pool, (rows, weights))
    assert torch.autograd.gradgradcheck(pool, (rows, weights), fast_mode=True)


def test_a_long_bag_is_summed_in_full_precision_in_a_half_precision_module():
    layer = pst.EmbeddingBag(2, "sum", init=ps.init.Uniform(1, 1)).bfloat16()
    assert layer(torch.arange(1024)[None]).tolist() == [[1024, 1024]]


def test_a_layer_that_was_pickled_without_padding_idx_has_none():
    layer = pst.Embedding(3)
    expected = layer(IDS)
    del vars(layer)["padding_idx"]
    assert torch.equal(pickle.loads(pickle.dumps(layer))(IDS), expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pst.EmbeddingBag(1000, 8), "needs no number of ids"),
        (lambda: pst.EmbeddingBag(3, padding_idx=2**63), "padding_idx must be an int64"),
        (lambda: pst.Embedding(3, padding_idx=0.0), "padding_idx must be an int64"),
        (lambda: pst.Embedding(3)(ps.Bags(IDS, WEIGHTS, ROWS, 6)), "pool with an EmbeddingBag"),
        (lambda: pst.EmbeddingBag(3)(ps.Bags(IDS, WEIGHTS, ROWS, 4)), "below their count of 4"),
        (lambda: pst.EmbeddingBag(3)(ps.Bags(IDS, WEIGHTS, ROWS.flip(0), 6)), "must ascend"),
        (lambda: pst.EmbeddingBag(3)(IDS), "without offsets"),
        (lambda: pst.EmbeddingBag(3)(IDS[None], OFFSETS), "with offsets"),
        (lambda: pst.EmbeddingBag(3)(IDS[None].float()), "integer ids"),
        (lambda: pst.EmbeddingBag(3)(IDS, torch.tensor([1, 2])), "start at 0"),
        (lambda: pst.EmbeddingBag(3)(IDS, torch.tensor([0, 10])), "number of ids"),
        (lambda: pst.EmbeddingBag(3)(IDS, OFFSETS, WEIGHTS[1:]), "per_sample_weights has the shape"),
        (lambda: pst.EmbeddingBag(3, "max")(IDS, OFFSETS, WEIGHTS), "takes no per_sample_weights"),
        (lambda: pst.EmbeddingBag(3)(IDS[None], mask=WEIGHTS[None]), "mask must hold booleans"),
        (lambda: pst.EmbeddingBag(3)(IDS[None], mask=IDS > 0), "mask has the shape"),
    ],
)
def test_bad_arguments_are_refused_by_name(call, message):
    with pytest.raises(ps.ArgumentError, match=message):
        call()
