"""The one place that chooses a DataFrame's columns, for estimators, `ps.train` and `sparkps.torch` alike.

The result is in the layout that `sparkps.learn.data.layout` describes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from sparkps.errors import require
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import COLUMN_KINDS, TEXT, VECTOR, feature_kinds
from sparkps.learn.data.layout import ColumnKind, ColumnSpec
from sparkps.learn.data.metadata import VectorMetadata, categories_of, require_same_encoding
from sparkps.learn.data.offsets import OFFSET
from sparkps.learn.loop.columns import ColumnGroup, InputColumns
from sparkps.learn.loop.examples import InputTypes
from sparkps.spark.data import frame_columns

_FEATURE = "the feature column"


def describe_vector(frame: DataFrame, name: str) -> Features:
    """Return the features that an estimator's featuresCol gives."""
    slots = VectorMetadata.of(frame_columns.field_of(frame, name, "featuresCol").metadata)
    return Features(name, names=slots.names, nominal=slots.nominal)


def describe_columns(frame: DataFrame, names: list[str], lowercase: list[str]) -> Features:
    """Return the features that an estimator's featuresCols give, with some of them read in `lowercase`."""
    fields = [frame_columns.field_of(frame, name, _FEATURE) for name in names]
    kinds = [frame_columns.nullable_kind_of(field, feature_kinds(), _FEATURE) for field in fields]
    features = Features.of_columns(names, kinds)
    nominal = {}
    for position, field in enumerate(fields):
        categories = categories_of(field.metadata)
        if categories is not None and position not in features.text:
            nominal[position] = categories
    for name in lowercase:
        is_string = name in names and kinds[names.index(name)] == TEXT
        require(is_string, f"lowercaseCols has {name!r}, which isn't a string column of featuresCols")
    return replace(features, nominal=nominal, lowercase=tuple(map(names.index, lowercase)))


def feature_columns(frame: DataFrame, features: Features) -> dict[str, Column]:
    """Return an estimator's or a model's columns by their aliases, unless their types or metadata contradict it."""
    selected = _raw_columns(frame, features) if features.vector is None else _vector_columns(frame, features)
    if features.offset is not None:
        selected[OFFSET] = frame_columns.number(
            frame_columns.field_of(frame, features.offset, "offsetCol"), "offsetCol"
        )
    return selected


def _raw_columns(frame: DataFrame, features: Features) -> dict[str, Column]:
    columns = features.columns
    fields = [frame_columns.field_of(frame, column.name, _FEATURE) for column in columns]
    require_same_encoding(features, {position: field.metadata for position, field in enumerate(fields)})
    selected = {}
    for column, field in zip(columns, fields, strict=True):
        if column.origin is None:  # A column that has one gets a stricter check, as it is converted.
            frame_columns.require_kind(field, column.kind, _FEATURE)
        selected.update(_converted(field, column))
    return selected


def _vector_columns(frame: DataFrame, features: Features) -> dict[str, Column]:
    (column,) = features.columns
    field = frame_columns.field_of(frame, column.name, "featuresCol")
    require_same_encoding(features, {column.position: field.metadata})
    return _converted(field, column, features.width)


def choose_inputs(
    frame: DataFrame, features: Any, label: Any, input_types: InputTypes, sparse: bool
) -> tuple[dict[str, Column], InputColumns]:
    """Return the columns of a user's own model by their aliases, and the inputs and the label that they make.

    `features`, `label` and `sparse` are as the user gave them to `ps.train`, and are checked here.
    """
    selected: dict[str, Column] = {}
    positions = count()

    def choose(names: Any, role: str, kinds: list[ColumnKind]) -> ColumnGroup:
        columns = []
        for salt, name in enumerate(_as_names(names, role)):
            field = frame_columns.field_of(frame, name, role)
            kind = frame_columns.kind_of(field, kinds, role, advice="cast it, or index any strings in it")
            column = ColumnSpec(field.name, next(positions), kind, salt=salt)
            selected.update(_converted(field, column))
            columns.append(column)
        return ColumnGroup(columns, side_by_side=not isinstance(names, str))

    named = features if isinstance(features, Mapping) and features else {None: features}
    inputs = {name: choose(names, _FEATURE, COLUMN_KINDS) for name, names in named.items()}
    for group in inputs.values():
        group.require_keys_stay_whole(input_types)
    labels = None
    if label is not None:
        labels = choose(label, "the label column", [kind for kind in COLUMN_KINDS if not kind.hashed])
    return selected, InputColumns(inputs, labels, input_types, densify=not sparse)


def _as_names(given: Any, role: str) -> list[str]:
    """Return one column's name, or a list of names, as a list."""
    if isinstance(given, str):
        return [given]
    is_list = isinstance(given, Sequence) and given and all(isinstance(name, str) for name in given)
    require(is_list, f"{role} must be given by its name, or in a list of names, not as {given!r}")
    return list(given)


def _converted(field: T.StructField, column: ColumnSpec, width: int | None = None) -> dict[str, Column]:
    """Return a column in the layout, by the names that it has in a batch. A model may know a vector's `width`."""
    if column.kind == VECTOR:
        parts = frame_columns.vector(field)
        if width and frame_columns.libsvm_size(field) not in (None, width):
            parts = frame_columns.resized(parts, width)  # An index that training never saw adds nothing.
        return {column.alias(part): values for part, values in parts.items()}
    if column.origin is not None:
        return {column.alias(): frame_columns.distance(field, column.origin)}
    return {column.alias(): frame_columns.cast(field, column.kind)}
