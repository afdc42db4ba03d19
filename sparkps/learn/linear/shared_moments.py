"""Summing each key's moments over all workers' batches, before training."""

from collections.abc import Iterator
from typing import NamedTuple

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.key_maps import Union
from sparkps.learn.linear import batches
from sparkps.learn.linear.batches import MOMENT_COLUMNS, WEIGHT, HeldBatch
from sparkps.learn.linear.problem import MOMENTS

_BATCHES_A_STEP = 32  # They share most of their keys, so a worker sums theirs before it pushes.


class SharedMoments(NamedTuple):
    """What is known of one batch's keys."""

    moments: Array  # of all workers' rows
    own_weights: Array  # of this batch's rows


def steps_for(parts: list[HeldBatch]) -> int:
    """Return the number of steps that `share` takes."""
    return -(-len(parts) // _BATCHES_A_STEP)


def share(worker: Worker, parts: list[HeldBatch]) -> Iterator[SharedMoments]:
    """Sum the moments in their table, in the worker's first steps, and then yield those of each batch.

    Every worker must read to the end. A batch may be scaled once its moments have been yielded.
    """
    table = worker.keyed(MOMENTS, MOMENT_COLUMNS, dtype="float64")
    groups: SpillList[tuple[Array, Union, list[Array]]] = worker.memory.hold()
    for step in range(steps_for(parts)):
        group = parts[step * _BATCHES_A_STEP :][:_BATCHES_A_STEP]
        keys, union = Union.of([part.keys for part in group])
        own = [batches.moments(part) for part in group]
        if worker.step == step:
            table.push(union.sum(own), keys)
            worker.clock()
        groups.append((keys, union, [moments[:, WEIGHT].copy() for moments in own]))
    worker.all_reduce(0)  # Under SSP and ASP, this waits for the others' pushes.
    for keys, union, own_weights in groups.drain():
        (moments,) = worker.pull((table, keys))
        yield from map(SharedMoments, union.spread(moments), own_weights)
