"""The kinds of columns. A new kind is a class in this package, and an entry in the lists here."""

from collections.abc import Iterable

from sparkps.errors import DataError
from sparkps.learn.data.kinds.collections import ID_TAGS, MAP, TAGS
from sparkps.learn.data.kinds.numbers import NUMBER, ArrayKind, BooleanKind, FloatKind, IntegerKind, WholeDecimalKind
from sparkps.learn.data.kinds.strings import IDS, PROSE, TEXT
from sparkps.learn.data.kinds.times import DATE, LOCAL_TIMESTAMP, TIMESTAMP
from sparkps.learn.data.kinds.vectors import SLOTS, VECTOR, VECTOR_TYPE
from sparkps.learn.data.layout import ColumnKind

__all__ = ["IDS", "ID_TAGS", "MAP", "NUMBER", "PROSE", "SLOTS", "TAGS", "TEXT", "VECTOR", "VECTOR_TYPE"]

_NUMERIC = [IntegerKind(), BooleanKind(), WholeDecimalKind(), FloatKind(), NUMBER]
_TIMES = [DATE, TIMESTAMP, LOCAL_TIMESTAMP]

# A column has the first kind of its list that recognizes its type.
FEATURE_KINDS: list[ColumnKind] = [NUMBER, TEXT, *_TIMES, TAGS, ID_TAGS, MAP, SLOTS]  # for featuresCols
CATEGORICAL_KINDS: list[ColumnKind] = [TEXT, IDS, TAGS, ID_TAGS]  # for categoricalCols, by what they accept
NUMERIC_KINDS: list[ColumnKind] = [*_NUMERIC, VECTOR, *map(ArrayKind, _NUMERIC)]  # for the label of a user's own model
INPUT_KINDS: list[ColumnKind] = [*NUMERIC_KINDS, TEXT, *_TIMES, TAGS, MAP]  # for its features


def kind_named(name: str) -> ColumnKind:
    """Return the kind that a saved model names."""
    for kind in (*FEATURE_KINDS, IDS, PROSE):
        if kind.name == name:
            return kind
    raise DataError(f"the model reads a column as {name!r}, which this version of sparkps can't; upgrade it")


def describe_kinds(kinds: Iterable[ColumnKind]) -> str:
    """Return what columns of these kinds hold, for a message."""
    *others, last = dict.fromkeys(words for kind in kinds for words in kind.holds)
    return f"{', '.join(others)} or {last}" if others else last
