"""Monotone and interaction constraints: which features they are about, and their form in kernels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from sparkps.errors import ArgumentError, require
from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import DatasetStats

_WORD_BITS = 64
_MONOTONE = "monotoneConstraints"
_INTERACTION = "interactionConstraints"


@dataclass(frozen=True)
class Constraints:
    """A fit's constraints, by the features' positions."""

    directions: tuple[tuple[int, int], ...] = ()  # a feature, and 1 if margins rise with it, -1 if they fall, or 0
    lists: tuple[tuple[int, ...], ...] = ()  # All features on a path are in one of these, or are one and the same.
    vector: str | None = None  # the column that has the features, if one has all
    owners: tuple[int, ...] = ()  # otherwise, each raw feature's column

    @staticmethod
    def of(
        features: Features, monotone: Mapping[str | int, int], interaction: Sequence[Sequence[str | int]]
    ) -> "Constraints":
        """Return the constraints that the two Params describe."""
        positions = {
            name: position
            for position, name in features.names.items()
            if features.vector or position < features.reported
        }
        directions: dict[int, int] = {}
        for key, direction in monotone.items():
            feature = _position(features, positions, key, _MONOTONE)
            name = features.name(feature)
            require(directions.setdefault(feature, direction) == direction, f"{_MONOTONE} gives {name!r} two signs")
            if direction and (feature in features.text or feature in features.nominal):
                raise ArgumentError(f"{_MONOTONE} names {name!r}, which is categorical, so its values have no order")
            if direction and feature in features.kinds:
                raise ArgumentError(
                    f"{_MONOTONE} names {name!r}, which holds {features.kinds[feature].name}, not numbers"
                )
        lists = (tuple(_position(features, positions, key, _INTERACTION) for key in keys) for keys in interaction)
        owners = () if features.vector else tuple(features.owners)
        return Constraints(tuple(directions.items()), tuple(lists), features.vector, owners)

    @property
    def is_monotone(self) -> bool:
        """Whether margins must rise or fall with some feature."""
        return any(direction for _, direction in self.directions)

    def check(self, stats: DatasetStats) -> None:
        """Raise if the constraints don't fit the rows, whose width and classes are known only once they are read."""
        if self.is_monotone and len(stats.classes) > 2:
            raise ArgumentError(f"{_MONOTONE} is for a number or two classes, and the label has {len(stats.classes)}")
        last_slots = {
            _MONOTONE: max((feature for feature, _ in self.directions), default=-1),
            _INTERACTION: max((feature for listed in self.lists for feature in listed), default=-1),
        }
        for param, slot in last_slots.items():
            if slot >= stats.width:
                raise ArgumentError(f"{param} names slot {slot}, but column {self.vector!r} has {stats.width} slots")

    def by_feature(self, terms: Mapping[int, tuple[int, str]]) -> "Constraints":
        """Return the constraints whose lists have all features of their columns, which may always interact."""
        if not self.lists:
            return self
        members: dict[int, list[int]] = {}
        for feature, column in chain(enumerate(self.owners), ((term, own) for term, (own, _) in terms.items())):
            members.setdefault(column, []).append(feature)
        lists = [tuple(each for column in listed for each in members.get(column, [column])) for listed in self.lists]
        return replace(self, lists=(*lists, *(tuple(own) for own in members.values() if len(own) > 1)))

    def directions_of(self, features: Array) -> Array:
        """Return 1, -1 or 0 for each of the features."""
        directions = np.zeros(len(features), np.int8)
        for sign in (1, -1):
            directions[np.isin(features, [feature for feature, own in self.directions if own == sign])] = sign
        return directions

    def memberships_of(self, features: Array) -> Array:
        """Return int64 words for each of the features, with a bit for each list that has it."""
        words = np.zeros((len(features), -(-len(self.lists) // _WORD_BITS)), np.uint64)
        for number, listed in enumerate(self.lists):
            word, bit = divmod(number, _WORD_BITS)
            words[np.isin(features, listed), word] |= np.uint64(1 << bit)
        return words.view(np.int64)


UNCONSTRAINED = Constraints()


def _position(features: Features, positions: dict[str, int], key: str | int, param: str) -> int:
    """Return the position of the feature that has this name, or else this number, which JSON may have made text."""
    if isinstance(key, str) and key in positions:
        return positions[key]
    number = str(key)
    if features.vector is None:
        if number.isdecimal() and int(number) < features.reported:
            return int(number)
        raise ArgumentError(f"{param} names {key!r}, which isn't among featuresCols")
    if number.startswith(f"{features.vector}["):  # as `Features.name` has it
        number = number[len(features.vector) + 1 :].removesuffix("]")
    if number.isdecimal():
        return int(number)
    raise ArgumentError(f"{param} names {key!r}, but column {features.vector!r} has no slot of that name")
