"""Training that goes on from a result, a recovery or a checkpoint gives the model of one that never paused."""

import copy

import numpy as np
import pytest
import torch
from torch import nn, optim
from torch.optim import lr_scheduler

import sparkps as ps
import sparkps.torch as pst
from tests.support.disturbances import count_exchanges, everywhere
from tests.support.eager_checkpoints import Ended, checkpoint_eagerly
from tests.torch.joined_batches import IDS, X, Y

DATA = ({"ids": IDS, "x": X}, Y)
WORSENING = ({"ids": IDS, "x": X}, -Y)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.ids = pst.Embedding(2, optimizer=ps.optim.Adam(ps.optim.StepDecay(0.05, every=4)), admit_after=2)
        self.head = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.2), nn.Tanh(), nn.Linear(8, 1))
        self.normalize = nn.BatchNorm1d(4)

    def forward(self, ids, x):
        return self.head(torch.cat([self.ids(ids).flatten(1), self.normalize(x)], dim=1))[:, 0]


def adamw(module):
    return optim.AdamW(module.parameters(), 0.02)


def train(module, epochs, **options):
    return pst.train(DATA, module, nn.MSELoss(), epochs=epochs, **{"batch_size": 7, "num_workers": 2} | options)


def assert_same(result, expected):
    torch.testing.assert_close(result.model.state_dict(), expected.model.state_dict(), rtol=1e-5, atol=1e-6)
    assert result.history.keys() == expected.history.keys()
    for name, curve in expected.history.items():
        assert result.history[name] == pytest.approx(curve, rel=1e-5)
    assert result.best_epoch == expected.best_epoch


PLATEAU = {
    "scheduler": lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, patience=1),
    "validation": WORSENING,
}
SETTINGS = {
    "epochs": {"optimizer": adamw, "scheduler": lambda optimizer: lr_scheduler.CosineAnnealingLR(optimizer, 5)},
    "batches": {"optimizer": adamw, "scheduler": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.05, 25)},
    "plateau": {"optimizer": adamw, **PLATEAU, "early_stopping": 9, "max_grad_norm": 1.0},
    "store's": {"optimizer": ps.optim.Adam(ps.optim.CosineDecay(0.05, 20)), "num_shards": 2},
    "early": {"optimizer": ps.optim.Adam(0.05), "validation": WORSENING, "early_stopping": 3},
    "a row alone": {"optimizer": adamw, "batch_size": 8},  # Its normalization uses the worker's running statistics.
    "window": {"optimizer": ps.optim.SGD(ps.optim.StepDecay(0.02, 3), momentum=0.5), "frequency": 2},
    "averaging": {"optimizer": ps.optim.Adam(0.02), "model_averaging": True, "frequency": 2},
}


@pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)
def test_two_epochs_and_then_three_equal_five(options):
    module = Model()
    first = train(module, 2, **options)
    before = {name: list(curve) for name, curve in first.history.items()}
    whole = train(module, 5, **options)
    assert_same(train(first.model, 3, resume=first, **options), whole)
    assert_same(train(Model(), 3, resume=first, **options), whole)  # The result has all values, and is unchanged.
    assert first.history == before


@pytest.mark.parametrize("setting", ["epochs", "plateau"])
def test_rows_in_a_store_go_on_there(setting):
    module = Model()
    with ps.ParameterStore(num_shards=2) as store:
        first = train(module, 2, store=store, **SETTINGS[setting])
        assert all(set(table) == {"table"} for table in first.state["tables"].values())
        assert len(store.table_names()) == (1 if first.best_epoch in (None, 2) else 2)
        assert_same(
            train(module, 3, store=store, resume=first, **SETTINGS[setting]), train(module, 5, **SETTINGS[setting])
        )
        with pytest.raises(ps.ArgumentError, match="resume needs store="):
            train(module, 3, resume=first, **SETTINGS[setting])


