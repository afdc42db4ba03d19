"""`sparkps.torch.freeze`, and what torch's exporters make of its result."""

import copy
import inspect
import subprocess
import sys
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import sparkps as ps
import sparkps.torch as pst
from tests.torch.joined_batches import IDS, Y, ours

KNOWN = [-(2**63), -(2**53) - 1, -5, 0, 3, 4, 2**31, 2**53, 2**53 + 2, 2**63 - 1]
UNSEEN = [-(2**63) + 1, -(2**53), -1, 1, 2**31 + 1, 2**53 + 1, 2**63 - 2, 77]
ALL_IDS = torch.tensor(KNOWN + UNSEEN)


def with_rows(layer, keys=KNOWN):
    rows = torch.randn(len(keys), layer.dim)
    layer.set_extra_state({"keys": torch.tensor(keys, dtype=torch.int64), "rows": rows, "seed": layer.init.seed})
    return layer


def some_ids(*shape):
    return ALL_IDS[torch.randint(len(ALL_IDS), shape)]


@pytest.mark.parametrize("init", [None, ps.init.Normal(1, 0.3), ps.init.Uniform(-2, 0.1, seed=2**70)])
@pytest.mark.parametrize("padding_idx", [None, 0, -1])
def test_every_id_keeps_its_row_in_a_table_of_any_size(init, padding_idx):
    ids = torch.cat([ALL_IDS, torch.randint(-(2**63), 2**63 - 1, (102,))]).reshape(4, 3, 10)
    for size in range(len(KNOWN) + 1):
        layer = with_rows(pst.Embedding(3, init=init, padding_idx=padding_idx), KNOWN[:size])
        frozen = pst.freeze(layer)
        for given in (ids, ids[0, 0, 0], ids[:0], ids.int()):
            torch.testing.assert_close(frozen(given), layer(given), rtol=2e-7, atol=0)


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
@pytest.mark.parametrize("padding_idx", [None, 0])
@pytest.mark.parametrize("keys", [KNOWN, []])
def test_bags_of_every_form_are_pooled_alike(mode, padding_idx, keys):
    layer = with_rows(pst.EmbeddingBag(3, mode, padding_idx=padding_idx), keys)
    frozen = pst.freeze(layer)
    padded, mask = some_ids(30, 3), torch.rand(30, 3) < 0.5
    flat, offsets = torch.cat([torch.tensor([0]), some_ids(29)]), torch.tensor([0, 0, 1, 9, 9, 20, 30])
    bags = ps.Bags(flat, torch.randn(30), torch.randint(12, (30,)).sort().values, 14)
    calls = [((padded,), {}), ((padded,), {"mask": mask}), ((padded[:, :0],), {}), ((flat, offsets), {}), ((bags,), {})]
    if mode != "max":
        calls += [((flat, offsets, torch.randn(30)), {}), ((padded, None, torch.randn(30, 3)), {"mask": mask})]
    for arguments, keywords in calls:
        torch.testing.assert_close(frozen(*arguments, **keywords), layer(*arguments, **keywords))


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.users = self.friends = with_rows(pst.Embedding(2, padding_idx=0, init=ps.init.Normal(0.1, 1)))
        self.means = with_rows(pst.EmbeddingBag(2, init=ps.init.Uniform(-1, 1)), KNOWN[:3])
        self.maxima = pst.EmbeddingBag(2, "max", init=ps.init.Uniform(-1, 1))  # It has no rows.
        self.head = nn.Linear(6, 1)

    def forward(self, user, padded, mask, flat, offsets, weights):
        pooled = [self.means(flat, offsets, weights), self.maxima(padded, mask=mask)]
        parts = torch.cat([self.users(user), *pooled], dim=1)
        return torch.cat([parts, self.head(parts)], dim=1)


def inputs(rows, length, ids):
    offsets = torch.randint(ids + 1, (rows,)).sort().values
    offsets[0] = 0
    mask = torch.rand(rows, length) < 0.6
    return some_ids(rows), some_ids(rows, length), mask, some_ids(ids), offsets, torch.randn(ids)


