"""The gradient of all workers' batches joined, and its norm, as every worker gets them in a step."""

import math
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from sparkps.client.worker import Worker
from sparkps.jit import Array
from sparkps.kernels.keys import bucket_owners
from sparkps.learn.loop.gradients import Gradient, ParameterSpec, sum_by_row
from sparkps.learn.loop.trainable import Arrays
from sparkps.store.collectives import Reduction

_FLAGS = 3  # for each parameter, the workers that give a whole gradient, that give rows, and that have edited it
_WHOLE, _ROWS, _EDITED = range(_FLAGS)
_NORM_EPSILON = 1e-6  # as in torch.nn.utils.clip_grad_norm_

_Rows = list[list[Array]]  # for each keyed table, its keys and their gradients


class Joined(NamedTuple):
    """The outcome of a step's exchange."""

    gradients: dict[str, Gradient]  # of the parameters that any worker has one for; their rows are distinct
    edited: list[str]  # the parameters that any worker's model has written to


class GradientJoiner:
    """Sums the workers' gradients. Every worker must make the same calls in each step, whether or not it has rows."""

    def __init__(self, worker: Worker, specs: dict[str, ParameterSpec]) -> None:
        self._worker = worker
        self._keyed = {name: spec for name, spec in specs.items() if spec.is_keyed}
        self._held = {name: spec for name, spec in specs.items() if not spec.is_keyed}
        ends = np.cumsum([0, *(math.prod(spec.shape) for spec in self._held.values())]).tolist()
        self._slices = {name: slice(*span) for name, span in zip(self._held, pairwise(ends), strict=True)}
        self._size = ends[-1]
        self._dtype = np.result_type(np.float32, *{spec.dtype for spec in self._held.values()})

    def join(self, gradients: dict[str, Gradient], weight: float, edited: Iterable[str]) -> Joined:
        """Return the sum of the workers' gradients, each times its `weight`, for the parameters that aren't keyed."""
        flat = np.zeros(self._size + _FLAGS * len(self._held), self._dtype)
        flags = flat[self._size :].reshape(-1, _FLAGS)
        for index, name in enumerate(self._held):
            flags[index, _EDITED] = name in edited
            if name in gradients:
                flags[index, _WHOLE if gradients[name].rows is None else _ROWS] = 1
                self._write(flat[self._slices[name]], name, gradients[name], weight)
        total = self._sum(flat)
        all_flags = total[self._size :].reshape(-1, _FLAGS).tolist()
        joined = {}
        for (name, spec), counts in zip(self._held.items(), all_flags, strict=True):
            values = total[self._slices[name]].reshape(spec.shape).astype(spec.dtype, copy=False)
            if counts[_WHOLE]:
                joined[name] = Gradient(None, values)
            elif counts[_ROWS]:
                rows = self._listed_rows(len(values), gradients.get(name))
                joined[name] = Gradient(rows, values[rows])
        return Joined(joined, [name for name, counts in zip(self._held, all_flags, strict=True) if counts[_EDITED]])

    def join_edits(self, before: Arrays, edited: Arrays, names: list[str]) -> Arrays:
        """Return the named parameters, where each value that workers have written to is the mean of theirs."""
        merged = {}
        for name in names:
            own = edited.get(name, before[name])
            changed = own != before[name]
            sums, counts = self._sum(np.stack([own * changed, changed], dtype=np.float64))
            merged[name] = np.where(counts > 0, sums / np.maximum(counts, 1), before[name]).astype(own.dtype)
        return merged

    def norm(self, joined: Joined, gradients: dict[str, Gradient], weight: float) -> float:
        """Return the norm of the joined gradient. This worker's `gradients` add its part of the keyed tables'."""
        squares = sum(_sum_of_squares(gradient.values) for gradient in joined.gradients.values())
        if self._keyed:
            own = []
            for name, spec in self._keyed.items():
                keys, sums = sum_by_row([gradients[name]] if name in gradients else [], math.prod(spec.shape[1:]))
                own.append([keys, sums * weight])
            reduction = Reduction(partial(_cut, self._worker.num_shards), _merge, _squares_of_rows, sum)
            squares += self._worker.reduce(reduction, own)
        return math.sqrt(squares)

    def _write(self, target: Array, name: str, gradient: Gradient, weight: float) -> None:
        if gradient.rows is None:
            np.multiply(gradient.values.reshape(-1), weight, out=target)
        else:
            by_row = target.reshape(self._held[name].shape[0], -1)
            rows, sums = sum_by_row([gradient], by_row.shape[1])
            by_row[rows] = sums * weight

    def _listed_rows(self, count: int, own: Gradient | None) -> Array:
        """Return the rows that any worker's gradient lists, also where they sum to zero."""
        listed = np.zeros(count, np.float32)
        if own is not None:
            listed[own.rows] = 1
        return np.flatnonzero(self._sum(listed))

    def _sum(self, values: Array) -> Array:
        return self._worker.all_reduce(values) if self._worker.size > 1 and values.size else values


def norm_of(gradients: dict[str, Gradient]) -> float:
    """Return the norm of one batch's gradients."""
    squares = 0.0
    for gradient in gradients.values():
        values = gradient.values
        if gradient.rows is not None:
            _, values = sum_by_row([gradient], math.prod(values.shape[1:]))
        squares += _sum_of_squares(values)
    return math.sqrt(squares)


def clipped(gradients: dict[str, Gradient], norm: float, limit: float) -> dict[str, Gradient]:
    """Scale gradients by the factor that brings a gradient of this `norm` within the `limit`."""
    factor = limit / (norm + _NORM_EPSILON)
    if factor >= 1:
        return gradients
    return {name: Gradient(rows, values * factor) for name, (rows, values) in gradients.items()}


def _sum_of_squares(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())


def _cut(shards: int, tables: _Rows, bounds: Sequence[int]) -> list[_Rows]:
    """Give each run of shards the rows whose keys it owns."""
    pieces: list[_Rows] = [[] for _ in bounds[1:]]
    for keys, values in tables:
        runs = np.searchsorted(bounds, bucket_owners(keys, shards), side="right") - 1
        for run, piece in enumerate(pieces):
            chosen = runs == run
            piece.append([keys[chosen], values[chosen]])
    return pieces


def _merge(pieces: list[_Rows]) -> _Rows:
    merged = []
    for parts in zip(*pieces, strict=True):
        gradients = [Gradient(keys, values) for keys, values in parts]
        merged.append(list(sum_by_row(gradients, gradients[0].values.shape[1])))
    return merged


def _squares_of_rows(memory: dict[str, Any], pieces: list[_Rows]) -> float:
    return sum(_sum_of_squares(values) for _, values in _merge(pieces))
