"""Weights, named labels, sequences and the other kinds of columns, from a DataFrame to a scored one."""

import numpy as np
import pytest
import torch
from torch import nn

import sparkps as ps
import sparkps.torch as pst

FEATURES = {name: name for name in ("town", "age", "seen", "bought", "steps", "tags", "amounts", "day")}


def shopper():
    class Shopper(nn.Module):
        def __init__(self):
            super().__init__()
            self.towns = pst.Embedding(2)
            self.items = pst.Embedding(2, padding_idx=-1)
            self.bag = pst.EmbeddingBag(2)
            self.ages = nn.Linear(1, 2)
            self.steps = nn.Linear(3, 2)
            self.days = nn.Linear(20, 2)

        def forward(self, town, age, seen, bought, steps, steps_mask, tags, amounts, day):
            hidden = self.towns(town) + self.ages(age[:, None]) / 50 + self.days(day) + self.bag(bought)
            hidden = hidden + self.items(seen).sum(1) + self.bag(tags) + self.bag(amounts)
            each_step = self.steps(steps) * steps_mask[..., None]
            hidden = hidden + each_step.mean(1)  # This mean sees the padding.
            return {"kind": hidden, "seconds": hidden[:, 0], "best": hidden.argmax(1), "a b": each_step[..., 0]}

    return Shopper()


@pytest.fixture
def rows(spark):
    return spark.range(0, 40, numPartitions=2).selectExpr(
        "id",
        "if(id % 9 = 0, null, concat('town ', id % 4)) town",
        "int(18 + id) age",
        "if(id % 7 = 0, null, slice(array(1152921504606846976 + id % 3, 5, 6), 1, int(id % 4))) seen",
        "slice(array(7, 8, 9), 1, int(id % 3)) bought",
        "array_repeat(array(id / 40, 1D, 2D), if(id < 20, 0, int(id % 3))) steps",
        "array_repeat(string(id % 2), int(id % 2)) tags",
        "map('a', id / 10) amounts",
        "date_add(date'2021-01-01', int(id)) day",
        "if(id % 3 = 0, null, id % 2) kind",
        "if(id % 4 = 0, null, id % 5) watched",
        "if(id % 6 = 0, 0, 1 + id % 3) w",
    )


@pytest.mark.cluster
def test_a_frame_with_every_kind_of_column_trains_as_its_arrays_do_and_scores_row_by_row(rows):
    module = shopper()
    loss = {"kind": nn.CrossEntropyLoss(), "seconds": nn.MSELoss()}
    label = {"kind": "kind", "seconds": "watched"}
    options = {"num_workers": 2, "batch_size": 4, "scheme": "round_robin", "shuffle": False}
    options |= {"optimizer": ps.optim.SGD(0.01)}
    result = pst.train(rows, module, loss, features=FEATURES, label=label, weight="w", validation=rows, **options)
    table = rows.toArrow()
    arrays = {name: table[name] for name in FEATURES}, {name: table[column] for name, column in label.items()}
    expected = pst.train(arrays, module, loss, weight=table["w"], validation=(*arrays, table["w"]), **options)
    torch.testing.assert_close(result.model.state_dict(), expected.model.state_dict())
    assert result.history == {name: pytest.approx(curve) for name, curve in expected.history.items()}

    scored = pst.transform(rows, result.model, features=FEATURES)  # In the first partition, all steps are empty.
    fields = "kind:array<float>,seconds:array<float>,best:array<bigint>,a b:array<float>"
    assert scored.schema["output"].dataType.simpleString() == f"struct<{fields}>"
    loaded = shopper()
    loaded.load_state_dict(result.model.state_dict())
    for name, other in [("alone", loaded), ("frozen", pst.freeze(result.model))]:
        options = {"output": name, "batch_size": 1 if name == "alone" else 3, "hash_strings": True}
        scored = pst.transform(scored, other, features=FEATURES, **options)
    for row in scored.collect():
        assert len(row.output["a b"]) == max(len(row.steps), 1)
        assert row.output.best == [np.argmax(row.output.kind)]
        assert row.alone.kind == pytest.approx(row.output.kind, abs=1e-5)
        assert row.frozen.kind == pytest.approx(row.output.kind, abs=1e-5)


def test_a_tuple_gives_numbered_fields_and_a_dict_of_types_chooses_among_them(spark):
    class Halves(nn.Module):
        def forward(self, x):
            first, second = x.reshape(len(x), 2, 3).unbind(1)
            return first, second.long(), x.mean()

    rows = spark.range(0, 2, numPartitions=1).selectExpr("transform(sequence(0, 5), i -> float(i + id)) features")
    fields = "_1:array<float>,_2:array<bigint>,_3:array<float>"
    assert pst.transform(rows, Halves()).schema["output"].dataType.simpleString() == f"struct<{fields}>"
    scored = pst.transform(rows, Halves(), output_type={"_2": "long"})
    assert [row.output.asDict() for row in scored.collect()] == [{"_2": [3, 4, 5]}, {"_2": [4, 5, 6]}]


@pytest.mark.slow
def test_a_null_array_of_labels_is_left_out_and_a_null_weight_or_lone_label_is_refused(spark):
    rows = spark.range(0, 8, numPartitions=2).selectExpr(
        "array(id / 8) features", "if(id < 5, null, array(1D, if(id = 6, null, 2D))) label", "if(id = 5, null, 1) w"
    )
    module = nn.Linear(1, 2)
    result = pst.train(rows, module, nn.MSELoss(), num_workers=1)
    errors = module(torch.arange(5, 8)[:, None] / 8) - torch.tensor([[1, 2], [1, np.nan], [1, 2]])
    assert result.history["loss"] == pytest.approx([errors.square().nanmean().item()])
    with pytest.raises(ps.DataError, match="column 'w' has a null or NaN weight"):
        pst.train(rows, module, nn.MSELoss(), weight="w", num_workers=1)
    with pytest.raises(ps.DataError, match=r"column 'w' has a null or NaN;.*label=\{'w': 'w'\}"):
        pst.train(rows, nn.Linear(1, 1), nn.MSELoss(), label="w", num_workers=1)
