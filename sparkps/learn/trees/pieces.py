"""Histograms as lists of their non-empty bins, and how those are cut and summed on their way to the shards."""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array, kernel, uniform
from sparkps.learn.trees.edges import first_at_least
from sparkps.learn.trees.fixed_point import COUNT, GRADIENT, HESSIAN
from sparkps.store.buffers import allocate

# The columns of `Histograms.heads`: a histogram's node, the start and stop of its entries, and from
# HEAD_TOTALS on its totals, which are always exact. Quantized histograms then have a unit for each sum.
HEAD_NODE, HEAD_START, HEAD_STOP, HEAD_TOTALS = range(4)
_WINDOW = 256  # bins that a merge sums at a time
_BLOCK = 256  # quantized entries that share their units


class Histograms(NamedTuple):
    """Bins of a level's built nodes, in ascending order; others are empty. A node is the sum of any number of them."""

    heads: Array  # a row for each histogram
    bins: Array  # of each entry
    sums: Array  # (entries, 2 or 3): int32, or int64 where that is too small, or int8 or int16 if quantized


def bin_dtype(bins: int) -> np.dtype:
    """Return the type of the numbers of so many bins."""
    return np.dtype(np.uint16 if bins <= 2**16 else np.uint32)


def cut(histograms: Histograms, bounds: Array) -> list[Histograms]:
    """Return the histograms of the bins from each of `bounds` up to the next. No bin may lie outside those."""
    heads, bins, sums = histograms
    count = len(bounds) - 1
    if count == 1:
        return [histograms]
    new_heads = np.empty((count * len(heads), heads.shape[1]), np.int64)
    new_bins = allocate(bins.shape, bins.dtype)
    new_sums = allocate(sums.shape, sums.dtype)
    spans = np.empty((count, 4), np.int64)
    _cut(heads, bins, sums.ravel(), sums.shape[1], bounds, new_heads, new_bins, new_sums.ravel(), spans)
    return [
        Histograms(new_heads[first_head:head_stop], new_bins[start:stop], new_sums[start:stop])
        for first_head, head_stop, start, stop in spans.tolist()
    ]


@kernel
def _cut(
    heads: Array,
    bins: Array,
    sums: Array,
    columns: int,
    bounds: Array,
    new_heads: Array,
    new_bins: Array,
    new_sums: Array,
    spans: Array,
) -> None:
    """Copy the histograms piece by piece, and write the spans of each piece's heads and entries. Sums are flat."""
    head = entry = 0
    for piece in range(len(spans)):
        first_head = head
        first_entry = entry
        for old in heads:
            start = first_at_least(bins, old[HEAD_START], old[HEAD_STOP], bounds[piece])
            stop = first_at_least(bins, start, old[HEAD_STOP], bounds[piece + 1])
            if start == stop and not old[HEAD_TOTALS + HESSIAN]:
                continue
            _copy(old, new_heads[head])
            _copy(bins[start:stop], new_bins[entry:])
            _copy(sums[columns * start : columns * stop], new_sums[columns * entry :])
            new_heads[head, HEAD_START] = entry - first_entry
            entry += stop - start
            new_heads[head, HEAD_STOP] = entry - first_entry
            head += 1
        spans[piece, 0] = first_head
        spans[piece, 1] = head
        spans[piece, 2] = first_entry
        spans[piece, 3] = entry


@kernel
def _copy(source: Array, target: Array) -> None:
    for i in range(len(source)):
        target[i] = source[i]


def joined(lists: list[Histograms]) -> Histograms:
    """Return the histograms of several workers or threads as one list, not quantized, in the order of their nodes."""
    lists = [_restored(each) if each.sums.itemsize < 4 else each for each in lists]
    if len(lists) == 1:
        return lists[0]
    all_heads, all_bins, all_sums = zip(*lists, strict=True)
    heads = np.concatenate(all_heads)
    sizes = np.array([*map(len, all_heads), *map(len, all_bins)]).reshape(2, -1)
    entries = _shift_spans(heads, sizes)
    bins = allocate((entries,), all_bins[0].dtype)
    sums = allocate((entries, all_sums[0].shape[1]), np.result_type(*{each.dtype for each in all_sums}))
    np.concatenate(all_bins, out=bins)
    np.concatenate(all_sums, out=sums)
    return Histograms(heads.take(heads[:, HEAD_NODE].argsort(), 0), bins, sums)


@kernel
def _shift_spans(heads: Array, sizes: Array) -> int:
    """Make the spans count from the first list. `sizes` has each list's heads, then its entries. Return all entries."""
    head = entries = 0
    for number in range(sizes.shape[1]):
        for _ in range(sizes[0, number]):
            heads[head, HEAD_START] += entries
            heads[head, HEAD_STOP] += entries
            head += 1
        entries += sizes[1, number]
    return entries


def merged(lists: list[Histograms]) -> Histograms:
    """Return the sum of several lists, with one histogram for each node."""
    heads, bins, sums = joined(lists)
    new_bins = allocate((len(bins) + 1,), bins.dtype)  # An empty bin is written past the last entry.
    for dtype in (np.int32, np.int64):
        new_heads = np.zeros(heads.shape, np.int64)
        new_sums = allocate((len(new_bins), sums.shape[1]), np.dtype(dtype))
        window = np.zeros((_WINDOW, 3), np.int64)
        nodes, entries, fits = _merge(heads.copy(), bins, sums, window, new_heads, new_bins, new_sums)
        if fits:
            break
    return Histograms(new_heads[:nodes], new_bins[:entries], new_sums[:entries])


