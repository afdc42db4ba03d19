"""Rows of any lengths are padded for each batch, and only if the module knows of it."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

import sparkps as ps
import sparkps.torch as pst
from sparkps.learn.data.sequences import Sequences, join_sequences
from tests.torch.joined_batches import Y, ours

DRAW = np.random.default_rng(2)
LISTS = [DRAW.integers(1, 12, size=row % 5).tolist() for row in range(50)]
WITH_NULLS = [ids or None if row % 2 else ids for row, ids in enumerate(LISTS)]


def padded(rows, filler=0):
    return pad_sequence([torch.tensor(row, dtype=torch.int64) for row in rows], True, filler)


class Pooled(nn.Module):
    def __init__(self, embedding):
        super().__init__()
        self.embedding = embedding

    def forward(self, ids, mask):
        return (self.embedding(ids) * mask[..., None]).sum(1)


class Summed(Pooled):
    def forward(self, ids):
        return self.embedding(ids).sum(1)


def test_any_rows_of_sequences_can_be_taken_and_joined():
    rows = Sequences.of(np.array(list(map(len, LISTS))), np.array(sum(LISTS, [])))  # noqa: RUF017
    for chosen in [DRAW.integers(50, size=9), np.array([1, 6]), np.array([0, 5]), slice(3, 40, 2)]:
        taken = join_sequences([rows[chosen], rows[:2]])
        expected = [LISTS[row] for row in np.arange(50)[chosen]] + LISTS[:2]
        assert [row[real].tolist() for row, real in zip(taken.padded(0), taken.mask(), strict=True)] == expected


def test_a_mask_and_a_padding_idx_give_the_model_of_rows_that_were_padded_beforehand():
    embedding = nn.Embedding(13, 1, padding_idx=12)
    expected = ours(Summed(embedding), padded(LISTS, 12).numpy(), Y, nn.MSELoss()).model
    for module in (Pooled(nn.Embedding.from_pretrained(embedding.weight, freeze=False)), Summed(embedding)):
        result = ours(module, WITH_NULLS, Y, nn.MSELoss(), validation=(LISTS[4:5], Y[4:5]))
        torch.testing.assert_close(result.model.state_dict(), expected.state_dict())


def test_an_embedding_bag_takes_ragged_ids_without_any_option():
    bag = pst.EmbeddingBag(1, "sum")
    expected = ours(Pooled(pst.Embedding(1, init=bag.init)), LISTS, Y, nn.MSELoss()).model.embedding
    trained = ours(bag, WITH_NULLS, Y, nn.MSELoss()).model
    assert trained.items()[0].tolist() == list(range(1, 12))
    torch.testing.assert_close(trained(torch.arange(1, 12)[:, None]), expected(torch.arange(1, 12)))


def test_each_batch_is_as_wide_as_its_longest_row():
    seen = []

    class Steps(nn.Linear):
        def forward(self, steps, steps_mask, tags, tags_mask):
            seen.append((steps, steps_mask, tags, tags_mask))
            return super().forward(steps).sum(1)

    module = Steps(2, 1)
    module.unused = pst.Embedding(1)
    steps = [None, [], [[1.0, 2.0]], [[3.0, 4.0], [5.0, 6.0]]]
    tags = [["b", "a", "b"], [], [None], ["a"]]
    ours(module, {"steps": steps, "tags": tags}, Y[:4], nn.MSELoss(), workers=1, batch_size=2)
    a, b, null = ps.string_keys(["a", "b", None]).tolist()
    assert [[each.tolist() for each in batch] for batch in seen[1:3]] == [
        [[[[0, 0]], [[0, 0]]], [[False], [False]], [[b, a, b], [0, 0, 0]], [[True] * 3, [False] * 3]],
        [[[[1, 2], [0, 0]], [[3, 4], [5, 6]]], [[True, False], [True, True]], [[null], [a]], [[True], [True]]],
    ]


def test_a_label_for_each_item_is_padded_with_nulls():
    class Tagger(Pooled):
        def forward(self, ids, mask):
            return self.embedding(ids).transpose(1, 2)

    module = Tagger(nn.Embedding(12, 2))
    tags = [[each % 2 for each in ids] for ids in LISTS]
    trained = ours(module, LISTS, tags, nn.CrossEntropyLoss()).model
    plain = copy.deepcopy(module)
    optimizer = torch.optim.SGD(plain.parameters(), 0.05)
    for start in [0, 16, 32, 48] * 2:
        optimizer.zero_grad()
        F.cross_entropy(plain(padded(LISTS[start:][:16]), None), padded(tags[start:][:16], -100)).backward()
        optimizer.step()
    torch.testing.assert_close(trained.state_dict(), plain.state_dict())


def masked_mean(outputs, tags):
    logits, mask = outputs
    return (F.cross_entropy(logits, tags, reduction="none") * mask).sum() / mask.sum()


@pytest.mark.parametrize(
    "loss", [masked_mean, lambda outputs, tags: F.cross_entropy(outputs[0], tags, reduction="none")]
)
def test_losses_for_each_item_give_the_mean_over_all_workers_items(loss):
    class Tagger(Pooled):
        def forward(self, ids, mask):
            return self.embedding(ids).transpose(1, 2), mask.float()

    module = Tagger(nn.Embedding(12, 2))
    tags = [[each % 2 for each in ids] for ids in LISTS]
    expected = ours(module, LISTS, tags, lambda outputs, tags: F.cross_entropy(outputs[0], tags), workers=1).model
    torch.testing.assert_close(ours(module, LISTS, tags, loss).model.state_dict(), expected.state_dict())


def test_rows_that_spill_give_the_same_model():
    module = Pooled(nn.Embedding(12, 1))
    results = []
    for budget in ("20k", "1g"):
        with ps.ParameterStore(settings={"workerMemory": budget}) as store:
            results.append(pst.train((LISTS * 40, np.tile(Y, 40)), module, nn.MSELoss(), batch_size=500, store=store))
    assert [result.summary.counts["bytes spilled"] > 0 for result in results] == [True, False]
    torch.testing.assert_close(results[0].model.state_dict(), results[1].model.state_dict(), rtol=0, atol=0)


def test_an_optional_mask_is_left_out_where_rows_have_one_length():
    class Optional(nn.Linear):
        def forward(self, x, mask=None):
            assert mask is None
            return super().forward(x)

    assert ours(Optional(3, 1), DRAW.random((50, 3)), Y, nn.MSELoss()).history["loss"][-1] > 0


class Shifted(Pooled):
    def forward(self, ids):
        return self.embedding(ids - 1).sum(1)


@pytest.mark.parametrize(
    "module",
    [Summed(nn.Embedding(12, 1)), Shifted(pst.Embedding(1, padding_idx=0)), nn.Linear(4, 1)],
    ids=["no padding_idx", "changed ids", "no embedding"],
)
def test_padding_that_the_module_would_not_know_of_is_refused(module):
    with pytest.raises(ps.DataError, match=r"different sizes.*give forward a parameter ids_mask"):
        ours(module, {"ids": [ids or [1] for ids in LISTS]}, Y, nn.MSELoss())


def test_a_module_whose_outputs_change_with_its_padding_is_refused():
    class Averaged(Pooled):
        def forward(self, ids):
            return self.embedding(ids).mean(dim=(1, 2))

    with pytest.raises(ps.DataError, match="change with the padding of the input"):
        ours(Averaged(nn.Embedding(12, 2, padding_idx=0)), LISTS, Y, nn.MSELoss())


def test_strings_need_no_option_if_they_only_feed_an_embedding():
    class Priced(Pooled):
        def forward(self, town, price):
            return self.embedding(town) * (price[:, None] > 3)

    module = Priced(pst.Embedding(1))
    towns = ["Oslo", "Rome"] * 25
    trained = ours(module, {"town": towns, "price": np.full(50, 4)}, Y, nn.MSELoss()).model
    assert set(trained.embedding.items()[0]) == set(ps.string_keys(towns))
    with pytest.raises(ps.DataError, match=r"the input 'price' holds strings.*cast them"):
        ours(module, {"town": towns, "price": ["4"] * 50}, Y, nn.MSELoss())
    with pytest.raises(ps.DataError, match="validation has strings where the training rows have numbers"):
        ours(pst.Embedding(1), np.arange(50), Y, nn.MSELoss(), validation=(towns, Y))
