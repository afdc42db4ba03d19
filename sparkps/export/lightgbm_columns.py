"""A forest's features in terms of the raw columns that LightGBM gets, which has no encodings of its own.

The steps from a raw column to a feature are run here: on each of its categories, or in a search for the raw number at
which a split changes sides.
"""

import json
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.errors import ArgumentError
from sparkps.export.models import inexpressible
from sparkps.jit import Array
from sparkps.learn.data.derived import Block
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds import IDS, NUMBER, TEXT, VECTOR
from sparkps.learn.data.steps import Step, through
from sparkps.learn.pipelines.steps import AsSlot, Index, OneHot, Scale
from sparkps.learn.trees import codes
from sparkps.learn.trees.forest import Forest

LIGHTGBM = "LightGBM"
_MOST_CATEGORY = 1 << 20  # A split has a bit for each whole number up to its greatest.
_SIGN_FREE = np.int64(2**63 - 1)
_NUMBER_OR_FLAG = re.compile(r"-?(0|[1-9]\d*)(\.\d+(E-?\d+)?)?|true|false")


class Source(NamedTuple):
    """Where a feature comes from: a column that is read as a number, or as categories."""

    column: int  # among LightGBM's
    scales: tuple[tuple[float, float], ...] = ()  # each shift and factor that a number goes through
    # For each category, and then for any other value and for a null: the feature's value, or its code if it has codes
    values: Array | None = None


class RawColumns:
    """LightGBM's columns.

    Attributes:
        names: Their names, in order.
        categories: For those that pandas must hold as `category`, by position: the values, in the order of their codes.
    """

    def __init__(self, forest: Forest, features: Features) -> None:
        self._forest = forest
        self._features = features
        self.categories: dict[int, list[Any]] = {}
        self._blocks = {
            column.position: features.derived.get(column.position) or (self._plain(column.position),)
            for column in features.columns
        }
        blocks = [block for own in self._blocks.values() for block in own]
        self.names = list(dict.fromkeys(block.name for block in blocks))
        readings: dict[str, Any] = {}
        for block in blocks:
            if block.kind == VECTOR and len(self.names) > 1:
                raise _refusal(f"the vectors of column {block.name!r} beside other columns")
            labels = block.steps[0].labels if block.steps and isinstance(block.steps[0], Index) else None
            if readings.setdefault(block.name, (block.kind, labels)) != (block.kind, labels):
                raise _refusal(f"that column {block.name!r} is read in two ways")
        for position, own in self._blocks.items():
            for block in own:
                if (categories := self._categories_of(position, block)) is not None:
                    self.categories[self.names.index(block.name)] = categories
        if blocks[0].kind == VECTOR:
            named = {} if features.derived else features.names
            self.names = [named.get(slot) or f"{blocks[0].name}_{slot}" for slot in range(blocks[0].size or 0)]

    def source_of(self, feature: int) -> Source:
        """Return where one of the forest's features comes from."""
        block, slot = self._block_of(feature)
        column = slot if block.kind == VECTOR else self.names.index(block.name)
        known = self._forest.categories.get(feature)
        if block.kind in (TEXT, IDS):
            return Source(column, values=np.append(np.arange(len(known or ()) + 1), np.nan))
        steps = [step for step in block.steps if not isinstance(step, AsSlot)]
        scales = tuple((step.shifts[slot], step.factors[slot]) for step in steps if isinstance(step, Scale))
        values = self._values_by_category(block, [step for step in steps if not isinstance(step, Scale)], slot)
        if values is None and known is None:
            return Source(column, scales)
        if values is None:
            if scales or not all(value.is_integer() and 0 <= value < _MOST_CATEGORY for value in known or ()):
                raise _refusal(f"the categories of {self._features.name(feature)!r}, which aren't small whole numbers")
            values = np.append(np.arange(max(known or [0]) + 1), [-1, np.nan])
        values = scaled(values, scales).astype(self._forest.nodes.dtype["threshold"])
        return Source(column, values=values if known is None else codes.number_codes(values, np.array(known)))

    def _plain(self, position: int) -> Block:
        features = self._features
        column = features.columns[position]
        if column.kind not in (NUMBER, TEXT, IDS, VECTOR):
            raise _refusal(f"{column.what}, which holds {column.kind.name}")
        if position in features.lowercase:
            raise _refusal(f"that {column.what} is read in lower case")
        if column.origin is not None:
            raise _refusal(f"{column.what}, whose numbers have more digits than a double")
        return Block(column.name, column.kind, slots=column.size, size=column.size)

    def _categories_of(self, position: int, block: Block) -> list[Any] | None:
        if block.kind in (TEXT, IDS):
            known = self._forest.categories.get(position, [])
            return known if block.kind == TEXT else list(map(int, known))
        if not block.steps or not isinstance(index := block.steps[0], Index):
            return None
        return list(_spellings(index))

    def _block_of(self, feature: int) -> tuple[Block, int]:
        """Return the block that has a feature, and the feature's slot in it."""
        if self._features.vector is None:
            block, *others = self._blocks[self._forest.terms.get(feature, (feature,))[0]]
            if others or block.slots is not None or self._features.columns[feature].kind not in (NUMBER, block.kind):
                raise _refusal(f"what the pipeline's stages make of column {block.name!r}")
            return block, 0
        for block in self._blocks[0]:
            if feature < (block.slots or 0):
                break
            feature -= block.slots or 0
        return block, feature

    def _values_by_category(self, block: Block, steps: list[Step], slot: int) -> Array | None:
        """Return `Source.values` before any scaling, if an indexer or an encoder reads the column."""
        if not steps:
            return None
        first = steps[0]
        if isinstance(first, Index):
            values: Any = pa.array([*_spellings(first).values(), None, None], pa.string())
        else:
            assert isinstance(first, OneHot)
            values = np.append(np.arange(first.categories, dtype=np.float64), [-1, -1])
        keeping = tuple(replace(step, keeps=True) for step in steps if isinstance(step, Index | OneHot))
        result = through(keeping, values)
        return np.asarray(result if result.ndim == 1 else result[:, slot].toarray()[:, 0])