@kernel
def _merge(
    heads: Array, bins: Array, sums: Array, window: Array, new_heads: Array, new_bins: Array, new_sums: Array
) -> tuple[int, int, bool]:
    """Sum each node's histograms, using up `heads`. Return the numbers of nodes and entries, and whether all fit."""
    nodes = entries = stop = 0
    while stop < len(heads):
        first = stop
        new = new_heads[nodes]
        new[HEAD_NODE] = heads[first, HEAD_NODE]
        while stop < len(heads) and heads[stop, HEAD_NODE] == new[HEAD_NODE]:
            for column in range(HEAD_TOTALS, len(new)):
                new[column] += heads[stop, column]
            stop += 1
        new[HEAD_START] = entries
        while True:
            base = _fill_window(heads[first:stop], bins, sums, window)
            if base < 0:
                break
            filled, fits = _drain_window(window, base, new_bins[entries:], new_sums[entries:])
            if not fits:
                return 0, 0, False
            entries += filled
        new[HEAD_STOP] = entries
        nodes += 1
    return nodes, entries, True


@kernel
def _fill_window(heads: Array, bins: Array, sums: Array, window: Array) -> int:
    """Add the histograms' lowest bins to `window`, and move their starts on. Return its first bin, or -1 at the end."""
    base: int = -1
    for head in heads:
        if head[HEAD_START] < head[HEAD_STOP] and not 0 <= base <= bins[head[HEAD_START]]:
            base = np.int64(bins[head[HEAD_START]])  # type: ignore[assignment]
    for head in heads:
        start = head[HEAD_START]
        stop = first_at_least(bins, start, min(head[HEAD_STOP], start + _WINDOW), base + _WINDOW)
        for k in range(np.uint64(start), np.uint64(stop)):
            slot = np.uint64(bins[k] - base)
            window[slot, GRADIENT] += sums[k, GRADIENT]
            window[slot, HESSIAN] += sums[k, HESSIAN]
            if sums.shape[1] > COUNT:
                window[slot, COUNT] += sums[k, COUNT]
        head[HEAD_START] = stop
    return base


@kernel
def _drain_window(window: Array, base: int, bins: Array, sums: Array) -> tuple[np.int64, bool]:
    """Move the non-empty bins to `bins` and `sums`. Return how many there are, and whether they fit the sums' type."""
    out = np.uint64(0)
    sizes = 0
    for slot in range(_WINDOW):
        gradient = window[slot, GRADIENT]
        hessian = window[slot, HESSIAN]
        count = window[slot, COUNT]
        window[slot, GRADIENT] = window[slot, HESSIAN] = window[slot, COUNT] = 0
        bins[out] = base + slot
        sums[out, GRADIENT] = gradient
        sums[out, HESSIAN] = hessian
        if sums.shape[1] > COUNT:
            sums[out, COUNT] = count
        sizes |= abs(gradient) | hessian | count
        out += np.uint64((gradient | hessian | count) != 0)  # An empty bin is overwritten by the next one.
    return np.int64(out), sizes <= np.iinfo(sums.dtype).max


def quantized(histograms: Histograms, bits: int, seed: int) -> Histograms:
    """Return the histograms with their sums rounded at random to so many bits, without bias.

    Each block of entries becomes a histogram with units of its own. So no later cut changes a value.
    """
    heads, bins, sums = histograms
    new_heads = np.zeros((len(heads) + len(bins) // _BLOCK, heads.shape[1] + sums.shape[1]), np.int64)
    levels = np.empty(sums.shape, f"i{bits // 8}")
    blocks = _quantize(heads, sums, seed, new_heads, levels)
    return Histograms(new_heads[:blocks], bins, levels)


@kernel
def _quantize(heads: Array, sums: Array, seed: int, new_heads: Array, levels: Array) -> int:
    """Write each block's head and its levels, and return the number of blocks."""
    top = np.iinfo(levels.dtype).max
    columns = sums.shape[1]
    block = 0
    for head in heads:
        _copy(head, new_heads[block])  # The first block has the totals.
        for start in range(head[HEAD_START], max(head[HEAD_STOP], head[HEAD_START] + 1), _BLOCK):
            stop = min(start + _BLOCK, head[HEAD_STOP])
            new_heads[block, HEAD_NODE] = head[HEAD_NODE]
            new_heads[block, HEAD_START] = start
            new_heads[block, HEAD_STOP] = stop
            for column in range(columns):
                largest = 1
                for k in range(start, stop):
                    largest = max(largest, abs(sums[k, column]))
                unit = (largest + top - 1) // top
                new_heads[block, HEAD_TOTALS + columns + column] = unit
                for k in range(start, stop):
                    levels[k, column] = min(np.floor(sums[k, column] / unit + uniform(seed, columns * k + column)), top)
            block += 1
    return block


def _restored(histograms: Histograms) -> Histograms:
    """Return quantized histograms with sums in fixed point again."""
    heads, bins, levels = histograms
    sums = np.empty(levels.shape, np.int64)
    _restore(heads, levels, sums)
    return Histograms(heads[:, : -levels.shape[1]].copy(), bins, sums)


@kernel
def _restore(heads: Array, levels: Array, sums: Array) -> None:
    columns = levels.shape[1]
    for head in heads:
        for k in range(head[HEAD_START], head[HEAD_STOP]):
            for column in range(columns):
                sums[k, column] = levels[k, column] * head[HEAD_TOTALS + columns + column]
