"""Stochastic gradient descent on a worker's copy of the rows that one step uses (Mikolov and others, 2013).

A prediction takes an input x: a neighbour's vector in skip-gram, the mean of all neighbours' in CBOW. Its
loss is −log σ(x·o) for the output vector o of the word at the centre, and −log σ(−x·o) for that of each
negative sample. All predictions of a centre share their negative samples and are made at once, as a small
product of matrices whose rows stay in registers (Ji and others, 2016).
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, prefetch, uniform
from sparkps.kernels.elementary import exp, softplus
from sparkps.kernels.simd import LANES, add, broadcast, horizontal_sum, load, multiply_add, padded, store

_GROUP = 3  # targets that are scored, and then moved, in one pass over the inputs
# The curves are tabulated for scores within ±_REACH, at _DENSITY points a unit.
_REACH = 8
_DENSITY = 128
_SIGMOID = 0  # the columns of `_curves`
_SOFTPLUS = 1
_BATCH = 16  # the most neighbours that are predicted at once; the sum of many more gradients would overshoot
_MEAN = 0  # the rows of `_Scratch.vectors`
_CHANGE = 1


class Text(NamedTuple):
    """A step's sentences and negative samples, as row numbers. Sentence i has `words[offsets[i] : offsets[i + 1]]`.

    `negatives` is shuffled, and at least as long as `words`. The centres' k-th negative samples are read from
    it in turn, so each word is a sample as often as it should be, which independent draws would give only on
    average.
    """

    offsets: Array
    words: Array
    negatives: Array


class SGDParams(NamedTuple):
    """The options of one step. The learning rate goes in a line from `first_rate` to `last_rate`."""

    cbow: bool
    window: int
    negatives: int
    first_rate: float
    last_rate: float
    seed: int


class _Scratch(NamedTuple):
    """The kernels' working memory, since they can't allocate."""

    targets: Array  # the centre, then the negative samples, filled up to whole groups
    gains: Array  # for each target: the rate, with the sign of its label, or 0 if it isn't to count
    rows: Array  # the inputs of the predictions at hand
    steps: Array  # for each of those, and each target of a group: how far the two move along each other
    vectors: Array  # for CBOW: the neighbours' mean, and its change
    curves: Array


def descend(inputs: Array, outputs: Array, text: Text, params: SGDParams) -> tuple[float, int]:
    """Train both `padded` matrices in place. Return the summed loss, and the number of predictions."""
    size = math.ceil((1 + params.negatives) / _GROUP) * _GROUP
    scratch = _Scratch(
        np.zeros(size, np.int64),
        np.zeros(size, np.float32),
        np.zeros(_BATCH, np.int64),
        np.zeros((_BATCH, _GROUP), np.float32),
        padded(2, inputs.shape[1]),
        _curves(),
    )
    return _descend(inputs, outputs, text, params, scratch)


@cache
def _curves() -> Array:
    """Return, for a negative sample with each score s: σ(s), and what its loss has beyond max(s, 0)."""
    scores = np.linspace(-_REACH, _REACH, 2 * _REACH * _DENSITY + 1)
    return np.column_stack([1 / (1 + exp(-scores)), softplus(-np.abs(scores))]).astype(np.float32)


@kernel
def _descend(inputs: Array, outputs: Array, text: Text, params: SGDParams, scratch: _Scratch) -> tuple[float, int]:
    words = text.words
    vectors = scratch.vectors
    loss = 0.0
    predictions = 0
    for sentence in range(len(text.offsets) - 1):
        start = text.offsets[sentence]
        end = text.offsets[sentence + 1]
        if end - start < 2:  # A lone word has no neighbours.
            continue
        for centre in range(start, end):
            _choose_targets(text, centre, params, scratch)
            _fetch_ahead(inputs, outputs, text, min(centre + 1, len(words) - 1), params)
            reach = 1 + int(uniform(params.seed, centre) * params.window)  # Nearer neighbours count more often.
            first = max(start, centre - reach)
            last = min(end, centre + reach + 1)
            if params.cbow:
                vectors[:] = 0
                scratch.rows[0] = _CHANGE
                for at in range(first, last):
                    if at != centre:
                        _add(vectors, _MEAN, inputs, words[at], 1 / (last - first - 1))
                _add(vectors, _CHANGE, vectors, _MEAN, 1.0)
                loss += _predict(vectors, 1, outputs, scratch)
                predictions += 1
                _add(vectors, _CHANGE, vectors, _MEAN, -1.0)
                for at in range(first, last):
                    if at != centre:
                        _add(inputs, words[at], vectors, _CHANGE, 1.0)
            else:
                for batch in range(first, last - 1, _BATCH):
                    count = min(_BATCH, last - 1 - batch)
                    for i in range(count):
                        at = batch + i
                        scratch.rows[i] = words[at if at < centre else at + 1]
                    loss += _predict(inputs, count, outputs, scratch)
                    predictions += count
    return loss, predictions


@kernel
def _sample(negatives: Array, centre: int, k: int, params: SGDParams) -> int:
    """Return the k-th negative sample, from 1, of a centre."""
    index = centre + (k - 1) * (len(negatives) // params.negatives)
    return negatives[index if index < len(negatives) else index - len(negatives)]


@kernel
def _choose_targets(text: Text, centre: int, params: SGDParams, scratch: _Scratch) -> None:
    """Set a centre's targets and their gains. A negative sample that is the centre's own word doesn't count."""
    word = text.words[centre]
    rate = params.first_rate + (params.last_rate - params.first_rate) * centre / len(text.words)
    scratch.targets[0] = word
    scratch.gains[0] = rate
    for k in range(1, 1 + params.negatives):
        sample = _sample(text.negatives, centre, k, params)
        scratch.targets[k] = sample
        scratch.gains[k] = -rate if sample != word else 0.0


