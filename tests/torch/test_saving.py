"""`sparkps.torch.save` and `load`."""

import itertools
import json
import math

import numpy as np
import pytest
import torch
from torch import nn

import sparkps as ps
import sparkps.torch as pst
from sparkps.client.table import KeyedTable
from sparkps.io.directory import Directory
from sparkps.store import snapshots
from tests.support.paths import ROOT
from tests.torch.joined_batches import IDS, Y, ours

SAVED = ROOT / "tests/saved/module-1"
SEEN_AND_UNSEEN = torch.tensor([*IDS.tolist(), [-(2**63), 2**60]])


class Network(nn.Module):
    def __init__(self, dim=2, optimizer=None):
        super().__init__()
        self.first = self.shared = pst.Embedding(dim, optimizer=optimizer or ps.optim.Adam(0.1))
        self.both = pst.EmbeddingBag(dim, padding_idx=3, init=ps.init.Uniform(-1, 1))
        self.head = nn.Sequential(nn.BatchNorm1d(dim), nn.Dropout(0.1), nn.Linear(dim, 1))

    def forward(self, ids):
        return self.head(self.first(ids[:, 0]) + self.shared(ids[:, 1]) + self.both(ids))[:, 0]


def trained(module=None, **options):
    return ours(module or Network(), IDS, Y, nn.MSELoss(), **options).model


def assert_same(loaded, model):
    assert torch.equal(loaded(SEEN_AND_UNSEEN), model(SEEN_AND_UNSEEN))
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def cells_of(store, table):
    """Return a table's rows with their optimizer's state, by key, and its number of updates."""
    name = table.name
    parts = store.map_shards(lambda _, own: [own[name].keys, own[name].cells[: own[name].size]])
    return {int(key): row.tolist() for part in parts for key, row in zip(*part, strict=True)}, table.stats()["updates"]


@pytest.mark.parametrize("optimizer", [ps.optim.Adam(0.1), ps.optim.DCASGD(lambda t: 0.1 / t, momentum=0.5)])
def test_a_module_comes_back_on_any_number_of_shards_or_none(tmp_path, optimizer):
    with ps.ParameterStore(num_shards=2) as store:
        store.array("other", 3)
        model = trained(Network(optimizer=optimizer), store=store)
        pst.save(model, tmp_path)
        assert_same(pst.load(tmp_path, Network()), model)
        for shards in (1, 3):
            with ps.ParameterStore(num_shards=shards) as another:
                loaded = pst.load(tmp_path, Network(), another)
                assert_same(loaded, model)
                assert cells_of(another, loaded.first.table) == cells_of(store, model.first.table)
                assert sorted(another.table_names()) == [loaded.both.table.name, loaded.first.table.name]
                pst.save(loaded, tmp_path)
                assert_same(trained(pst.load(tmp_path, Network(optimizer=optimizer), another)), trained(model))


def test_rows_of_an_optimizer_that_was_not_saved_take_no_push(tmp_path):
    with ps.ParameterStore() as store:
        pst.save(trained(Network(optimizer=ps.optim.Adam(lambda t: 0.1)), store=store), tmp_path)
        with pytest.raises(ps.ArgumentError, match="your own optimizer or schedule"):
            pst.load(tmp_path, Network(), store).first.table.push([1, 1], 0)


def test_layers_may_hold_their_rows_or_be_in_different_stores(tmp_path):
    model = trained()
    with ps.ParameterStore(num_shards=3) as one, ps.ParameterStore(num_shards=2) as two:
        for change in (None, ("first", one), ("both", two)):
            if change:
                name, store = change
                getattr(model, name).row_source = getattr(pst.load(tmp_path, Network(), store), name).table
            pst.save(model, tmp_path)
            assert_same(pst.load(tmp_path, Network()), model)
            assert_same(pst.load(tmp_path, Network(), two), model)


