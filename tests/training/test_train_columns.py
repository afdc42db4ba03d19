"""Times, tags, maps, prose and ids reach a user's own model alike from a DataFrame and from local columns."""

import numpy as np
import pytest

import sparkps as ps
from tests.support.raw_tables import as_frame, new_rows

NAMES = ["at", "day", "user", "tags", "items", "counts", "note"]
OPTIONS = {"categorical": ["user", "items"], "text": ["note"], "shuffle": False, "batch_size": 1000, "num_workers": 1}


def digest(model, inputs, labels):
    """Return figures that change if any key, value or row does."""
    figures = {}
    for name, values in inputs.items():
        if isinstance(values, ps.Bags):
            figures[name] = float((values.keys % 1009 * values.values * labels[values.rows]).sum())
        else:
            figures[name] = float(((values % 1009).T * labels).sum())
    return figures


def nothing(model, inputs, labels):
    return {"w": None}


def test_a_dataframe_and_local_columns_give_the_same_inputs(spark, tmp_path):
    table = new_rows()
    local = {name: table[name] for name in NAMES}, table["label"].to_numpy()
    frame = as_frame(spark, table, tmp_path)
    features = {name: name for name in NAMES}
    found, expected = (
        ps.train(rows, {"w": 0.0}, nothing, features=features, validation=rows, evaluate=digest, **OPTIONS).history
        for rows in (frame, local)
    )
    assert found.keys() == expected.keys() >= {f"validation {name}" for name in NAMES}
    for name in NAMES:
        assert found[f"validation {name}"] == pytest.approx(expected[f"validation {name}"], rel=1e-6)
    with pytest.raises(ps.DataError, match="column 'tags' reaches the model as Bags of keys, so it can't be in a list"):
        ps.train(frame, {"w": 0.0}, nothing, features=["amount", "tags"])


def test_shuffled_batches_keep_each_rows_keys_and_the_hour_is_one_hot():
    hours = np.arange(200) % 24
    columns = {
        "ids": [[2**62 + hour] * 2 + list(range(hour % 3)) for hour in hours.tolist()],
        "at": np.datetime64("2021-01-01T00") + hours.astype("m8[h]"),
        "note": [f"At {hour}" for hour in hours],
    }
    checked = []

    def gradient(model, inputs, labels):
        ids, note = inputs["ids"], inputs["note"]
        np.testing.assert_array_equal(ids.keys[ids.keys > 2] - 2**62, labels)
        np.testing.assert_array_equal(np.bincount(ids.rows, ids.values, len(ids)), 1 + labels % 3)
        np.testing.assert_array_equal(note.keys[2::3], ps.string_keys([f"at {hour}" for hour in labels]))
        np.testing.assert_array_equal(inputs["at"][:, 1:25].argmax(axis=1), labels)
        np.testing.assert_allclose(inputs["at"][:, 0], 1, atol=0.01)
        checked.append(len(labels))
        return {"w": None}

    ps.train((columns, hours), {"w": 0.0}, gradient, categorical=["ids"], text=["note"], batch_size=16, num_workers=2)
    assert sum(checked) == 200
