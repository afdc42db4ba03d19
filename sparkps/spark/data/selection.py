"""The one place that chooses a DataFrame's columns, for estimators, `ps.train` and `sparkps.torch` alike.

The result is in the layout that `sparkps.learn.data.layout` describes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.errors import require
from sparkps.learn.data.features import Features, Slots
from sparkps.learn.data.kinds import (
    FEATURE_KINDS,
    ID_TAGS,
    IDS,
    INPUT_KINDS,
    MAP,
    NUMBER,
    NUMERIC_KINDS,
    PROSE,
    SLOTS,
    TAGS,
    TEXT,
    VECTOR,
)
from sparkps.learn.data.kinds.sequences import SequenceKind, as_sequences
from sparkps.learn.data.kinds.times import TimeKind
from sparkps.learn.data.kinds.vectors import VectorKind
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, Form
from sparkps.learn.data.marks import Marks
from sparkps.learn.data.metadata import VectorMetadata, categories_of, require_same_encoding
from sparkps.learn.data.offsets import OFFSET
from sparkps.learn.data.paths import matching
from sparkps.learn.data.time_zones import UTC, TimeZone, time_zone
from sparkps.learn.loop.columns import ColumnGroup, InputColumns
from sparkps.learn.loop.examples import InputTypes
from sparkps.spark.data import frame_columns

_FEATURE = "the feature column"
_LABEL = "the label column"
_WEIGHT = "the weight column"
_ADVICE = "cast it, or index any strings in it"


def describe_vector(frame: DataFrame, name: str) -> Features:
    """Return the features that an estimator's featuresCol gives."""
    field = frame_columns.field_of(frame, name, "featuresCol")
    slots = VectorMetadata.of(field.metadata)
    return Features(name, names=slots.names, nominal=slots.nominal, structs=_structs_of([field]))


def describe_columns(frame: DataFrame, names: list[str], marks: Marks) -> Features:
    """Return the features that an estimator's featuresCols give."""
    marks.require_among(names, ["categoricalCols", "textCols", "lowercaseCols"], "featuresCols")
    fields = [frame_columns.field_of(frame, name, _FEATURE) for name in names]
    kinds = [feature_kind(marks, name, field) for name, field in zip(names, fields, strict=True)]
    nominal = {}
    lowercase = []
    slots = {}
    for position, (name, field, kind) in enumerate(zip(names, fields, kinds, strict=True)):
        categories = categories_of(field.metadata)
        if categories is not None and kind == NUMBER:
            nominal[position] = categories
        if matching(name, marks.lowercase) and kind != PROSE:
            require(kind == TEXT, f"lowercaseCols has {name!r}, which isn't a string column of featuresCols")
            lowercase.append(position)
        if kind == SLOTS:
            slots[position] = _slots_of(frame, field)
    features = replace(Features.of_columns(names, kinds), nominal=nominal, lowercase=tuple(lowercase), slots=slots)
    precise = bool(features.of_form(Form.AMOUNTS))  # Nothing checks whether float32 keeps amounts apart.
    return replace(features, precise=precise, zone=zone_for(frame, kinds), structs=_structs_of(fields))


def feature_kind(marks: Marks, name: str, field: T.StructField) -> ColumnKind:
    """Return the kind of the column that featuresCols lists under this name."""
    return _marked_kind(marks, name, field) or frame_columns.nullable_kind_of(field, FEATURE_KINDS, _FEATURE)


def _marked_kind(marks: Marks, name: str, field: T.StructField) -> ColumnKind | None:
    kinds = marks.kinds_of(name)
    role = "the text column" if kinds == [PROSE] else "the categorical column"
    return frame_columns.accepting_kind(field, kinds, role) if kinds else None


def _slots_of(frame: DataFrame, field: T.StructField) -> Slots:
    """Return a vector column's slots. Unless its metadata has their number, a Spark job reads it from a row."""
    shape = VECTOR.row_shape(field.metadata)
    if shape is None:
        require(
            not frame.isStreaming,
            f"a stream can't tell the size of the vectors in {field.name!r}; add a VectorSizeHint",
        )
        parts = frame_columns.vector(field)
        size = F.when(parts["size"] >= 0, parts["size"]).otherwise(F.size(parts["values"]))
        shape = frame.where(parts["size"].isNotNull()).select(size).first() or (0,)
    return Slots(shape[0], VectorMetadata.of(field.metadata).names)


def zone_for(frame: DataFrame, kinds: Iterable[ColumnKind]) -> TimeZone:
    """Return the session's time zone, if one of these kinds reads times."""
    if not any(isinstance(kind, TimeKind) for kind in kinds):
        return UTC
    return time_zone(str(frame.sparkSession.conf.get("spark.sql.session.timeZone")))


