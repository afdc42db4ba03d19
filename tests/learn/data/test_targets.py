"""Labels and weights as the trainers get them."""

import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.learn.data.classes import ClassLayout
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import LabelSpec, TargetReader, Targets


def read(columns, workers=1, **options):
    """Return each worker's targets, statistics and row hashes."""
    spec = LabelSpec(Features("features"), "label", "weight" if "weight" in columns else None, **options)

    def work(worker, source):
        reader = TargetReader(worker, spec)
        hashes = np.concatenate([reader.read(batch)[1] for batch in source])
        held, stats = reader.finish(1, 0)
        targets = Targets.joined(list(held))
        return targets, stats, targets.mixed_into(hashes)

    with ps.ParameterStore() as store:
        return store.run(pa.table(columns), work, workers)


@pytest.mark.parametrize("weight", [5e-324, 1e-50, 0.001, 1e50, 1.7e308])
def test_equal_weights_become_ones_and_hash_as_no_weights_do(weight):
    labels = np.arange(7.0)
    ((targets, stats, hashes),) = read({"label": labels, "weight": np.full(7, weight)})
    assert targets.weights.tolist() == [1] * 7
    assert stats.class_weights == [7]
    assert hashes.tolist() == read({"label": labels})[0][2].tolist()


def test_weights_depend_on_neither_their_scale_nor_the_workers():
    weights = np.random.default_rng(0).lognormal(0, 5, 1000)
    ((alone, _, hashes),) = read({"label": np.zeros(1000), "weight": weights})
    assert alone.weights.tolist() == np.float32(weights / float(sum(map(Fraction, weights)) / 1000)).tolist()
    assert len(set(hashes)) == 1000
    by_worker = read({"label": np.zeros(1000), "weight": weights * 1e-50}, workers=3)
    assert sorted(np.concatenate([targets.weights for targets, _, _ in by_worker])) == sorted(alone.weights)


def test_validation_rows_have_no_part_in_the_mean_weight():
    columns = {"label": [1e200, -1e200, 0.0], "weight": [1.0, 3.0, 1e60], "validation": [False, False, True]}
    ((targets, _, _),) = read(columns, validation="validation")
    assert targets.weights.tolist() == [0.5, 1.5, 1]
    assert targets.labels.tolist() == columns["label"]


@pytest.mark.parametrize(
    "values", [[10**18 + 1, 10**18 + 2, 5], [Decimal("0.10000000000000000001"), Decimal("0.10000000000000000002")]]
)
def test_classes_that_a_double_would_merge_stay_apart(values):
    by_worker = read({"label": values * 4}, workers=2, max_classes=10)
    learned = by_worker[0][1].classes
    assert learned == sorted(values)
    assert sorted(learned[i] for targets, _, _ in by_worker for i in targets.labels) == sorted(values * 4)
    assert len({value for _, _, hashes in by_worker for value in hashes}) == len(values)
    layout = ClassLayout(learned)
    assert ClassLayout.from_json(json.loads(json.dumps(layout.to_json()))) == layout


@pytest.mark.parametrize("values", [[3, 7], [Decimal("0.10"), Decimal("2.50")]])
def test_classes_that_a_double_holds_are_read_as_doubles_are(values):
    ((_, stats, hashes),) = read({"label": values}, max_classes=2)
    ((_, expected, expected_hashes),) = read({"label": list(map(float, values))}, max_classes=2)
    assert (stats, hashes.tolist()) == (expected, expected_hashes.tolist())
    assert type(stats.classes[0]) is float


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_count": 2}, "has the class 2.0, but its metadata declares the classes 0 to 1"),
        ({"positive_label": 1}, "positiveLabel is for two classes, and the label has 3"),
    ],
)
def test_labels_that_contradict_what_is_declared_are_refused(options, message):
    with pytest.raises(ps.SparkPSError, match=message):
        read({"label": [0, 1, 2]}, max_classes=10, **options)
