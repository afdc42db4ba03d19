"""ALS through the store. A step solves for one side: it pulls the other side's factors, and pushes its own.

Step 0 commits the first factors. Then the items and the users take turns, as in MLlib. A step depends only on the
ratings and the tables, so a worker can start at any `worker.step`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.worker import Worker
from sparkps.errors import DataError, DivergedError
from sparkps.io.directory import Directory
from sparkps.io.row_files import as_fixed_lists
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.learn.als import ratings
from sparkps.learn.als.equations import Equations
from sparkps.learn.als.factors import FEATURES, ID, SEEN
from sparkps.learn.als.ids import IdColumn
from sparkps.learn.als.ratings import DIGESTS, ITEMS, SIDES, USERS
from sparkps.learn.als.recommender import NAMES, PART_SETS, Recommender
from sparkps.learn.als.side import Side
from sparkps.learn.als.warm_start import SEEN_TOTALS, gram_of
from sparkps.learn.model import ModelData
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit
from sparkps.learn.part_files import KEY, PartFile, PartFiles, write_shard
from sparkps.learn.trainer import Resources, Training
from sparkps.store.init import Normal, Uniform
from sparkps.store.optim import Optimizer, PendingUpdates

_SEEN_TABLES = tuple(f"{name} seen" for name in NAMES)  # filled in the last iteration
_LOSSES = "losses"  # the mean loss of a rating, after each iteration
# The mean of the first factors, in standard deviations. Ratings have a mean, so good factors share a direction. With
# none to start from, as in MLlib, the first iterations go on finding one, and the error depends more on the seed.
_LEAN = 0.15
_EXPLODED = 1e17  # for a factor; the dot product of much greater ones would overflow float32


class _Replace(Optimizer):
    """The rule by which a pushed row takes the place of the stored one."""

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Write the rows."""
        cells[rows, 0] = gradient

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return the greatest of the stored and the pushed values."""
        return max(*pending.largest, pending.gradient)


class Result(NamedTuple):
    """What one worker gives the model."""

    tables: list[pa.Table]  # of each side, as `Factors.to_table` has them; none if the model is too large to collect
    files: list[PartFile]  # in their place
    totals: Array  # for each side, the number of its ids, and their summed counts and weights
    digest: int  # the model's


@dataclass(frozen=True)
class FactorTrainer:
    """The `Trainer` of ALS. Calling it is a worker's work, and `collect` builds the model on the driver."""

    columns: Sequence[IdColumn]
    rating: str | None
    rank: int
    reg: float
    alpha: float | None  # None for explicit feedback
    nonnegative: bool
    iterations: int
    seed: int
    initial: Recommender | None = None
    decay: float = 1.0
    model_limit: ModelLimit = NO_LIMIT

    def start(self, store: Store, resources: Resources) -> Training:
        """Declare the tables, and return the fit."""
        for name, seen in zip(NAMES, _SEEN_TABLES, strict=True):
            seed = seed_of(self.seed, name)
            # As in MLlib, the first factors have a length of about 1.
            scale = 1 / math.sqrt(self.rank)
            init = Uniform(0, math.sqrt(3) * scale, seed) if self.nonnegative else Normal(_LEAN * scale, scale, seed)
            store.keyed(name, self.rank, init=init, optimizer=_Replace())
            store.keyed(seen, SEEN_TOTALS + self.rank)
        store.array(_LOSSES, max(1, self.iterations), dtype="float64")
        trainer = replace(self, model_limit=resources.model_limit)
        return Training(trainer, partial(trainer.collect, store))

    def __call__(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> Result:
        """Train on one worker's ratings."""
        worker.resume()
        sides, rows, folder, digest = self._load(worker, source)
        if worker.step == 0:
            for side in sides:
                if side.prior:
                    returning = side.prior.is_old & (side.counts > 0)
                    side.table.push(side.factors[returning], side.keys[returning])
            worker.clock()
        for side, pulled in zip(sides, worker.pull(*((side.table, side.active_keys) for side in sides)), strict=True):
            side.factors[side.active] = pulled
        equations = Equations(self.rank, self.reg, self.alpha, self.nonnegative)
        while worker.step <= 2 * self.iterations:
            self._step(worker, sides, equations, rows)
            worker.clock()
        worker.discard(*NAMES, *_SEEN_TABLES)
        return self._result(worker, sides, folder, digest)

    def collect(self, store: Store, results: list[Result]) -> tuple[Recommender, dict[str, list[float]]]:
        """Return the model, and the mean loss of a rating after each iteration."""
        fields: dict[str, object] = {"rank": self.rank, "implicit": self.alpha is not None}
        fields["digest"] = results[0].digest
        totals = np.sum([result.totals for result in results], axis=0)
        for name, column, (ids, *sums) in zip(NAMES, self.columns, totals.tolist(), strict=True):
            fields[name] = {"column": column.name, "type": column.type, "typical": [total / ids for total in sums]}
        tables = {}
        parts = None
        if files := [file for result in results for file in result.files]:
            assert self.model_limit.folder is not None
            parts = PartFiles(self.model_limit.folder, PART_SETS * len(results), sorted(files))
        else:
            for side, name in enumerate(NAMES):
                tables[name] = pa.concat_tables([result.tables[side] for result in results]).sort_by(ID)
        model = Recommender.from_data(ModelData(Recommender.kind, fields, tables, parts))
        return model, {"loss": store.table(_LOSSES).pull()[: self.iterations].tolist()}

    def _load(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> tuple[list[Side], int, Directory | None, int]:
        """Return both sides, the number of all workers' ratings, the folder if the model needs one, and its digest."""
        with worker.phase("load"):
            chunks, tallies = ratings.read(worker, source, self.columns, self.rating)
        with worker.phase("prepare"):
            digest = ratings.digest_of(worker, chunks)
            old_digest = self.initial.digest if self.initial else 0
            decay = 0.0 if digest == old_digest else self.decay  # The very same rows count once.
            old = self.initial.sides if self.initial else (None, None)
            sides = [Side(worker, worker.keyed_table(NAMES[at]), tallies[at], old[at], decay) for at in SIDES]
            rows = int(worker.all_reduce(sides[USERS].counts.sum()))
            if not rows:
                raise DataError("there are no rows to learn from")
            limit = self.model_limit
            is_large = limit.applies and limit.is_exceeded(worker, sum(map(self._model_bytes, sides)))
            for at in SIDES:
                sides[at].take_ratings(chunks, at, sides[1 - at])
            chunks.clear()
            priors = [side.prior for side in sides if side.prior]
            moments = [prior.moments(worker) for prior in priors]
            for prior, other in zip(priors, reversed(moments), strict=True):
                prior.meet(other, self.reg)
        return sides, rows, limit.folder if is_large else None, (digest + (old_digest if decay else 0)) % DIGESTS

    def _model_bytes(self, side: Side) -> int:
        strings = 0 if side.strings is None else side.strings.nbytes
        return strings + len(side.keys) * (8 + 4 * (SEEN_TOTALS + 2 * self.rank))

    def _step(self, worker: Worker, sides: list[Side], equations: Equations, rows: int) -> None:
        """Solve for the side whose turn it is, and push its factors."""
        iteration, turn = divmod(worker.step - 1, 2)
        at = (ITEMS, USERS)[turn]
        side = sides[at]
        no_terms = np.zeros((self.rank, self.rank))
        gram, cross = (no_terms, no_terms) if self.alpha is None else sides[1 - at].pair_terms()
        seen = side.new_seen() if iteration == self.iterations - 1 else None
        with np.errstate(over="ignore"):
            loss = side.solve(equations, (gram, cross), seen)
        factors = side.factors[side.active]
        if not np.abs(factors).max(initial=0) < _EXPLODED or not (seen is None or np.isfinite(seen).all()):
            advice = "scale the ratings down" if self.alpha is None else "lower alpha"
            raise DivergedError(f"the factors overflowed in iteration {iteration + 1}; {advice}, or raise regParam")
        side.table.push(factors, side.active_keys)
        if seen is not None:
            worker.table(_SEEN_TABLES[at]).push(seen[side.active], side.active_keys)
        worker.report(done=worker.step, total=2 * self.iterations)
        if at == USERS:
            if self.alpha is not None:
                loss += math.fsum((gram_of(factors) * gram).reshape(-1))
            worker.table(_LOSSES).push(loss / rows, iteration)
            worker.report(loss=worker.size * loss / rows, rows=(iteration + 1) * int(side.counts.sum()))

    def _result(self, worker: Worker, sides: list[Side], folder: Directory | None, digest: int) -> Result:
        """Return this worker's factors, or write them to the folder."""
        result = Result([], [], np.zeros((len(SIDES), 1 + SEEN_TOTALS)), digest)
        for at, side in enumerate(sides):
            seen = side.prior.seen if side.prior else side.new_seen()
            (todays,) = worker.pull((worker.table(_SEEN_TABLES[at]), side.active_keys))
            seen[side.active] += todays
            result.totals[at] = [len(seen), *seen[:, :SEEN_TOTALS].sum(axis=0, dtype=np.float64)]
            factors = {FEATURES: as_fixed_lists(side.factors)}
            if side.strings is not None:
                factors[ID] = side.strings
            if folder is None:
                result.tables.append(pa.table({ID: side.keys, **factors, SEEN: as_fixed_lists(seen)}))
                continue
            for number, columns in ((at, factors), (len(SIDES) + at, {SEEN: as_fixed_lists(seen)})):
                rows = pa.RecordBatch.from_pydict({KEY: side.keys, **columns})
                result.files.extend(write_shard(folder, number * worker.size + worker.rank, rows))
        return result