def _spellings(index: Index) -> dict[Any, str]:
    """Return the string for each value that an indexer's column may have. It doesn't say if it has read numbers."""
    spellings: dict[Any, str] = {label: label for label in index.labels}
    if all(map(_NUMBER_OR_FLAG.fullmatch, index.labels)):
        spellings |= {json.loads(text): text for text in index.indices}
    return spellings


def scaled(values: Array, scales: tuple[tuple[float, float], ...]) -> Array:
    """Return numbers after these shifts and factors."""
    for shift, factor in scales:
        values = (values - shift) * factor
    return values


def raw_thresholds(thresholds: Array, scales: tuple[tuple[float, float], ...]) -> Array:
    """Return the greatest double that is at most each threshold, once it is scaled and rounded to their type."""
    low, high = (np.full(len(thresholds), _as_ordered(np.array(end).view(np.int64))) for end in (-np.inf, np.inf))
    with np.errstate(over="ignore", invalid="ignore"):
        while (is_open := low < high).any():
            middle = (low >> 1) + (high >> 1) + ((low | high) & 1)
            passes = scaled(_as_ordered(middle).view(np.float64), scales).astype(thresholds.dtype) <= thresholds
            low, high = np.where(passes, middle, low), np.where(passes | ~is_open, high, middle - 1)
    return _as_ordered(low).view(np.float64)


def _as_ordered(bits: Array) -> Array:
    """Turn the bits of doubles into integers that sort as the doubles do, or those back into bits."""
    return np.asarray(bits ^ ((bits >> 63) & _SIGN_FREE))


def _refusal(what: str) -> ArgumentError:
    return inexpressible(LIGHTGBM, what, "use to_onnx")
