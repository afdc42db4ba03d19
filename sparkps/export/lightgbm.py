"""A forest in LightGBM's text format, version 4."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from sparkps.export.lightgbm_columns import LIGHTGBM, RawColumns, Source, raw_thresholds
from sparkps.export.models import inexpressible
from sparkps.jit import Array
from sparkps.learn.data.classes import ABSENT_MARGIN
from sparkps.learn.predictor import Predictor
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.losses import IDENTITY
from sparkps.learn.trees.losses.log_link import LOG

# The bits of a split's `decision_type`
_CATEGORICAL = 1
_MISSING_LEFT = 2
_ZERO_IS_MISSING = 4
_NAN_IS_MISSING = 8
_ROOT_COUNT = 1 << 30  # LightGBM's SHAP values go by whole counts of rows, so covers become large ones.
_NOT_IN_NAMES = re.compile(r'[\s",:\[\]{}\\]')


def as_text(predictor: Predictor) -> str:
    """Return the content of the predictor's file."""
    forest = _forest_of(predictor)
    columns = RawColumns(forest, predictor.features)
    splits = _Splits(forest, columns, predictor)
    trees = list(_trees(predictor, forest, splits))
    outputs = 1 if forest.outputs == 1 else len(predictor.classes)
    header = {
        "version": "v4",
        "num_class": outputs,
        "num_tree_per_iteration": outputs,
        "label_index": 0,
        "max_feature_idx": len(columns.names) - 1,
        "objective": _objective(predictor, forest, outputs),
        "feature_names": [_NOT_IN_NAMES.sub("_", name) for name in columns.names],
        "feature_infos": ["none"] * len(columns.names),
    }
    categories = [columns.categories[column] for column in sorted(columns.categories)]
    sections = [f"tree\n{_lines(header)}", *(_lines({"Tree": number} | tree) for number, tree in enumerate(trees))]
    return "\n\n".join([*sections, "end of trees", f"pandas_categorical:{json.dumps(categories)}\n"])


def _forest_of(predictor: Predictor) -> Forest:
    features = predictor.features
    if not isinstance(predictor.scorer, Forest):
        what = "a model that isn't made of trees"
    elif predictor.calibration is not None:
        what = "a calibration"
    elif features.offset is not None:
        what = f"the offset in column {features.offset!r}"
    elif features.missing not in (None, 0) or (features.missing == 0 and (features.nominal or features.derived)):
        what = f"that the value {features.missing} counts as missing"
    else:
        return predictor.scorer
    raise inexpressible(LIGHTGBM, what, "use to_onnx")


def _objective(predictor: Predictor, forest: Forest, outputs: int) -> str:
    if predictor.learned:
        return "binary sigmoid:1" if outputs == 1 else f"multiclass num_class:{outputs}"
    if forest.link not in (IDENTITY, LOG):
        raise inexpressible(LIGHTGBM, f"the link {forest.link.name!r}")
    return "regression" if forest.link == IDENTITY else "poisson"


class _Splits:
    """All of a forest's nodes in LightGBM's terms, by their index.

    There, a split on categories lists those that go left, and sends nulls and all others right. So it may be `swapped`.
    """

    def __init__(self, forest: Forest, columns: RawColumns, predictor: Predictor) -> None:
        nodes = forest.nodes
        self.columns = np.zeros(len(nodes), np.int64)
        self.thresholds = np.zeros(len(nodes))
        self.swapped = np.zeros(len(nodes), bool)
        self.sets: dict[int, Array] = {}
        missing = _ZERO_IS_MISSING if predictor.features.missing == 0 else _NAN_IS_MISSING
        self.types = missing + _MISSING_LEFT * nodes["missing_left"]
        for feature in forest.used.tolist():
            source = columns.source_of(feature)
            (own,) = np.nonzero(nodes["feature"] == feature)
            self.columns[own] = source.column
            if source.values is None:
                self.thresholds[own] = raw_thresholds(nodes["threshold"][own], source.scales)
                continue
            self.types[own] = _CATEGORICAL + _NAN_IS_MISSING
            for index in own.tolist():
                self._add_set(index, _goes_left(forest, nodes[index], source), columns.names[source.column])

    def _add_set(self, index: int, goes_left: Array, name: str) -> None:
        if goes_left[-2] != goes_left[-1]:
            raise inexpressible(
                LIGHTGBM,
                f"that column {name!r} has one meaning for nulls and another for its rare values",
                "use to_onnx, or fill the nulls with a value of their own and fit again",
            )
        self.swapped[index] = goes_left[-1]
        listed = goes_left[:-2] != goes_left[-1]
        self.sets[index] = np.packbits(np.pad(listed, (0, 32 - len(listed) % 32)), bitorder="little").view("<u4")


