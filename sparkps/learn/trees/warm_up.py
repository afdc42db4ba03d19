"""Compiling a shard's kernels early. They are half of what a first fit compiles, and the workers would wait."""

import functools
from threading import Thread

import numpy as np

from sparkps.learn.trees.binning import mapper_of
from sparkps.learn.trees.edges import Binning, ValueSample, find_edges, find_outlier_bounds, sort_entries
from sparkps.learn.trees.levels import set_up_shard, split_root
from sparkps.learn.trees.owned_features import OwnedFeatures
from sparkps.learn.trees.pieces import Histograms
from sparkps.learn.trees.split_records import ROUTE_BINS, SplitParams, root_request


@functools.cache
def start() -> None:
    """Start compiling in the background, once a process. A real call meanwhile waits for the compiler's lock."""
    # No daemon, since the process mustn't end inside LLVM.
    Thread(target=_compile, name="sparkps-warm-up").start()


def _compile() -> None:
    """Do a shard's work on two rows. The arrays have a real fit's dtypes, or other kernels would be compiled."""
    entries = sort_entries(np.zeros(2, np.int32), np.array([1, 2], np.float32))
    sample = ValueSample.of(entries, rows=2, max_bins=255)
    find_outlier_bounds(sample, np.ones(1, bool))
    mapper = mapper_of(*find_edges(sample, entries, Binning(max_bins=255, nominal=[], text={})))
    histograms = Histograms(
        heads=np.array([[0, 0, 2, 2, 2]]),  # node 0, the entries from 0 up to 2, and their totals
        bins=np.arange(2, dtype=np.uint16),
        sums=np.ones((2, 2), np.int32),
    )
    # Only the types matter to the compiler, so each field is a 1 of its own type.
    params = SplitParams._make(kind(1) for kind in SplitParams.__annotations__.values())
    memory: dict[str, object] = {}
    set_up_shard(memory, [OwnedFeatures.of(mapper)])
    split_root(memory, [[root_request(params, np.empty((0, ROUTE_BINS))), *histograms]] * 2)