def test_loading_changes_neither_the_module_nor_the_stores_tables(tmp_path):
    with ps.ParameterStore() as store:
        first = trained(store=store)
        pst.save(first, tmp_path)
        store.save(tmp_path)
        second = trained(first, store=store)
        expected = second(SEEN_AND_UNSEEN)
        loaded = pst.load(tmp_path, second, store)
        assert_same(loaded, first)
        assert torch.equal(second(SEEN_AND_UNSEEN), expected)
        assert len(store.table_names()) == 6
        pst.save(second, tmp_path)
    assert sorted(path.name.split("-")[0] for path in tmp_path.iterdir()) == ["checkpoint", "module"]


class Odd(nn.Module):
    def __init__(self, extra=None):
        super().__init__()
        self.extra = extra
        self.lazy = nn.LazyLinear(2)
        self.normed = nn.utils.spectral_norm(nn.Linear(2, 2))
        self.register_buffer("narrow", torch.randn(3, 2).bfloat16().T)
        self.register_buffer("flags", torch.rand(5) < 0.5)
        self.register_buffer("nothing", torch.empty(0, 3, dtype=torch.complex64))
        self.register_buffer("graph", torch.randn(3, 3).relu().to_sparse())

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


def test_tensors_of_any_type_and_plain_values_come_back(tmp_path):
    plain = {None: [("é", 2**70, -math.inf, True)], "dict": {"tuple": 0.1}, (1, 2): np.float32(0.5)}
    model = Odd(np.arange(12, dtype=np.uint16).reshape(3, 4)[:, ::2])
    with pytest.raises(ps.ArgumentError, match=r"lazy\.weight.*no values yet"):
        pst.save(model, tmp_path)
    model.lazy(torch.ones(1, 3))
    model._sparkps_anything = plain
    pst.save(model, tmp_path)
    fresh = Odd()
    fresh._sparkps_stale = 1
    loaded = pst.load(tmp_path, fresh)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert loaded._sparkps_anything == plain
    assert not hasattr(loaded, "_sparkps_stale")
    model.extra = {"code": print}
    with pytest.raises(ps.ArgumentError, match=r"\['_extra_state'\]\['code'\] is a builtin_function"):
        pst.save(model, tmp_path)


def test_another_module_is_refused_by_what_differs(tmp_path):
    pst.save(Network(), tmp_path)
    unshared, longer, wider = Network(), Network(), Network()
    unshared.shared = pst.Embedding(2)
    longer.head.append(nn.Linear(1, 1))
    wider.head[2] = nn.Linear(2, 5)
    cases = [(Network(3), "'first': 3.*'first': 2"), (unshared, "'shared'"), (longer, "head.3.weight")]
    with ps.ParameterStore() as store:
        for module, named in [*cases, (wider, "size mismatch for head.2.weight")]:
            with pytest.raises(ps.ArgumentError, match=f"(?s)doesn't match.*{named}"):
                pst.load(tmp_path, module, store)
        assert not store.table_names()
    (tmp_path / "file").touch()
    for name in ("absent", "file"):
        with pytest.raises(ps.ArgumentError, match="holds nothing"):
            pst.load(tmp_path / name, Network())


@pytest.mark.parametrize("name", ["manifest.json", "tensors.arrow", "1-rows-0-0.arrow"])
def test_a_damaged_file_is_named_and_leaves_no_table(tmp_path, name):
    pst.save(trained(), tmp_path)
    (file,) = tmp_path.glob(f"*/{name}")
    file.write_bytes(file.read_bytes()[:-1])
    with ps.ParameterStore(num_shards=2) as store:
        for where in (store, None):
            with pytest.raises(ps.DataError, match=name):
                pst.load(tmp_path, Network(), where)
        assert not store.table_names()


def test_a_later_version_is_refused(tmp_path):
    pst.save(Network(), tmp_path)
    (file,) = tmp_path.glob("*/manifest.json")
    head, body = file.read_text().split("\n")
    file.write_text(json.dumps(json.loads(head) | {"version": 2}) + "\n" + body)
    with pytest.raises(ps.ArgumentError, match="newer sparkps"):
        pst.load(tmp_path, Network())


