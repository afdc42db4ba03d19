"""The description of an estimator's features, and of the columns that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sparkps.errors import require
from sparkps.learn.data.kinds import NUMBER, TEXT, VECTOR, kind_named
from sparkps.learn.data.layout import ColumnKind, ColumnSpec

T = TypeVar("T")
ADDITIONS = ("offset", "missing")  # the fields that no reader of a saved model may ignore


@dataclass(frozen=True)
class Features:
    """A model's features: the slots of one `vector` column, or what raw columns give.

    Raw column i gives feature i. The further features of a column that gives several follow those of all columns.
    The fields are by a feature's position.
    """

    vector: str | None = None
    width: int | None = None  # the number of features; unknown for a vector column until its rows are read
    names: dict[int, str] = field(default_factory=dict)  # of all raw features, or of those slots that have one
    text: tuple[int, ...] = ()  # the features whose values are strings
    nominal: dict[int, list[str]] = field(default_factory=dict)  # numbers that stand for categories, with their names
    precise: bool = False  # whether training holds doubles, since float32 would lose distinctions
    origins: dict[int, int] = field(default_factory=dict)  # what is subtracted from a column before it is read
    lowercase: tuple[int, ...] = ()  # the string columns that are read in lower case
    bounds: dict[int, tuple[float, float]] = field(default_factory=dict)  # a raw number outside them counts as missing
    kinds: dict[int, ColumnKind] = field(default_factory=dict)  # of the columns that are neither numbers nor text
    offset: str | None = None  # the column that is added to the margin
    missing: float | None = None  # a value that counts as missing, as NaN does

    @staticmethod
    def of_columns(names: Sequence[str], kinds: Sequence[ColumnKind]) -> "Features":
        """Return the features that raw columns with these names and kinds give."""
        specs = in_feature_order([kind.features for kind in kinds])
        return Features(
            width=len(specs),
            names=_feature_names(names, kinds),
            text=tuple(position for position, spec in enumerate(specs) if spec.categorical),
            kinds={position: kind for position, kind in enumerate(kinds) if kind not in (NUMBER, TEXT)},
        )

    @property
    def columns(self) -> list[ColumnSpec]:
        """The columns that the model reads, in order."""
        if self.vector is not None:
            return [ColumnSpec(self.vector, 0, VECTOR)]
        kinds = dict.fromkeys(self.text, TEXT) | self.kinds
        count = len(self.names) - sum(len(kind.features) - 1 for kind in self.kinds.values())
        return [ColumnSpec(self.names[i], i, kinds.get(i, NUMBER), self.origins.get(i)) for i in range(count)]

    @property
    def column_names(self) -> list[str]:
        """The names of `columns`."""
        return [column.name for column in self.columns]

    @property
    def offset_names(self) -> list[str]:
        """The name of the offset's column, if there is one."""
        return [] if self.offset is None else [self.offset]

    @property
    def additions(self) -> list[str]:
        """Those of the `ADDITIONS` that these features use."""
        return [name for name in ADDITIONS if getattr(self, name) is not None]

    def with_column_names(self, names: Sequence[str]) -> "Features":
        """Return the same features, read from raw columns of other names."""
        kinds = [column.kind for column in self.columns]
        require(len(names) == len(kinds), f"featuresCols must name the model's {len(kinds)} columns, in order")
        return replace(self, names=_feature_names(names, kinds))

    def name(self, feature: int) -> str:
        """Return what messages call the feature at this position."""
        return self.names.get(feature) or f"{self.vector}[{feature}]"

    def to_json(self) -> dict[str, Any]:
        """Return the fields as a saved model holds them. An origin is text, which no reader of JSON rounds."""
        fields = {
            "vector": self.vector,
            "width": self.width,
            "names": list(self.names.items()),
            "text": self.text,
            "nominal": list(self.nominal.items()),
            "precise": self.precise,
            "origins": [(position, str(origin)) for position, origin in self.origins.items()],
            "lowercase": self.lowercase,
            "bounds": list(self.bounds.items()),
        }
        if self.kinds:
            fields["kinds"] = [(position, kind.name) for position, kind in self.kinds.items()]
        return fields | {name: getattr(self, name) for name in self.additions}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> "Features":
        """Read what `to_json` wrote, in any version of the format."""
        return Features(
            vector=fields["vector"],
            width=fields["width"],
            names=dict(fields["names"]),
            text=tuple(fields["text"]),
            nominal=dict(fields["nominal"]),
            precise=fields.get("precise", False),
            origins={position: int(origin) for position, origin in fields.get("origins", [])},
            lowercase=tuple(fields.get("lowercase", [])),
            bounds={position: (low, high) for position, (low, high) in fields.get("bounds", [])},
            kinds={position: kind_named(name) for position, name in fields.get("kinds", [])},
            offset=fields.get("offset"),
            missing=fields.get("missing"),
        )


def in_feature_order(by_column: Sequence[Sequence[T]]) -> list[T]:
    """Flatten something that each column has for each of its features: every column's first, and then the others."""
    first = [items[0] for items in by_column]
    return first + [item for items in by_column for item in items[1:]]


def _feature_names(names: Sequence[str], kinds: Sequence[ColumnKind]) -> dict[int, str]:
    by_column = [
        [name, *(f"{name}.{spec.suffix}" for spec in kind.features[1:])]
        for name, kind in zip(names, kinds, strict=True)
    ]
    return dict(enumerate(in_feature_order(by_column)))
