"""Checking that columns to validate or score are assembled, indexed and hashed as those of training were."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import types as T

from sparkps.errors import DataError
from sparkps.learn.data.kinds import INPUT_KINDS, TAGS
from sparkps.learn.data.metadata import VectorMetadata, categories_of
from sparkps.spark.data import frame_columns
from sparkps.spark.data.selection import zone_for

Encoding = list[tuple[str, dict[str, Any]]]  # the name and the metadata of each column of one input

_ROLE = "the column"
_HASHED = "sparkps_hashed"  # in the metadata of a column that reaches the model as hashed keys
_HAS_TAGS = "sparkps_tags"  # in that of an array column: whether its elements are strings


def encodings_of(
    frame: DataFrame, features: str | Sequence[str] | Mapping[str, str | Sequence[str]]
) -> dict[str | None, Encoding]:
    """Describe each input's columns in plain values, which a pickled module can carry."""
    named: Mapping[Any, str | Sequence[str]] = features if isinstance(features, Mapping) else {None: features}
    encodings = {}
    for name, columns in named.items():
        names = [columns] if isinstance(columns, str) else columns
        fields = [frame_columns.field_of(frame, column, _ROLE) for column in names]
        encodings[name] = [(field.name, _metadata_of(field)) for field in fields]
    return encodings


def reading_of(frame: DataFrame, options: Mapping[str, Any]) -> dict[str, Any]:
    """Return how `ps.train` read a frame under these options, in plain values: its marks, and any time zone."""
    names = [name for encoding in encodings_of(frame, options["features"]).values() for name, _ in encoding]
    types = [frame_columns.arrow_type(frame_columns.field_of(frame, name, _ROLE).dataType) for name in names]
    zone = zone_for(frame, (kind for kind in INPUT_KINDS if any(map(kind.recognizes, types))))
    return {"categorical": list(options["categorical"]), "text": list(options["text"]), "zone": zone._asdict()}


def require_same(learned: dict[str | None, Encoding], given: dict[str | None, Encoding]) -> None:
    """Refuse the `given` inputs if their names or metadata show that a position, an index or a key means another."""
    for name in learned.keys() & given.keys():
        old = [column for column, _ in learned[name]]
        new = [column for column, _ in given[name]]
        if old != new and sorted(old) == sorted(new):
            raise DataError(f"the columns {new} are in another order than those that the model learned from, {old}")
        if len(old) == len(new):
            for (_, old_metadata), (column, new_metadata) in zip(learned[name], given[name], strict=True):
                _require_same_hashing(old_metadata, new_metadata, column)
                _slots(old_metadata).require_same(_slots(new_metadata), column)


def has_hashed_column(encodings: dict[str | None, Encoding]) -> bool:
    """Say whether some column of the inputs reaches the model as hashed keys."""
    return any(_HASHED in metadata for encoding in encodings.values() for _, metadata in encoding)


def _metadata_of(field: T.StructField) -> dict[str, Any]:
    metadata = {"ml_attr": field.metadata.get("ml_attr", {})}
    given = frame_columns.arrow_type(field.dataType)
    if any(kind.hashed and kind.recognizes(given) for kind in INPUT_KINDS):
        metadata[_HASHED] = True
    if isinstance(field.dataType, T.ArrayType) and not isinstance(field.dataType.elementType, T.NullType):
        metadata[_HAS_TAGS] = TAGS.recognizes(given)
    return metadata


def _require_same_hashing(learned: dict[str, Any], given: dict[str, Any], column: str) -> None:
    """Refuse strings in place of numbers, or the reverse: the id 7 and the string "7" have different keys."""
    if _HASHED in learned and _HASHED not in given:
        raise DataError(f"column {column!r} doesn't hold strings, as it did in training; cast it to string")
    if _HASHED in given and _HASHED not in learned:
        raise DataError(f"column {column!r} holds strings, but held numbers in training; cast it to that type")
    if _HAS_TAGS in learned and _HAS_TAGS in given and learned[_HAS_TAGS] != given[_HAS_TAGS]:
        held = "strings" if learned[_HAS_TAGS] else "numbers"
        raise DataError(f"column {column!r} held arrays of {held} in training; cast it to that type")


def _slots(metadata: dict[str, Any]) -> VectorMetadata:
    """Return a vector's slots, or an indexed column as the one slot of a vector."""
    categories = categories_of(metadata)
    return VectorMetadata.of(metadata) if categories is None else VectorMetadata({}, {0: categories})