def test_at_every_moment_of_an_overwrite_the_folder_has_a_whole_module(tmp_path, monkeypatch):
    with ps.ParameterStore() as store:
        old = trained(store=store)
        new = trained(old, store=store)
        outputs = {"old": old(SEEN_AND_UNSEEN), "new": new(SEEN_AND_UNSEEN)}
        pst.save(old, tmp_path)
        found = []

        def looking(change):
            def changed(*arguments):
                result = change(*arguments)
                output = pst.load(tmp_path, Network())(SEEN_AND_UNSEEN)
                found.append(next(name for name in outputs if torch.equal(output, outputs[name])))
                return result

            return changed

        with monkeypatch.context() as patch:
            for name in ("write", "delete", "remove"):
                patch.setattr(Directory, name, looking(getattr(Directory, name)))
            pst.save(new, tmp_path)
        assert found == ["old"] * 6 + ["new"] * 3

        monkeypatch.setattr(snapshots, "write", lambda *_: (_ for _ in ()).throw(ps.StorageError("the disk is full")))
        with pytest.raises(ps.StorageError, match="full"):
            pst.save(old, tmp_path)
        assert_same(pst.load(tmp_path, Network()), new)
        assert len(list(tmp_path.iterdir())) == 1


def test_rows_that_are_gone_are_not_saved_as_none(tmp_path):
    with ps.ParameterStore() as store:
        model = trained(store=store)
        pst.save(model, tmp_path)
        store.drop(model.both.table.name)
        store.keyed(model.both.table.name, 2)
        with pytest.raises(ps.ArgumentError, match="was dropped"):
            pst.save(model, tmp_path)
    with pytest.raises(ps.ClosedError, match="layer 'first' were in a store that is closed"):
        pst.save(model, tmp_path)
    with pytest.raises(ps.ClosedError):
        pst.load(tmp_path, Network(), store)
    assert len(pst.load(tmp_path, Network()).both.items()[0]) == 11


def adamw(model):
    return torch.optim.AdamW(model.parameters(), 0.05)


class Bounded(ps.optim.Optimizer):
    state = ("momentum",)

    def update(self, weights, state, gradient, lr, t):
        state["momentum"] += gradient
        weights -= lr * np.tanh(state["momentum"])


LOOPS = {
    "own rule": {"optimizer": Bounded(0.05)},
    "own schedule": {"optimizer": ps.optim.Adam(lambda t: 0.1 / t)},
    "torch.optim": {"optimizer": adamw, "scheduler": lambda optimizer: torch.optim.lr_scheduler.StepLR(optimizer, 3)},
    # The first epoch is the best, so the result has its rows as well as the last epoch's.
    "early stopping": {
        "optimizer": adamw,
        "validation": (IDS, Y),
        "evaluate": lambda module, *_: {"loss": float(module.head[0].num_batches_tracked)},
        "early_stopping": 9,
    },
}


def go_on(epochs, loop, **options):
    torch.manual_seed(1 if epochs == 3 else 0)  # A module that resumes may start from any values.
    layout = {"batch_size": 13, "num_workers": 2, "epochs": epochs}
    return pst.train((IDS, Y), Network(), nn.MSELoss(), **layout, **loop, **options)


@pytest.mark.parametrize("loop", LOOPS)
def test_two_epochs_a_save_and_three_more_equal_five(tmp_path, loop):
    options = LOOPS[loop]
    whole = go_on(5, options)
    pst.save(go_on(2, options), tmp_path / "held")
    with ps.ParameterStore(num_shards=2) as store:
        first = go_on(2, options, store=store)
        pst.save(first, tmp_path / "stored")
        assert_same(pst.load(tmp_path / "stored", Network()), first.model)
    with ps.ParameterStore(num_shards=3) as store:
        for name, where in itertools.product(["held", "stored"], [None, store]):
            earlier = pst.load_result(tmp_path / name, Network(), where)
            assert (earlier.history, earlier.best_epoch) == (first.history, first.best_epoch)
            pst.save(earlier, tmp_path / "again")
            result = go_on(3, options, resume=pst.load_result(tmp_path / "again", Network(), where), store=where)
            torch.testing.assert_close(result.model.state_dict(), whole.model.state_dict())
            assert result.history == whole.history