def test_the_copy_has_nothing_of_sparkps_and_the_original_is_unchanged():
    module = Everything().double().eval()
    module.means.requires_grad_(False)
    module.users.register_forward_hook(lambda layer, _, output: 2 * output)
    before = copy.deepcopy(module.state_dict())
    frozen = pst.freeze(module)
    given = inputs(9, 3, 20)
    torch.testing.assert_close(frozen(*given), module(*given))
    torch.testing.assert_close(copy.deepcopy(frozen)(*given), module(*given))
    for layer in frozen.modules():
        kinds = [*type(layer).__mro__, *map(type, vars(layer).values())]
        assert not any(kind.__module__.startswith("sparkps") for kind in kinds)
        assert not layer.training
    assert frozen.users is frozen.friends
    assert not frozen.means.rows.weight.requires_grad
    nn.init.zeros_(frozen.users.rows.weight)
    assert type(module.users) is pst.Embedding
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


def test_a_state_dict_has_the_seed_of_the_initial_rows():
    first, second = (pst.freeze(with_rows(pst.Embedding(2))) for _ in range(2))
    second.load_state_dict(first.state_dict())
    assert torch.equal(second(ALL_IDS), first(ALL_IDS))


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_torch_optim_fine_tunes_the_rows_as_our_training_does(mode):
    module = nn.Sequential(pst.EmbeddingBag(2, mode, padding_idx=3, init=ps.init.Normal(std=1)), nn.Linear(2, 1))
    with ps.ParameterStore(num_shards=2) as store:
        trained = ours(module, IDS, Y, nn.MSELoss(), store=store).model
        frozen = pst.freeze(trained)
        expected = pst.train((IDS, Y), trained, nn.MSELoss(), optimizer=ps.optim.SGD(0.5), batch_size=50).model
    optimizer = torch.optim.SGD(frozen.parameters(), 0.5)
    nn.functional.mse_loss(frozen(torch.tensor(IDS))[:, 0], torch.tensor(Y)).backward()
    optimizer.step()
    torch.testing.assert_close(frozen[0].rows.weight, torch.from_numpy(expected[0].items()[1]))


def test_what_torch_cannot_run_is_refused_by_name():
    class Scaled(pst.Embedding):
        pass

    @dataclass(frozen=True)
    class Ones(ps.init.Initializer):
        seed: int = 0

    with pytest.raises(ps.ArgumentError, match="layer '0' is a Scaled"):
        pst.freeze(nn.Sequential(Scaled(2)))
    with pytest.raises(ps.ArgumentError, match="layer '0' has your own Ones"):
        pst.freeze(nn.Sequential(pst.Embedding(2, init=Ones())))
    with pytest.raises(TypeError, match="integer ids"):
        pst.freeze(pst.Embedding(2))(torch.ones(2))


WITHOUT_SPARKPS = """
import sys
sys.modules["sparkps"] = None
import torch
exported = torch.export.load("model.pt2").module()
pickled = torch.load("model.pt", weights_only=False)
torch.save(pickled, "again.pt")
for given, expected in torch.load("cases.pt"):
    for module in (exported, pickled, torch.load("again.pt", weights_only=False)):
        torch.testing.assert_close(module(*given), expected)
"""


@pytest.mark.slow
def test_the_exported_files_run_without_sparkps(tmp_path):
    import onnxruntime

    module = Everything().eval()
    frozen = pst.freeze(module)
    rows, length, ids = torch.export.dims("rows", "length", "ids")
    shapes = ({0: rows}, {0: rows, 1: length}, {0: rows, 1: length}, {0: ids}, {0: rows}, {0: ids})
    program = torch.export.export(frozen, inputs(5, 3, 7), dynamic_shapes=shapes)
    cases = [inputs(200, 4, 500), inputs(1, 1, 1), inputs(3, 2, 0)]
    cases.append((torch.tensor([3, 4]), *inputs(2, 2, 5)[1:]))  # no id that is unseen
    cases = [(given, module(*given).detach()) for given in cases]

    torch.onnx.export(program, f=tmp_path / "model.onnx", dynamo=True, verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    for given, expected in cases:
        feed = {each.name: values.numpy() for each, values in zip(session.get_inputs(), given, strict=True)}
        np.testing.assert_allclose(session.run(None, feed)[0], expected, atol=1e-6)

    torch.export.save(program, tmp_path / "model.pt2")
    torch.save(cases, tmp_path / "cases.pt")
    torch.save(frozen, tmp_path / "model.pt")
    # The user's own class must be there, as for any pickled module.
    script = "\n".join(["from torch import nn", inspect.getsource(Everything), WITHOUT_SPARKPS])
    script = f"import sys; sys.modules[{__name__!r}] = sys.modules['__main__']\n{script}"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
