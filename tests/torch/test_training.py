"""`sparkps.torch.train`, beside plain PyTorch."""

import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from pyspark import TaskContext
from torch import nn

import sparkps as ps
import sparkps.torch as pst
from sparkps.torch.tensors import assigned_device
from tests.torch.small_networks import DRAW, X, Y, network, plain, scorer


@pytest.mark.parametrize(("workers", "middle"), [(3, nn.LayerNorm(8)), (1, nn.BatchNorm1d(8))])
def test_training_equals_plain_pytorch_on_the_joined_batches(workers, middle):
    module = network(middle)
    module[0].bias.requires_grad_(False)
    before = copy.deepcopy(module.state_dict())
    options = {"num_workers": workers, "batch_size": 24 // workers, "scheme": "round_robin", "shuffle": False}
    result = pst.train(
        (X, Y), module, nn.CrossEntropyLoss(), optimizer=ps.optim.SGD(0.1, momentum=0.9), epochs=3, **options
    )
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    plain(module, X, Y.astype(int), nn.CrossEntropyLoss(), torch.optim.SGD(module.parameters(), 0.1, 0.9), 3, 24)
    torch.testing.assert_close(result.model.state_dict(), module.state_dict())
    assert not result.model.training
    assert result.history["loss"][2] < result.history["loss"][0]


@pytest.mark.parametrize("options", [{}, {"consistency": ps.ASP()}, {"model_averaging": True, "frequency": 2}])
def test_buffers_are_the_workers_mean_and_constant_ones_stay_exact(options):
    module = nn.Sequential(nn.BatchNorm1d(4, momentum=None), nn.Linear(4, 3))
    module.register_buffer("mask", torch.tensor([-torch.inf, torch.nan, 0.1]))
    x = X + 10 * (np.arange(96) >= 48)[:, None]
    options = {"num_workers": 2, "batch_size": 16, "epochs": 2, "validation": (x, Y), "shuffle": False, **options}
    result = pst.train((x, Y), module, nn.functional.cross_entropy, **options)
    np.testing.assert_allclose(result.model[0].running_mean, x.mean(axis=0), rtol=1e-5)
    assert result.model[0].num_batches_tracked == 6
    torch.testing.assert_close(result.model.mask, module.mask, rtol=0, atol=0, equal_nan=True)
    loss = nn.functional.cross_entropy(result.model(torch.tensor(x).float()), torch.tensor(Y).long())
    assert result.history["validation loss"][-1] == pytest.approx(loss.item())


def test_batch_norm_survives_a_last_batch_of_one_row():
    x = np.random.default_rng(0).standard_normal((9, 2), np.float32)
    module = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    trained = pst.train((x, x[:, :1]), module, nn.MSELoss(), batch_size=4, epochs=2, num_workers=1).model
    assert trained[0].num_batches_tracked == 4


def test_dropout_repeats_with_the_seed_and_validation_changes_nothing():
    module = network(nn.BatchNorm1d(8), nn.Dropout())
    stream = torch.get_rng_state()

    def state(**options):
        result = pst.train((X, Y), module, nn.CrossEntropyLoss(), num_workers=2, epochs=3, shuffle=False, **options)
        return result.model.state_dict()

    first = state()
    torch.testing.assert_close(state(validation=(X, Y)), first, rtol=0, atol=0)
    assert not torch.equal(state(seed=1)["0.weight"], first["0.weight"])
    assert torch.equal(torch.get_rng_state(), stream)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_labels_and_features_get_the_type_and_shape_that_is_due(dtype):
    x = DRAW.integers(-3, 4, (256, 2))
    options = {"optimizer": ps.optim.SGD(0.05), "epochs": 3, "batch_size": 8}
    trained = pst.train((x, x @ [2, -1]), nn.Linear(2, 1).to(dtype), nn.MSELoss(), **options).model
    torch.testing.assert_close(trained.weight, torch.tensor([[2, -1]], dtype=dtype), rtol=0, atol=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": torch.optim.SGD(network().parameters())}, "give a function of the module"),
        ({"loss": nn.CrossEntropyLoss}, r"such as nn.CrossEntropyLoss\(\)"),
        ({"loss": lambda outputs, _: outputs.T}, "loss must return a tensor with one number"),
        ({"loss": nn.MSELoss()}, r"gives the shape \(64, 3\) for labels of \(64,\)"),
        ({"epoch": 2, "sparse": True}, r"unknown options \['epoch', 'sparse'\]"),
        ({"model": nn.LazyLinear(3)}, "call it on one batch first"),
        ({"model": nn.Tanh()}, "no parameter"),
        ({"model": scorer(pst.Embedding(3))}, "Embedding takes integer ids"),
        ({"df": (X, Y + 1)}, "a label is 3.0, but the module's classes are the whole numbers 0 to 2"),
        ({"df": (X, Y / 2)}, "a label is 0.5"),
        ({"loss": lambda outputs, _: outputs.sum() * torch.nan}, "'0.weight' on worker 0 in step 0 has NaN"),
    ],
)
def test_a_mistake_gives_an_error_that_names_it(options, message):
    with pytest.raises(ps.SparkPSError, match=message):
        pst.train(**{"df": (X, Y), "model": network(), "loss": nn.CrossEntropyLoss(), **options})


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_scripted_layer_is_refused_since_its_copy_would_get_no_gradient():
    with pytest.raises(ps.ArgumentError, match="TorchScript"):
        pst.train((X, Y), network(torch.jit.script(nn.Linear(8, 8))), nn.CrossEntropyLoss())


def test_the_device_is_the_gpu_that_spark_assigns(monkeypatch):
    assert assigned_device() == torch.device("cpu")
    task = SimpleNamespace(resources=lambda: {"gpu": SimpleNamespace(addresses=["3"])})
    monkeypatch.setattr(TaskContext, "get", lambda: task)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert assigned_device() == torch.device("cuda:3")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(ps.ArgumentError, match="Spark gave this task GPU 3"):
        assigned_device()