def _goes_left(forest: Forest, node: np.void, source: Source) -> Array:
    """Return which of a source's values go left at a node."""
    assert source.values is not None
    missing = np.isnan(source.values)
    if node["feature"] in forest.categories:
        present = forest.left_codes(node)[np.where(missing, 0, source.values).astype(np.int64)]
    else:
        present = source.values <= node["threshold"]
    return np.where(missing, node["missing_left"], present)


def _trees(predictor: Predictor, forest: Forest, splits: _Splits) -> Iterator[dict[str, Any]]:
    """Yield a tree for each round and each of LightGBM's outputs. Those of the first round hold the base."""
    layout = predictor.layout
    sign = -1 if forest.outputs == 1 and layout.flipped else 1
    by_position = {0: 0} if forest.outputs == 1 else {position: own for own, position in enumerate(layout.positions)}
    ends = np.append(forest.roots[1:], len(forest.nodes))
    for first in range(0, max(1, len(forest.roots)), forest.outputs):
        for position in range(1 if forest.outputs == 1 else len(layout.classes)):
            output = by_position.get(position)
            base = 0.0 if first else ABSENT_MARGIN if output is None else forest.base[output]
            if output is None or not len(forest.roots):
                yield _constant(sign * base)
            else:
                yield _tree(forest, splits, slice(forest.roots[first + output], ends[first + output]), base, sign)


def _constant(value: float) -> dict[str, Any]:
    return {"num_leaves": 1, "num_cat": 0, "leaf_value": [value], "leaf_count": [1], "is_linear": 0, "shrinkage": 1}


def _tree(forest: Forest, splits: _Splits, span: slice, base: float, sign: int) -> dict[str, Any]:
    nodes = forest.nodes[span]
    values = sign * (nodes["value"] + base)
    is_leaf = nodes["feature"] < 0
    if is_leaf[0]:
        return _constant(values[0])
    (inner,) = np.nonzero(~is_leaf)
    numbers = np.where(
        is_leaf, -np.cumsum(is_leaf, dtype=np.int64), np.cumsum(~is_leaf) - 1
    )  # A leaf's is its index, complemented.
    counts = np.maximum(1, np.rint(nodes["cover"] / nodes["cover"][is_leaf].sum() * _ROOT_COUNT)).astype(np.int64)
    for index in inner[::-1].tolist():
        children = slice(nodes["left"][index], nodes["left"][index] + 2)
        counts[index] = counts[children].sum()
        values[index] = np.average(values[children], weights=counts[children])
    swapped = splits.swapped[span][inner]
    is_set = (splits.types[span][inner] & _CATEGORICAL).astype(bool)
    sets = [splits.sets[index] for index in (span.start + inner[is_set]).tolist()]
    tree = {
        "num_leaves": int(is_leaf.sum()),
        "num_cat": len(sets),
        "split_feature": splits.columns[span][inner],
        "split_gain": nodes["gain"][inner],
        "threshold": np.where(is_set, np.cumsum(is_set) - 1, splits.thresholds[span][inner]),
        "decision_type": splits.types[span][inner],
        "left_child": numbers[nodes["left"][inner] + swapped],
        "right_child": numbers[nodes["left"][inner] + ~swapped],
    }
    for prefix, chosen in (("leaf", is_leaf), ("internal", ~is_leaf)):
        tree[f"{prefix}_value"] = values[chosen]
        tree[f"{prefix}_weight"] = nodes["cover"][chosen]
        tree[f"{prefix}_count"] = counts[chosen]
    if sets:
        tree |= {"cat_boundaries": np.cumsum([0, *map(len, sets)]), "cat_threshold": np.concatenate(sets)}
    return tree | {"is_linear": 0, "shrinkage": 1}


def _lines(fields: dict[str, Any]) -> str:
    def as_words(value: Any) -> Iterable[Any]:
        return np.asarray(value).tolist() if isinstance(value, list | np.ndarray) else [value]

    return "\n".join(f"{name}={' '.join(map(str, as_words(value)))}" for name, value in fields.items())
