"""Matching the columns of a fit to those of the model that it continues from.

Columns match by name, and a vector's slots do where they have names. The new model follows the new order, so the
initial model's features move to new positions.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sparkps.errors import ArgumentError, require
from sparkps.jit import Array
from sparkps.learn.data.classes import Classes
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds.times import TimeKind
from sparkps.learn.data.metadata import VectorMetadata, require_same_categories
from sparkps.learn.data.paths import matching
from sparkps.learn.data.targets import LabelSpec


class Continuation(NamedTuple):
    """How a fit reads its rows, so that they mean what the initial model's did."""

    spec: LabelSpec  # with the initial model's classes, time zone and outlier bounds
    positions: Array | None  # the new position of each of its features, or None if they are the same features


def continued(old: Features, classes: Classes, spec: LabelSpec) -> Continuation:
    """Match a fit's `spec` to the features and the learned classes of an initial model, or say why they differ."""
    new = spec.features
    if (old.vector is None) != (new.vector is None):
        learned = "a vector column" if old.vector else f"featuresCols={old.column_names}"
        raise ArgumentError(f"the initial model learned from {learned}, and so must this fit")
    if (old.offset is None) != (new.offset is None):
        had = "no offset" if old.offset is None else f"the offset {old.offset!r}"
        raise ArgumentError(f"the initial model learned with {had}, so offsetCol must be set for both or for neither")
    features, positions = _matched_slots(old, new) if new.vector else _matched_columns(old, new)
    features = replace(features, precise=old.precise or new.precise)
    return Continuation(replace(spec, features=features, classes=tuple(classes)), positions)


def with_origins_of(old: Features, new: Features) -> Features:
    """Return the new features, in which each column that the initial model has counts from the origin that it had."""
    if old.vector or new.vector:
        return new
    origins = dict(new.origins)
    for column, position in zip(old.columns, _column_positions(old, new), strict=True):
        origins.pop(position, None)
        if column.origin is not None:
            origins[position] = column.origin
    return replace(new, origins=origins)


def _column_positions(old: Features, new: Features) -> list[int]:
    """Return the new position of each of the initial model's columns."""
    names = new.column_names
    found = {name: matching(name, names) for name in old.column_names}
    lacking = [name for name, matches in found.items() if len(matches) != 1]
    require(
        not lacking,
        f"featuresCols lacks {', '.join(map(repr, lacking))}, which the initial model learned from; "
        "a continued fit may add columns and change their order, but not drop any",
    )
    positions = [names.index(name) for (name,) in found.values()]
    require(len(set(positions)) == len(positions), "the initial model's columns differ only in case; spell them so")
    return positions


def _matched_columns(old: Features, new: Features) -> tuple[Features, Array | None]:
    encodings = new.encodings
    moves = {}
    for before, position in zip(old.encodings, _column_positions(old, new), strict=True):
        _require_same_reading(old, before.column.position, new, position)
        for feature, moved in zip(before.features, encodings[position].features, strict=True):
            moves[feature.position] = moved.position
    has_times = any(isinstance(kind, TimeKind) for kind in old.kinds.values())
    features = replace(
        new,
        zone=old.zone if has_times else new.zone,
        bounds={moves[position]: bounds for position, bounds in old.bounds.items()},
    )
    if len(moves) == len(new.names) and all(before == after for before, after in moves.items()):
        return features, None
    return features, np.array([moves[position] for position in range(len(moves))])


def _require_same_reading(old: Features, before: int, new: Features, after: int) -> None:
    """Refuse a column, at these positions, that the new fit would read in another way than the initial model."""
    learned = old.columns[before]
    given = new.columns[after]
    require(
        learned.kind == given.kind,
        f"the initial model learned {given.what} as {learned.kind.name}, and this fit would read it as "
        f"{given.kind.name}; give it the same type, and the same categoricalCols and textCols",
    )
    require(
        (before in old.lowercase) == (after in new.lowercase),
        f"{given.what} must be in lowercaseCols just if the initial model had it there",
    )
    require(
        learned.size == given.size,
        f"{given.what} has vectors of size {given.size}, and the initial model learned size {learned.size}",
    )
    if before in old.slots:
        slots = VectorMetadata(old.slots[before].names, {})
        slots.require_same(VectorMetadata(new.slots[after].names, {}), given.name)
    require_same_categories(old.nominal.get(before, []), new.nominal.get(after, []), given.what)


def _matched_slots(old: Features, new: Features) -> tuple[Features, Array | None]:
    assert new.vector is not None
    by_name = {name: slot for slot, name in new.names.items()}
    all_are_named = len(set(old.names.values())) == old.width and len(by_name) == len(new.names)
    if not all_are_named or old.names == new.names or not by_name.keys() >= set(old.names.values()):
        VectorMetadata(old.names, old.nominal).require_same(VectorMetadata(new.names, new.nominal), new.vector)
        return replace(new, width=old.width), None
    positions = [by_name[old.names[slot]] for slot in range(len(old.names))]
    for slot, categories in old.nominal.items():
        what = f"{old.names[slot]!r} in column {new.vector!r}"
        require_same_categories(categories, new.nominal.get(positions[slot], []), what)
    return new, np.array(positions)
