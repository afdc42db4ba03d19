"""The description of an estimator's features, and of the columns that they come from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, NamedTuple, TypeVar

from sparkps.errors import ArgumentError, require
from sparkps.learn.data.derived import Block
from sparkps.learn.data.kinds import NUMBER, TEXT, VECTOR, kind_named
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, Form
from sparkps.learn.data.steps import AsMissing, Lowercase, Step, Within
from sparkps.learn.data.time_zones import UTC, TimeZone

T = TypeVar("T")
ADDITIONS = ("offset", "missing")  # the fields that no reader of a saved model may ignore


class Slots(NamedTuple):
    """The slots of a vector among other columns."""

    size: int
    names: dict[int, str]  # of those that have one


class Feature(NamedTuple):
    """One feature of a raw column."""

    position: int
    form: Form
    steps: tuple[Step, ...]  # from what the column's kind reads


class Encoding(NamedTuple):
    """How a raw column becomes features. Batches, single rows and exports all follow this."""

    column: ColumnSpec
    features: list[Feature]


@dataclass(frozen=True)
class Features:
    """A model's features: the slots of one `vector` column, or what raw columns give.

    Raw column i gives feature i. The further features of a column that gives several follow those of all columns.
    The fields are by a feature's position.
    """

    vector: str | None = None
    width: int | None = None  # the number of features; unknown for a vector column until its rows are read
    names: dict[int, str] = field(default_factory=dict)  # of all raw features, or of those slots that have one
    text: tuple[int, ...] = ()  # the features that are categories, and so have strings for values
    nominal: dict[int, list[str]] = field(default_factory=dict)  # numbers that stand for categories, with their names
    precise: bool = False  # whether training holds doubles, since float32 would lose distinctions
    origins: dict[int, int] = field(default_factory=dict)  # what is subtracted from a column before it is read
    lowercase: tuple[int, ...] = ()  # the string columns that are read in lower case
    bounds: dict[int, tuple[float, float]] = field(default_factory=dict)  # a raw number outside them counts as missing
    kinds: dict[int, ColumnKind] = field(default_factory=dict)  # of the columns that are neither numbers nor text
    offset: str | None = None  # the column that is added to the margin
    missing: float | None = None  # a value that counts as missing, as NaN does
    zone: TimeZone = UTC  # on whose clocks instants are read
    slots: dict[int, Slots] = field(default_factory=dict)  # of the raw columns that hold vectors
    structs: tuple[str, ...] = ()  # the columns that have fields which the model reads by their paths
    derived: dict[int, tuple[Block, ...]] = field(default_factory=dict)  # the columns that a pipeline's stages make

    @staticmethod
    def of_columns(names: Sequence[str], kinds: Sequence[ColumnKind]) -> "Features":
        """Return the features that raw columns with these names and kinds give."""
        specs = in_feature_order([kind.features for kind in kinds])
        return Features(
            width=len(specs),
            names=_feature_names(names, kinds),
            text=tuple(position for position, spec in enumerate(specs) if spec.form is Form.CATEGORY),
            kinds={position: kind for position, kind in enumerate(kinds) if kind not in (NUMBER, TEXT)},
        )

    @property
    def columns(self) -> list[ColumnSpec]:
        """The columns that the model reads, in order."""
        if self.vector is not None:
            return [ColumnSpec(self.vector, 0, VECTOR, size=self.width)]
        kinds = dict.fromkeys(self.text, TEXT) | self.kinds
        sizes = {position: slots.size for position, slots in self.slots.items()}
        return [
            ColumnSpec(self.names[i], i, kinds.get(i, NUMBER), self.origins.get(i), zone=self.zone, size=sizes.get(i))
            for i in range(self.reported)
        ]

    @property
    def reported(self) -> int:
        """The number of raw columns, or of a vector's slots. Importances and contributions are by those."""
        if self.vector is not None:
            return self.width or 0
        return len(self.names) - sum(len(kind.features) - 1 for kind in self.kinds.values())

    @property
    def encodings(self) -> list[Encoding]:
        """The encoding of each raw column."""
        encodings = []
        further = self.reported
        for column in self.columns:
            specs = column.kind.features
            positions = [column.position, *range(further, further + len(specs) - 1)]
            further += len(specs) - 1
            features = [
                Feature(position, spec.form, spec.steps + self._own_steps(position, column))
                for position, spec in zip(positions, specs, strict=True)
            ]
            encodings.append(Encoding(column, features))
        return encodings

    @property
    def owners(self) -> list[int]:
        """The position of each raw feature's column."""
        return in_feature_order([[column.position] * len(column.kind.features) for column in self.columns])

    def of_form(self, *forms: Form) -> list[int]:
        """Return the positions of the raw features that have one of these forms."""
        specs = in_feature_order([column.kind.features for column in self.columns]) if self.vector is None else []
        return [position for position, spec in enumerate(specs) if spec.form in forms]

    @property
    def with_terms(self) -> list[int]:
        """The positions of the features that have terms, with or without amounts."""
        return self.of_form(Form.TERMS, Form.AMOUNTS)

    @property
    def sources(self) -> list[ColumnSpec]:
        """The columns that a table must have. In place of a derived one there are its blocks', at later positions."""
        columns = self.columns
        positions = count(len(columns))
        sources = []
        for column in columns:
            blocks = self.derived.get(column.position, ())
            sources += [block.column(next(positions)) for block in blocks] or [column]
        return sources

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
        if self.derived:
            raise ArgumentError("a predictor that a pipeline gave can't be saved by itself; save the pipeline")
        fields: dict[str, Any] = {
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
        optional = {
            "kinds": [(position, kind.name) for position, kind in self.kinds.items()],
            "zone": self.zone != UTC and self.zone._asdict(),
            "slots": [(position, size, list(names.items())) for position, (size, names) in self.slots.items()],
            "structs": self.structs,
        }
        fields |= {name: value for name, value in optional.items() if value}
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
            zone=TimeZone.from_json(fields["zone"]) if "zone" in fields else UTC,
            slots={position: Slots(size, dict(names)) for position, size, names in fields.get("slots", [])},
            structs=tuple(fields.get("structs", [])),
        )

    def _own_steps(self, position: int, column: ColumnSpec) -> tuple[Step, ...]:
        """Return the steps that this model adds to those of a feature's kind."""
        steps: list[Step] = []
        if position in self.lowercase:
            steps.append(Lowercase())
        if self.missing is not None and column.kind == NUMBER:
            steps.append(AsMissing(self.missing - (column.origin or 0)))
        if position in self.bounds:
            steps.append(Within(*self.bounds[position]))
        return tuple(steps)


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