@kernel
def _fetch_ahead(inputs: Array, outputs: Array, text: Text, centre: int, params: SGDParams) -> None:
    """Prefetch the rows that a centre is the first to use."""
    _fetch(inputs[text.words[min(centre + params.window, len(text.words) - 1)]])
    _fetch(outputs[text.words[centre]])
    for k in range(1, 1 + params.negatives):
        _fetch(outputs[_sample(text.negatives, centre, k, params)])


@kernel
def _fetch(row: Array) -> None:
    for j in range(0, len(row), LANES):
        prefetch(row, j)


@kernel
def _predict(source: Array, count: int, outputs: Array, scratch: _Scratch) -> float:
    """Move the targets' outputs, and the first `count` of `scratch.rows` in `source`. Return their loss."""
    targets = scratch.targets
    gains = scratch.gains
    rows = scratch.rows
    steps = scratch.steps
    loss = np.float32(0)
    for k in range(0, len(targets), _GROUP):
        a, b, c = targets[k], targets[k + 1], targets[k + 2]
        for i in range(count):
            dot_a = dot_b = dot_c = broadcast(0)
            for j in range(0, source.shape[1], LANES):
                x = load(source, rows[i], j)
                dot_a = multiply_add(x, load(outputs, a, j), dot_a)
                dot_b = multiply_add(x, load(outputs, b, j), dot_b)
                dot_c = multiply_add(x, load(outputs, c, j), dot_c)
            steps[i, 0], steps[i, 1], steps[i, 2] = horizontal_sum(dot_a), horizontal_sum(dot_b), horizontal_sum(dot_c)
        for i in range(count):
            steps[i, 0], loss_a = _sigmoid_step(steps[i, 0], gains[k], scratch.curves)
            steps[i, 1], loss_b = _sigmoid_step(steps[i, 1], gains[k + 1], scratch.curves)
            steps[i, 2], loss_c = _sigmoid_step(steps[i, 2], gains[k + 2], scratch.curves)
            loss += loss_a + loss_b + loss_c
        for j in range(0, source.shape[1], LANES):
            old_a, old_b, old_c = load(outputs, a, j), load(outputs, b, j), load(outputs, c, j)
            move_a = move_b = move_c = broadcast(0)
            for i in range(count):
                x = load(source, rows[i], j)
                by_a, by_b, by_c = broadcast(steps[i, 0]), broadcast(steps[i, 1]), broadcast(steps[i, 2])
                move_a = multiply_add(by_a, x, move_a)
                move_b = multiply_add(by_b, x, move_b)
                move_c = multiply_add(by_c, x, move_c)
                x = multiply_add(by_a, old_a, multiply_add(by_b, old_b, multiply_add(by_c, old_c, x)))
                store(source, rows[i], j, x)
            _move(outputs, a, j, move_a)  # Two targets may be the same row, so each is read again.
            _move(outputs, b, j, move_b)
            _move(outputs, c, j, move_c)
    return loss  # type: ignore[return-value]


@kernel
def _sigmoid_step(score: np.float32, gain: np.float32, curves: Array) -> tuple[np.float32, np.float32]:
    """Return the step that a target and an input take along each other, and their loss."""
    wrong = -score if gain > 0 else score
    bounded = min(wrong, np.float32(_REACH)) if wrong > np.float32(-_REACH) else np.float32(-_REACH)  # also for NaN
    index = np.uint64(np.int32(bounded * np.float32(_DENSITY) + np.float32(_REACH * _DENSITY + 0.5)))
    loss = max(wrong, np.float32(0)) + curves[index, _SOFTPLUS]
    return gain * curves[index, _SIGMOID], loss if gain != 0 else np.float32(0)


@kernel
def _move(matrix: Array, row: int, j: int, change: object) -> None:
    """Add a SIMD vector to a row, from column j on."""
    store(matrix, row, j, add(change, load(matrix, row, j)))


@kernel
def _add(target: Array, to: int, source: Array, row: int, factor: float) -> None:
    """Add `factor` times a row of `source` to the row `to` of `target`."""
    for j in range(0, target.shape[1], LANES):
        store(target, to, j, multiply_add(broadcast(factor), load(source, row, j), load(target, to, j)))
