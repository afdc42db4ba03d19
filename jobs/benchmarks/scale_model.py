"""The cost of a step on a cluster, from the real stages and from costs that were measured on one machine."""

import math
from collections.abc import Callable
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import workloads
from light_workers import host_of

from sparkps.mesh.stages import ranks_by_host, stages_of

LINK = 10e9 / 8  # bytes a second, for each host and direction
BETWEEN_HOSTS = 100e-6  # seconds, one way, as is the next
WITHIN_A_HOST = 25e-6
FEATURES = 28
TREE_CELLS = 32 * FEATURES * 256  # in the histograms that a tree of depth 6 builds
NARROW_ROWS = 2**31 * 256 // 2**13  # whose bins' sums fit int32, at twice the mean size that fixed point gives a row


class Traffic(NamedTuple):
    """What a fit's step moves."""

    rounds: float
    out: Callable[[float], float]  # the bytes of the sum of so many workers' values, for all shards
    comes_back: bool  # whether the answers are as large
    by_host: bool = False  # whether workers on one host are partners
    units: int | None = None  # the number of parts that a value has, if it is too small to divide evenly


class Load(NamedTuple):
    """One stage of a step. Messages and bytes are those sent and those received, by each position."""

    messages: np.ndarray
    bytes: np.ndarray
    link_bytes: float  # out and back, on the busiest host's link
    latency: float  # seconds, over all passes


@cache
def _chances(columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct chances that a row of the clicks has a column, to three digits, and the columns of each."""
    sizes = np.geomspace(8, workloads.CLICK_COLUMNS // 8, workloads.CLICK_FIELDS).astype(np.int64)
    by_field = [np.append(np.diff(np.log(np.arange(1, size + 1))) / math.log(size), 0) for size in sizes]
    chances = np.concatenate(by_field)
    chances = np.bincount(np.arange(len(chances)) % columns, chances)
    logs, counts = np.unique(np.log(chances[chances > 0]).round(3), return_counts=True)
    return np.exp(logs), counts


def distinct_keys(columns: int, rows: float) -> float:
    """Return the expected number of distinct columns in so many rows of the clicks."""
    chances, counts = _chances(columns)
    return float(counts @ -np.expm1(-rows * chances))


def histogram_bytes(rows: float) -> float:
    """Return the size of a tree's grids, summed over so many rows. A cell has two sums."""
    return TREE_CELLS * 2 * (4 if rows < NARROW_ROWS else 8)


def loads(traffic: Traffic, workers: int) -> list[Load]:
    """Return what each stage of a step costs."""
    hosts = [host_of(rank, workers) for rank in range(workers)]
    if traffic.by_host:
        hosts = [hosts[rank] for rank in ranks_by_host([f"{host:06}" for host in hosts])]
    stages = [stages_of(position, workers) for position in range(workers)]
    out = cache(traffic.out)
    found = []
    for depth in range(max(map(len, stages))):
        messages, moved = np.zeros((2, workers))
        links = np.zeros((2, max(hosts) + 1))
        for sender, own in enumerate(stages):
            for stage in own[depth : depth + 1]:
                whole = out(workers / (stage.bounds[-1] - stage.bounds[0]))
                for partner, bounds in zip(stage.partners, pairwise(stage.bounds), strict=True):
                    size = whole * _share(*bounds, workers, traffic.units) * (1 + traffic.comes_back)
                    if partner != sender:
                        messages[[sender, partner]] += 2 * traffic.rounds
                        moved[[sender, partner]] += size
                    if hosts[partner] != hosts[sender]:
                        links[[0, 1], [hosts[sender], hosts[partner]]] += size
        latency = 2 * traffic.rounds * (BETWEEN_HOSTS if links.any() else WITHIN_A_HOST)
        found.append(Load(messages, moved, links.max(), latency))
    return found


def _share(first: int, stop: int, shards: int, units: int | None) -> float:
    if units is None:
        return (stop - first) / shards
    return (math.ceil(units * stop / shards) - math.ceil(units * first / shards)) / units


def exchange_seconds(traffic: Traffic, workers: int, a_message: float, a_byte: float) -> np.ndarray:
    """Return a step's seconds on the CPU, on the links and in latency. No two overlap, and each stage waits for all."""
    return np.sum(
        [
            [(load.messages * a_message + load.bytes * a_byte).max(), load.link_bytes / LINK, load.latency]
            for load in loads(traffic, workers)
        ],
        axis=0,
    )
