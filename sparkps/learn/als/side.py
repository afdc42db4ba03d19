"""One worker's part of one side, users or items: the ids that it owns, its blocks, and solving for their factors."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa

from sparkps.client.table import KeyedTable
from sparkps.client.worker import Worker
from sparkps.io.row_files import as_fixed_lists, as_matrix
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.kernels.keys import owners
from sparkps.learn.als import blocks
from sparkps.learn.als.blocks import Block, Splits
from sparkps.learn.als.equations import Equations, add_systems, new_systems, summed_loss
from sparkps.learn.als.exchange import send_rows
from sparkps.learn.als.factors import Factors
from sparkps.learn.als.ratings import Chunk, Tally
from sparkps.learn.als.warm_start import SEEN_TOTALS, Prior, gram_of, owned_ids, seen_of

_BATCH_BYTES = 1 << 19  # of systems, which stay in the processor's cache between their sums and their solutions


class Side:
    """The ids that a worker owns, by their *positions* in ascending order of their keys.

    Attributes:
        keys: Those of today's ratings, and those of the initial model.
        strings: The ids, if they are strings.
        counts: The number of today's ratings of each.
        active: The positions of the ids that have any. Only those are in the store's table, and only those change.
        factors: The ids' factors, as of the last step.
        prior: What the initial model knows of the ids, if there is one.
    """

    def __init__(self, worker: Worker, table: KeyedTable, tally: Tally, old: Factors | None, decay: float) -> None:
        owned = tally.at_owners(worker)
        for keys, strings in owned_ids(worker, old) if old else ():
            owned.add(keys, strings, 0)
        self.keys, self.strings, self.counts = owned.sorted()
        self.active = np.flatnonzero(self.counts)
        self.table = table
        self.prior = Prior(old, self.keys, decay) if old else None
        (self._rank,) = table.spec.row_shape
        self.factors = self.prior.factors.copy() if self.prior else np.zeros((len(self.keys), self._rank), np.float32)
        self._worker = worker
        self._decay = decay

    def take_ratings(self, chunks: SpillList[Chunk], side: int, other: "Side") -> None:
        """Bring together the ratings of this worker's units. Every worker must make the call."""
        worker = self._worker
        rows, other_ids = worker.all_reduce([self.counts.sum(), len(other.active)])
        count = blocks.count_blocks(worker, int(rows), int(other_ids), self._rank)
        self._splits = Splits.agree(worker, self.keys, self.counts, self._rank)
        self.blocks: SpillList[Block] = worker.memory.hold()
        self._pulls = []
        for block in blocks.build(worker, chunks, side, self.keys, self._splits, count):
            self.blocks.append(block)
            self._pulls.append((other.table, worker.resolve(other.table, self.blocks[-1].other_keys)))
        self.active_keys = worker.resolve(self.table, self.keys[self.active])

    def pair_terms(self) -> tuple[Array, Array]:
        """Return `YᵀY` of this side, and `decay · YᵀY₀` with its old factors. Every worker must make the call.

        They are the terms of implicit feedback for all pairs. An id without new ratings counts by `decay`.
        """
        if self.prior is None:
            gram = self._worker.all_reduce(gram_of(self.factors))
            return gram, np.zeros_like(gram)
        is_active = self.counts > 0
        both = gram_of(np.hstack([self.factors[is_active], self.prior.factors[is_active]]))[: self._rank]
        own = [*np.hsplit(both, 2), gram_of(self.factors[~is_active])]
        gram, cross, absent = self._worker.all_reduce(own)
        return gram + self._decay * absent, self._decay * (cross + absent)

    def solve(self, equations: Equations, pair_terms: tuple[Array, Array], seen: Array | None) -> float:
        """Solve for the factors of the active ids, and return their ratings' loss. Every worker must make the call.

        If there is a matrix `seen`, their rows of it are written.
        """
        priors = self._priors(*pair_terms)
        loss = 0.0
        for positions, systems in self._systems(equations):
            solutions = equations.solve(systems, priors(positions))
            loss += summed_loss(systems, solutions)
            self.factors[positions] = solutions[:, : self._rank]
            if seen is not None:
                seen[positions] = seen_of(systems, self._rank)
        return loss

    def new_seen(self) -> Array:
        """Return a row of `seen` for each id, with zeros."""
        return np.zeros((len(self.keys), SEEN_TOTALS + self._rank), np.float32)

    def _priors(self, gram: Array, cross: Array) -> Callable[[Array], Array]:
        """Return a function of some ids' positions, which gives what is to be added to their systems."""
        if self.prior:
            return partial(self.prior.systems, gram=gram, cross=cross)
        shared = new_systems(1, self._rank)
        shared[0, : self._rank, : self._rank] = gram
        return lambda positions: shared

    def _systems(self, equations: Equations) -> Iterator[tuple[Array, Array]]:
        """Yield the positions and the systems of all active ids, in batches. The next batch overwrites the last."""
        batch = new_systems(max(1, _BATCH_BYTES // new_systems(1, self._rank).nbytes), self._rank)
        pieces = []
        for block, pull in zip(self.blocks, self._pulls, strict=True):
            factors = equations.laid_out(*self._worker.pull(pull))
            for start in range(0, len(block.positions), len(batch)):
                positions = block.positions[start : start + len(batch)]
                offsets = block.offsets[start : start + len(positions) + 1]
                equations.accumulate(offsets, block.others, block.ratings, factors, batch)
                yield positions, batch[: len(positions)]
            systems = new_systems(len(block.pieces), self._rank)
            equations.accumulate(block.offsets[len(block.positions) :], block.others, block.ratings, factors, systems)
            pieces.append((block.pieces, systems))
        if len(self._splits.keys):
            yield self._summed(*map(np.concatenate, zip(*pieces, strict=True)))

    def _summed(self, pieces: Array, systems: Array) -> tuple[Array, Array]:
        """Send the pieces' systems to their owners. Return the positions and the systems of this worker's split ids."""
        _, height, width = systems.shape
        rows = pa.record_batch([pieces, as_fixed_lists(systems.reshape(-1, height * width))], ["piece", "system"])
        ranks = owners(self._splits.keys_of(pieces), self._worker.size)
        received = pa.Table.from_batches(send_rows(self._worker, rows, ranks)).sort_by("piece")
        positions = self.keys.searchsorted(self._splits.keys_of(received["piece"].to_numpy()))
        distinct, numbers = np.unique(positions, return_inverse=True)
        sums = new_systems(len(distinct), self._rank)
        add_systems(as_matrix(received["system"].combine_chunks()), numbers, sums)
        return distinct, sums