@pytest.mark.parametrize("optimizer", [lambda lr: ps.optim.SGD(lr), lambda lr: lambda m: optim.SGD(m.parameters(), lr)])
def test_after_an_early_stop_training_goes_on_from_the_best_model_with_the_new_rate(optimizer):
    first = pst.train(
        (X, Y), nn.Linear(4, 1), nn.MSELoss(), optimizer=optimizer(0.1), validation=(X, -Y), early_stopping=2, epochs=9
    )
    assert (first.best_epoch, len(first.history["loss"])) == (1, 3)
    second = pst.train((X, Y), first.model, nn.MSELoss(), optimizer=optimizer(1e-20), resume=first)
    torch.testing.assert_close(second.model.state_dict(), first.model.state_dict())
    assert len(second.history["loss"]) == 4
    assert np.isnan(second.history["validation loss"][3])


def test_a_best_score_on_other_validation_rows_is_forgotten():
    first = train(Model(), 2, optimizer=adamw, validation=DATA, early_stopping=3)
    assert train(Model(), 1, optimizer=adamw, validation=WORSENING, early_stopping=3, resume=first).best_epoch == 3


def test_a_result_that_does_not_fit_is_refused():
    first = train(Model(), 1, optimizer=adamw)
    with pytest.raises(ps.ArgumentError, match="AdamW, so it can't go on with ps"):
        train(Model(), 1, resume=first)
    frozen = Model()
    frozen.head[0].requires_grad_(False)
    with pytest.raises(ps.ArgumentError, match=r"\['head.0.weight', 'head.0.bias'\] differ or are missing"):
        train(frozen, 1, optimizer=adamw, resume=first)
    with pytest.raises(ps.ArgumentError, match="resume takes what an earlier call returned, not a Model"):
        train(Model(), 1, resume=first.model)


def test_a_callback_sees_each_epochs_module():
    def score(epoch):
        features = {"ids": torch.tensor(IDS), "x": torch.tensor(X)}
        losses.append(nn.functional.mse_loss(epoch.model(**features), torch.tensor(Y)).item())

    losses = []
    result = train(Model(), 2, optimizer=adamw, validation=DATA, callbacks=[score])
    assert losses == pytest.approx(result.history["validation loss"])


def test_a_module_that_a_callback_keeps_has_its_epochs_rows_or_says_that_they_are_gone():
    module = Model()
    first = train(module, 1).model
    kept = []
    train(module, 2, callbacks=[lambda epoch: kept.append(copy.deepcopy(epoch.model))])
    torch.testing.assert_close(kept[0].state_dict(), first.state_dict())
    with ps.ParameterStore() as store:
        kept = []
        keep = [lambda epoch: kept.extend([epoch.model.state_dict(), copy.deepcopy(epoch.model)])]
        train(module, 2, callbacks=keep, store=store)
        torch.testing.assert_close(kept[0], first.state_dict())
        with pytest.raises(ps.ArgumentError, match="have changed since this epoch"):
            kept[1].ids(torch.tensor([1]))


def outcome(result):
    values = [*result.model.parameters(), *result.model.buffers()]
    return [each.detach().numpy() for each in values], result.model.ids.items(), result.history


@pytest.mark.parametrize("setting", ["batches", "plateau"])
def test_lost_workers_change_no_bit_and_repeat_no_callback(setting, monkeypatch):
    module = Model()
    first = train(module, 1, **SETTINGS[setting])
    exchanges = count_exchanges(monkeypatch)

    def work():
        seen = []
        result = train(module, 3, resume=first, callbacks=[seen.append] * (setting == "plateau"), **SETTINGS[setting])
        recoveries.append(result.summary.recoveries)
        return outcome(result), [epoch.number for epoch in seen]

    recoveries = []
    calm, *disturbed = everywhere(exchanges, work, 3)
    np.testing.assert_equal(disturbed, [calm] * len(disturbed))
    assert sum(map(bool, recoveries)) > len(recoveries) / 2


def test_a_new_application_takes_the_optimizer_from_the_checkpoint(monkeypatch, tmp_path):
    end_at = checkpoint_eagerly(monkeypatch)
    module = Model()
    options = {**SETTINGS["plateau"], "callbacks": [lambda epoch: None], "checkpoint_dir": tmp_path}
    calm = train(module, 4, **options)
    end_at(9)
    with pytest.raises(Ended):
        train(module, 4, **options)
    resumed = train(module, 4, **options)
    assert resumed.summary.resumedAt == 9
    np.testing.assert_equal(outcome(resumed), outcome(calm))