def _structs_of(fields: list[T.StructField]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(field.path[0] for field in fields if isinstance(field, frame_columns.NestedField)))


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
            frame_columns.accepting_kind(field, [column.kind], _FEATURE)
        selected.update(_converted(field, column))
    return selected


def _vector_columns(frame: DataFrame, features: Features) -> dict[str, Column]:
    (column,) = features.columns
    field = frame_columns.field_of(frame, column.name, "featuresCol")
    require_same_encoding(features, {column.position: field.metadata})
    return _converted(field, column)


def choose_inputs(
    frame: DataFrame, features: Any, label: Any, input_types: InputTypes, sparse: bool, weight: str | None = None
) -> tuple[dict[str, Column], InputColumns]:
    """Return the columns of a user's own model by their aliases, and the inputs and the labels that they make.

    `features`, `label`, `sparse` and `weight` are as the user gave them to `ps.train`, and are checked here.
    """
    selected: dict[str, Column] = {}
    positions = count()

    def choose(names: Any, role: str, kind_of: Callable[[str, T.StructField], ColumnKind]) -> ColumnGroup:
        columns = []
        for salt, name in enumerate(_as_names(names, role)):
            field = frame_columns.field_of(frame, name, role)
            kind = kind_of(name, field)
            zone = input_types.zone or zone_for(frame, [kind])
            column = ColumnSpec(field.name, next(positions), kind, salt=salt, zone=zone)
            selected.update(_converted(field, column))
            columns.append(column)
        return ColumnGroup(columns, side_by_side=not isinstance(names, str))

    named = _by_name(features)
    listed = [name for names in named.values() for name in _as_names(names, _FEATURE)]
    input_types.marks.require_among(listed, ["categorical", "text"], "the features")
    inputs = {
        name: choose(names, _FEATURE, partial(_input_kind, input_types, name, isinstance(names, str)))
        for name, names in named.items()
    }
    for group in inputs.values():
        group.require_keys_stay_whole(input_types)
    has_sequences = any(isinstance(inputs[name].columns[0].kind, SequenceKind) for name in inputs)
    labels = {
        name: choose(names, _LABEL, partial(_label_kind, has_sequences and isinstance(names, str)))
        for name, names in ({} if label is None else _by_name(label)).items()
    }
    weights = None
    if weight is not None:
        weights = choose(weight, _WEIGHT, lambda _, field: frame_columns.kind_of(field, [NUMBER], _WEIGHT))
    return selected, InputColumns(inputs, labels, weights, input_types, densify=not sparse)


def _by_name(given: Any) -> Mapping[str | None, Any]:
    return given if isinstance(given, Mapping) and given else {None: given}


def _input_kind(types: InputTypes, name: str | None, is_lone: bool, column: str, field: T.StructField) -> ColumnKind:
    """Return the kind of a column of the input `name`. Only a column that `is_lone` there can give sequences."""
    marked = _marked_kind(types.marks, column, field)
    keeps_order = is_lone and name in types.masked and marked in (TAGS, ID_TAGS)
    if marked is not None and not keeps_order:
        return marked
    kind = frame_columns.kind_of(field, INPUT_KINDS, _FEATURE, _ADVICE)
    return (is_lone and types.sequence_kind(name, kind)) or kind


def _label_kind(may_be_ragged: bool, column: str, field: T.StructField) -> ColumnKind:
    kind = frame_columns.kind_of(field, NUMERIC_KINDS, _LABEL, _ADVICE)
    return (may_be_ragged and as_sequences(kind)) or kind


def _as_names(given: Any, role: str) -> list[str]:
    """Return one column's name, or a list of names, as a list."""
    if isinstance(given, str):
        return [given]
    is_list = isinstance(given, Sequence) and given and all(isinstance(name, str) for name in given)
    require(is_list, f"{role} must be given by its name, or in a list of names, not as {given!r}")
    return list(given)


def _converted(field: T.StructField, column: ColumnSpec) -> dict[str, Column]:
    """Return a column in the layout, by the names that it has in a batch."""
    kind = column.kind
    if isinstance(kind, VectorKind):
        parts = frame_columns.vector(field)
        if column.size and frame_columns.libsvm_size(field) not in (None, column.size):
            parts = frame_columns.resized(parts, column.size)  # An index that training never saw adds nothing.
    elif isinstance(kind, TimeKind):
        parts = frame_columns.times(field)
    elif kind == MAP:
        parts = frame_columns.map_parts(field)
    elif kind in (IDS, ID_TAGS):
        return {column.alias(): frame_columns.ids(field)}
    elif column.origin is not None:
        return {column.alias(): frame_columns.distance(field, column.origin)}
    else:
        return {column.alias(): frame_columns.cast(field, kind)}
    return {column.alias(part): values for part, values in parts.items()}