def test_a_module_alone_is_no_result(tmp_path):
    pst.save(Network(), tmp_path)
    with pytest.raises(ps.ArgumentError, match="only a module"):
        pst.load_result(tmp_path, Network())


def test_a_module_of_version_1_still_opens():
    expected = json.loads((SAVED / "outputs.json").read_text())
    with ps.ParameterStore(num_shards=3) as store:
        for where in (None, store):
            loaded = pst.load(SAVED, Network(), where)
            assert loaded(torch.tensor(expected["ids"])).tolist() == pytest.approx(expected["outputs"], abs=1e-6)
        assert loaded.first.table.spec.optimizer == ps.optim.Adam(0.1)
        assert loaded.first.table.stats()["updates"] == 8


def test_a_result_of_version_1_still_resumes():
    earlier = pst.load_result(SAVED.parent / "result-1", Network())
    result = go_on(3, LOOPS["early stopping"], resume=earlier)
    assert result.best_epoch == 1
    assert result.history["loss"] == pytest.approx([4.68625, 3.94026, 3.48599, 3.45321, 3.16471], rel=1e-3)


class Personal(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = pst.Embedding(64, optimizer=ps.optim.AdaGrad(0.1))
        self.head = nn.Linear(64, 1)

    def forward(self, user):
        return self.head(self.users(user))[:, 0]


@pytest.mark.cluster
def test_the_rows_never_pass_through_the_driver(spark, tmp_path, monkeypatch):
    rows = spark.range(600, numPartitions=1).selectExpr("concat('u', id % 30) as user", "sin(id % 30) as label")
    options = {"features": "user", "hash_strings": True, "num_workers": 1}
    loss = nn.MSELoss()
    with ps.ParameterStore(spark, num_shards=2, processes=True) as store:
        result = pst.train(rows, Personal(), loss, store=store, **options)
        model = result.model
        model.users.table.pull(np.arange(40_000))  # 10 MB of weights
        before = pst.transform(rows, model, features="user").collect()

        def refuse(*arguments):
            fetches.append(arguments)  # in case something swallows the error
            raise AssertionError("rows were on the driver")

        fetches = []
        # Shards and tasks are other processes, so this holds only for the driver.
        monkeypatch.setattr(KeyedTable, "items", refuse)
        monkeypatch.setattr(snapshots, "write", refuse)
        monkeypatch.setattr(snapshots, "read_partition", refuse)
        traffic = sum(store.traffic())
        pst.save(result, f"file://{tmp_path}/model")
        assert 0 < sum(store.traffic()) - traffic < 100_000
    with ps.ParameterStore(spark, num_shards=1, processes=True) as store:
        earlier = pst.load_result(tmp_path / "model", Personal(), store)
        loaded = earlier.model
        assert pst.transform(rows, loaded, features="user").collect() == before
        options["checkpoint_dir"] = tmp_path / "checkpoints"

        def penalized(outputs, labels):
            return loss(outputs, labels) + 1e-3 * loaded.head.weight.square().sum()

        further = pst.train(rows, loaded, penalized, store=store, validation=rows, early_stopping=1, **options).model
        after = pst.transform(rows, further, features="user").collect()
        assert sum((r.output[0] - r.label) ** 2 for r in after) < sum((r.output[0] - r.label) ** 2 for r in before)
        assert further.users.table.stats()["rows"] == 40_030
        resumed = pst.train(rows, Personal(), loss, store=store, resume=earlier, **options).model
        assert resumed.users.table.stats()["rows"] == 40_030
        assert 0 < sum(store.traffic()) < 500_000
        with pytest.raises(ps.DataError, match="doesn't hold strings"):
            pst.transform(rows.selectExpr("1 as user"), loaded, features="user")
    assert not fetches
    with pytest.raises(ps.ClosedError):
        pst.transform(rows, loaded, features="user")
