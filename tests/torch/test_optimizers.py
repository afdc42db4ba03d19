"""`torch.optim` optimizers, schedulers and clipping, beside plain PyTorch on the workers' batches joined."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import sparkps as ps
import sparkps.torch as pst
from tests.torch.joined_batches import IDS, X, Y

EPOCHS = 4
BATCH = 12  # The last batch has two rows, so one of three workers has none.


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh(), nn.Linear(8, 1), nn.Flatten(0))


def on_ids(embedding):
    return nn.Sequential(embedding, nn.Flatten(), nn.Linear(6, 1), nn.Flatten(0))


def ours(module, x, workers, **options):
    layout = {"num_workers": workers, "batch_size": BATCH // workers, "scheme": "round_robin", "shuffle": False}
    return pst.train((x, Y), module, nn.MSELoss(), **layout | {"epochs": EPOCHS} | options)


def plain(module, x, optimizer, scheduler=None, each_batch=False, max_grad_norm=None, watched=None):
    """Return a copy of the module after an ordinary training loop."""
    module = copy.deepcopy(module)
    optimizer = optimizer(module)
    scheduler = scheduler and scheduler(optimizer)
    for _ in range(EPOCHS):
        total = 0.0
        for features, labels in zip(torch.tensor(x).split(BATCH), torch.tensor(Y).split(BATCH), strict=True):
            module.zero_grad()
            loss = nn.functional.mse_loss(module(features), labels)
            loss.backward()
            total += loss.item() * len(labels)
            if max_grad_norm:
                nn.utils.clip_grad_norm_(module.parameters(), max_grad_norm)
            optimizer.step()
            if each_batch:
                scheduler.step()
        if watched:
            scheduler.step(watched(module, total / len(x)))
        elif scheduler and not each_batch:
            scheduler.step()
    return module


def assert_same(trained, expected):
    torch.testing.assert_close(trained.state_dict(), expected.state_dict(), rtol=1e-4, atol=2e-5)


def in_groups(module):
    groups = [{"params": module[0].parameters(), "lr": 0.003, "weight_decay": 0}, {"params": module[3].parameters()}]
    return optim.AdamW(groups, lr=0.02, weight_decay=0.3, amsgrad=True)


def sgd(module):
    return optim.SGD(module.parameters(), 0.05, momentum=0.9)


@pytest.mark.parametrize(("workers", "placement"), [(1, "auto"), (2, "workers"), (3, "driver")])
@pytest.mark.parametrize(
    "optimizer",
    [
        in_groups,
        lambda module: optim.SGD(module.parameters(), 0.05, momentum=0.9, nesterov=True, weight_decay=0.01),
        lambda module: optim.Adagrad(module.parameters(), 0.1, lr_decay=0.1),
        lambda module: optim.Adam(module.parameters(), 0.01, fused=True),
        lambda module: optim.Adafactor(module.parameters(), 0.02),
    ],
)
def test_any_optimizer_gives_the_parameters_of_plain_pytorch(optimizer, workers, placement):
    module = network()
    result = ours(module, X, workers, optimizer=optimizer, placement=placement)
    assert_same(result.model, plain(module, X, optimizer))


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("scheduler", "options"),
    [
        (lambda optimizer: lr_scheduler.StepLR(optimizer, 1, 0.5), {}),
        (lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: step / 9), {"scheduler_step": "batch"}),
        (lambda optimizer, total_steps: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps), {}),
    ],
)
def test_a_scheduler_steps_when_it_would_in_a_script(scheduler, options, workers):
    module = network()
    result = ours(module, X, workers, optimizer=sgd, scheduler=scheduler, **options)
    takes_steps = scheduler.__code__.co_argcount == 2
    steps = [EPOCHS * math.ceil(len(X) / BATCH)] if takes_steps else []
    expected = plain(module, X, sgd, lambda optimizer: scheduler(optimizer, *steps), takes_steps or bool(options))
    assert_same(result.model, expected)


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.parametrize("watch", ["training loss", "validation loss", "closeness"])
def test_reduce_on_plateau_watches_the_monitored_score(watch, workers):
    def error(module):
        return nn.functional.mse_loss(module(torch.tensor(X)), -torch.tensor(Y)).item()

    def scheduler(optimizer):
        mode = "max" if watch == "closeness" else "min"
        return lr_scheduler.ReduceLROnPlateau(optimizer, mode, patience=0, threshold=0.8 * (watch == "training loss"))

    options, watched = {
        "training loss": ({}, lambda module, loss: loss),
        "validation loss": ({"validation": (X, -Y)}, lambda module, loss: error(module)),
        "closeness": (
            {"validation": (X, Y), "evaluate": lambda module, x, y: {"near": 1 / error(module)}, "monitor": "near"},
            lambda module, loss: 1 / error(module),
        ),
    }[watch]

    def slow(module):
        return optim.SGD(module.parameters(), 0.02)

    module = network()
    expected = plain(module, X, slow, scheduler, watched=watched)
    assert not torch.allclose(expected[3].weight, plain(module, X, slow)[3].weight, atol=1e-3)
    assert_same(ours(module, X, workers, optimizer=slow, scheduler=scheduler, **options).model, expected)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("optimizer", [sgd, ps.optim.SGD(0.05, momentum=0.9)])
def test_clipping_is_by_the_norm_of_the_joined_gradient(optimizer, workers):
    module = network()
    result = ours(module, X, workers, optimizer=optimizer, max_grad_norm=3.0)
    assert_same(result.model, plain(module, X, sgd, max_grad_norm=3.0))
    assert not torch.allclose(result.model[3].weight, plain(module, X, sgd)[3].weight, atol=1e-2)


@pytest.mark.parametrize(
    ("workers", "where"), [(1, {}), (3, {"num_shards": 2}), (6, {"placement": "workers"})], ids=["1", "3", "6"]
)
@pytest.mark.parametrize("optimizer", [lambda module: optim.SGD(module.parameters(), 0.1), ps.optim.SGD(0.1)])
def test_sharded_rows_count_in_the_norm_and_follow_the_optimizer(optimizer, workers, where):
    module = on_ids(pst.Embedding(3, init=ps.init.Normal(std=1)))
    dense = on_ids(nn.Embedding.from_pretrained(module[0](torch.arange(12)), freeze=False))
    dense[2] = module[2]
    trained = ours(module, IDS, workers, optimizer=optimizer, max_grad_norm=0.5, **where).model
    expected = plain(dense, IDS, lambda module: optim.SGD(module.parameters(), 0.1), max_grad_norm=0.5)
    torch.testing.assert_close(trained[0](torch.arange(12)), expected[0].weight)
    assert_same(trained[2], expected[2])


@pytest.mark.parametrize(
    "scheduler",
    [
        lambda optimizer: lr_scheduler.CyclicLR(optimizer, 1e-6, 0.1),
        lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, 99),
        lambda optimizer: lr_scheduler.LinearLR(optimizer, 1e-6),
    ],
)
def test_sharded_rows_take_the_highest_rate_of_a_schedule(scheduler):
    options = {"optimizer": lambda module: optim.Adam(module.parameters(), 0.1), "scheduler": scheduler, "epochs": 1}
    with ps.ParameterStore() as store:
        trained = ours(on_ids(pst.Embedding(3)), IDS, 1, store=store, **options).model
        assert trained[0].table.spec.optimizer.lr == 0.1


def test_a_layers_own_optimizer_wins_over_torchs():
    module = on_ids(pst.Embedding(3, optimizer=ps.optim.SGD(1e-30)))
    trained = ours(module, IDS, 2, optimizer=lambda module: optim.RMSprop(module.parameters())).model
    torch.testing.assert_close(trained[0](torch.arange(12)), module[0](torch.arange(12)))
    assert not torch.equal(trained[2].weight, module[2].weight)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize(
    ("layer", "optimizer"),
    [
        ({"sparse": True}, lambda module: optim.SparseAdam(module[0].parameters(), 0.05)),
        ({"max_norm": 1.0}, lambda module: optim.AdamW(module.parameters(), 0.05)),
    ],
)
def test_sparse_gradients_and_writes_in_forward_work_as_in_pytorch(layer, optimizer, workers):
    module = on_ids(nn.Embedding(20, 3, **layer))
    assert_same(ours(module, IDS, workers, optimizer=optimizer).model, plain(module, IDS, optimizer))


def test_a_parameter_without_a_gradient_is_not_decayed():
    module = network()
    module.register_parameter("spare", nn.Parameter(torch.ones(2)))
    trained = ours(module, X, 2, optimizer=lambda module: optim.AdamW(module.parameters(), weight_decay=9)).model
    assert trained.spare.tolist() == [1, 1]


def test_a_function_that_names_the_original_module_trains_the_copy():
    module = network()
    expected = plain(module, X, sgd)
    assert_same(ours(module, X, 2, optimizer=lambda _: sgd(module)).model, expected)


@pytest.mark.parametrize("options", [{"consistency": ps.ASP()}, {"model_averaging": True}, {"frequency": 2}])
def test_without_joined_batches_each_batch_is_clipped(options):
    layer = nn.Sequential(nn.Linear(4, 1, bias=False), nn.Flatten(0))
    trained = ours(layer, X, 2, optimizer=ps.optim.SGD(1), max_grad_norm=1e-3, epochs=1, **options).model
    assert 1e-3 < (trained[0].weight - layer[0].weight).norm() <= 5e-3


def test_a_cycle_that_would_end_too_soon_is_refused_before_the_first_step():
    with pytest.raises(ps.ArgumentError, match="OneCycleLR ends after 19 steps, but training takes 20"):
        ours(network(), X, 2, optimizer=sgd, scheduler=lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, 19))


FOREIGN = nn.Parameter(torch.ones(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"optimizer": optim.AdamW}, "give a function of the module"),
        ({"optimizer": lambda module: None}, "must return one of torch.optim"),
        ({"optimizer": lambda module: optim.LBFGS(module.parameters())}, "LBFGS runs the module again"),
        ({"optimizer": lambda module: optim.SparseAdam(module.parameters())}, "a trial step of SparseAdam"),
        ({"optimizer": lambda module: optim.SGD([FOREIGN])}, "a parameter that isn't the module's"),
        ({"consistency": ps.ASP()}, r"can't be used with consistency=ASP"),
        ({"frequency": 4}, "can't be used with frequency=4"),
        ({"model_averaging": True}, "can't be used with model_averaging"),
        ({"codec": ps.codec.Quantize(bits=8)}, "can't be used with a codec"),
        ({"scheduler": lr_scheduler.ConstantLR}, "give a function of the optimizer"),
        ({"scheduler": lambda optimizer: 0.1}, "must return a scheduler"),
        ({"scheduler": lambda optimizer: None, "optimizer": None}, "scheduler needs a torch.optim optimizer"),
        ({"scheduler": lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, "max")}, 'has mode="max"'),
        ({"model": nn.Linear(4, 1, device="meta")}, "'weight' is on the meta device"),
        ({"model": nn.Linear(4, 1, dtype=torch.cfloat)}, "'weight' is complex"),
        ({"max_grad_norm": 0}, "max_grad_norm"),
        ({"validation": (X, Y), "monitor": "auc"}, "monitor='auc' needs evaluate"),
        (
            {"model": on_ids(pst.Embedding(3)), "optimizer": lambda module: sgd(module[2])},
            "leaves out the sharded embedding '0'",
        ),
        (
            {"model": on_ids(pst.Embedding(3)), "optimizer": lambda module: optim.RMSprop(module.parameters())},
            "nothing like this RMSprop",
        ),
    ],
)
def test_what_cannot_work_is_refused_before_the_rows_are_read(options, message):
    unreadable = (np.full((2, 4), "x"), None)
    with pytest.raises(ps.ArgumentError, match=message):
        pst.train(**{"df": unreadable, "model": network(), "loss": nn.MSELoss(), "optimizer": sgd, **options})
