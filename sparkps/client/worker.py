"""`Worker`: what a user's function gets in `store.run` and `store.map_partitions`."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sparkps.client.checks import as_array
from sparkps.client.key_route import KeyRoute
from sparkps.client.mirror import Mirror
from sparkps.client.output import MARK
from sparkps.client.table import KeyedTable, Table, require_keyed
from sparkps.client.worker_session import Pulls, WorkerSession
from sparkps.errors import ArgumentError, require
from sparkps.jit import Array
from sparkps.store import protocol
from sparkps.store.all_reduce import ALL_REDUCE
from sparkps.store.collectives import Combiner, Reduction
from sparkps.store.extremes import EXTREMES
from sparkps.store.functions import pack
from sparkps.store.partition import Partition
from sparkps.store.spec import TableSpec, table_dtype

Work = Callable[["Worker", Any], Any]  # of a worker and the batches of its input


class Worker:
    """One worker's view of the store. `store.run` and `store.map_partitions` pass it to your function.

    Pushes through its handles are staged, and commit together: in `store.run` at each `clock`, and in both when the
    function returns. `map_partitions` has no steps and no collectives, so there a worker offers only its attributes,
    `table`, `keyed_table`, `phase` and `report`. Don't make a worker yourself.

    Attributes:
        rank: This worker's number, from 0 to `size - 1`. In `map_partitions`, the index of its partition.
        size: The number of workers. In `map_partitions`, the number of partitions.
        memory: The worker's budget for rows. `memory.hold` keeps rows for several passes, and spills what exceeds it.

    Examples:
        >>> import sparkps as ps
        >>> def count(worker, batches):
        ...     while worker.step < 3:
        ...         worker.table("steps").push([1], [worker.rank])
        ...         worker.clock()
        ...     return int(worker.all_reduce(worker.step))
        >>> with ps.ParameterStore() as store:
        ...     steps = store.array("steps", 2, dtype="int64")
        ...     print(store.run(None, count, num_workers=2), steps.pull())
        [6, 6] [3 3]
    """

    def __init__(self, session: WorkerSession) -> None:
        self.rank = session.rank
        self.size = session.size
        self.memory = session.memory
        self._session = session
        self._client = session.client
        self._job = session.assignment.job
        self._tables: dict[str, Table] = {}

    def __repr__(self) -> str:
        return f"Worker(rank={self.rank}, size={self.size}, step={self._client.step})"

    @property
    def step(self) -> int:
        """The step that this worker is in, from 0. A replay after a recovery counts from 0 again; see `resume`."""
        return self._client.step

    @property
    def num_shards(self) -> int:
        """The number of the store's shards."""
        return self._client.shards

    # Tables

    def table(self, name: str) -> Table:
        """Return a handle whose pushes are staged until the clock, or until the function returns.

        The worker's own pulls don't show those pushes before that.

        Args:
            name: The name of a table that has been declared.
        """
        require(isinstance(name, str), f"worker.table takes a table's name, not {name!r}")
        if name not in self._tables:
            table = self._session.table(name)
            self._tables[name] = table
            if table.residual is not None:
                self._session.track_residual(name, table.residual)
        return self._tables[name]

    def keyed_table(self, name: str) -> KeyedTable:
        """Return the handle of a keyed table. It is the one that `table` gives, but a type checker knows its class.

        Args:
            name: The name of a keyed table that has been declared.
        """
        return require_keyed(self.table(name))

    def keyed(
        self, name: str, columns: int | None = None, *, dtype: DTypeLike = "float32", **options: Any
    ) -> KeyedTable:
        """Declare a keyed table from inside a run, as where its shape depends on the rows, and return its handle.

        Every worker must make the same call. A table that has the name already is returned as it is.

        Args:
            name: The table's name.
            columns: The length of each row. With None, a key has a single number.
            dtype: The type of the values.
            **options: `init`, `optimizer`, `codec`, `admit_after` and `max_age`, as in `store.keyed`.
        """
        self._require_run("keyed")
        row_shape = () if columns is None else (columns,)
        spec = TableSpec(name, None, row_shape, table_dtype(dtype), serial=-1, **options)
        self._session.declare(spec)
        return self.keyed_table(name)

    def resolve(self, table: KeyedTable, keys: ArrayLike) -> ArrayLike:
        """Return a stand-in for keys that later steps will use again, so that those steps move values alone.

        Give it as the keys of `table.push`, `clock` and `pull`, for this table or any other keyed one. Every worker
        must make the same calls of `resolve`, and all must push with the n-th stand-in in the same steps.

        It saves something only with `placement="workers"`, and only for tables of floats without `admit_after`,
        `max_age` or error feedback. It makes the keys' rows at once. What a worker keeps for it counts against its
        `memory`, and spills with its rows.

        Args:
            table: A handle from this worker.
            keys: This worker's keys, in one dimension. Don't change them afterwards.
        """
        self._require_run("resolve")
        require(
            isinstance(table, KeyedTable) and np.ndim(keys) == 1, "resolve takes a keyed table, then a list of keys"
        )
        return self._session.resolve(table, keys)

    def discard(self, *names: str) -> None:
        """Say that nothing reads some tables after the run, so that shards in the workers needn't send them back.

        Every worker must make the same call. After the run, such a table has the rows of an earlier step, or is gone.

        Args:
            *names: The tables' names. One that no table has is ignored.
        """
        self._require_run("discard")
        self._session.discarded.update(names)

    def map_shards(self, fn: Callable[[int, dict[str, Partition]], Any]) -> list[Any]:
        """Call a function on every shard, as `store.map_shards` does, and return their answers.

        Args:
            fn: A function of the shard's index and of its partitions, by their tables' names.
        """
        require(callable(fn), f"map_shards takes a function, not {fn!r}")
        with self._client.lock():
            return self._client.read_all(protocol.visit(pack(fn)))

    # Steps

    def clock(self, *pulls: tuple[Table, ArrayLike | Mirror | None]) -> list[Array]:
        """Commit this step's pushes, and wait until the consistency mode lets the next step start.

        Args:
            *pulls: Pairs `(table, keys)` to pull for the next step, without a round trip of their own. The keys are
                as in `table.pull`, so None stands for the whole table. In their place may stand the mirror of an
                array or a matrix, which is then refreshed.

        Returns:
            The rows of each pair, in order.
        """
        self._require_run("clock")
        return self._session.clock(_checked(pulls, "clock"))

    def pull(self, *pulls: tuple[Table, ArrayLike | Mirror | None]) -> list[Array]:
        """Pull as `clock` does, without ending the step. Every unfinished worker must make the call.

        With `placement="workers"` the rows come in stages, while `table.pull` asks every shard itself.

        Args:
            *pulls: Pairs `(table, keys)`. They may differ between the workers.

        Returns:
            The rows of each pair, in order.
        """
        self._require_run("pull")
        return self._session.pull(_checked(pulls, "pull"))

    def resume(self) -> None:
        """Go straight to the committed step after a recovery, in place of replaying the earlier ones.

        The function must then skip their work itself, by `step` and `recall`. Call this before the first push or clock.
        Where there has been no recovery, it changes nothing. Nor does it if a worker had yielded rows in a committed
        step, since only a replay can make those again.
        """
        self._require_run("resume")
        output = self._session.assignment.output
        if not (output and output.must_replay):
            self._session.resume()

    def remember(self, **values: Any) -> None:
        """Keep small values by name. They commit with this step, so that `recall` has them after a recovery.

        Args:
            **values: Numbers, text, numeric arrays, and lists or text-keyed dicts of those. Each is copied, and
                replaces an earlier value of the same name.
        """
        self._require_run("remember")
        self._session.remember(values)

    def recall(self, rank: int | None = None) -> dict[str, Any]:
        """Return all that a worker has remembered in the steps before this one, by name.

        Args:
            rank: The worker whose values to return. By default it is this one.
        """
        self._require_run("recall")
        if rank is None:
            rank = self.rank
        require(rank in range(self.size), f"recall takes a rank below {self.size}, not {rank!r}")
        return {name: value for name, value in self._session.recall(rank).items() if name != MARK}

    def raise_if_run_ended(self) -> None:
        """Raise a `WorkerError` if the driver has ended this worker's run, as it does after another worker's failure.

        `clock` and the collectives notice that by themselves, but pulls don't. So call this in a loop that only polls
        a table, which could otherwise wait forever for pushes that will never come. It costs one round trip.
        """
        self._session.ask_store(protocol.status(self._job))

    # Collectives

    def all_reduce(self, values: ArrayLike | None, op: Literal["sum", "min", "max"] = "sum") -> Any:
        """Return the sum, the minimum or the maximum of the values that all unfinished workers give, at each position.

        Every unfinished worker must make the same call. A sum is added up in an order that their ranks fix.

        Args:
            values: A number, or an array with the same shape in every worker. NaN is refused, and so is infinity in a
                sum. For a minimum or a maximum, a worker that has no values gives None. If all do, the result is None.
            op: "sum", "min" or "max".

        Examples:
            >>> import sparkps as ps
            >>> def largest(worker, numbers):
            ...     return int(worker.all_reduce(max(numbers, default=None), "max"))
            >>> with ps.ParameterStore() as store:
            ...     store.run([-7, -2], largest, num_workers=3)
            [-2, -2, -2]
        """
        if op != "sum":
            return self._extreme(values, op)
        array = _numbers(values)
        flat = array.reshape(-1)
        require(np.isfinite(flat).all(), "the values for all_reduce aren't all finite")
        self._require_run("all_reduce or combine")
        return self._session.reduce(ALL_REDUCE, [array.shape, flat], None).reshape(array.shape)[()]

    def combine(self, fn: Combiner, parts: Sequence[Any], plain_bytes: int | None = None) -> list[Any]:
        """Have the shards run a function on what all unfinished workers send, and return its answers.

        Every unfinished worker must make the same call. Parts and answers are numbers, text, numeric arrays, and lists
        or text-keyed dicts of those.

        Args:
            fn: The function `fn(memory, the workers' parts by rank)`, which each shard that gets parts runs once. All
                workers get the same answer from it, unless that is a `ps.ByRank`. `memory` is a dict that the shard
                keeps from call to call. It starts empty after a recovery, except for `memory.persistent`, which is
                also saved in checkpoints: a dict of arrays that have one row for each key in its array "keys".
            parts: What to send: `parts[s]` goes to shard s. There may be fewer parts than `num_shards`.
            plain_bytes: For parts that you have compressed, their size before that, for the run's summary.

        Returns:
            One answer for each part.
        """
        self._require_run("all_reduce or combine")
        shards = self._client.shards
        require(0 < len(parts) <= shards, f"combine takes a part for each of 1 to {shards} shards")
        require(callable(fn), "combine takes a function, then the parts")
        return self._session.combine(fn, dict(enumerate(parts)), plain_bytes)

    def reduce(self, reduction: Reduction, value: Any, plain_bytes: int | None = None) -> Any:
        """Merge a value over all unfinished workers, have each shard work on its piece, and return their joint answer.

        It is `combine` for values that can be merged on their way, as by a sum, a minimum or a maximum, so that no
        shard has to hold every worker's.
        Every unfinished worker must make the same call.

        Args:
            reduction: A `ps.Reduction`, which has the functions for that.
            value: This worker's value.
            plain_bytes: As in `combine`.
        """
        self._require_run("reduce")
        require(isinstance(reduction, Reduction), f"reduce takes a ps.Reduction, then a value, not {reduction!r}")
        return self._session.reduce(reduction, value, plain_bytes)

    def route(self, keys: ArrayLike) -> KeyRoute:
        """Return the route for vectors that the shards' `memory` holds by key. Every worker must make the call.

        A run has one route at a time, and no worker may return while others use it.

        Args:
            keys: This worker's distinct int64 keys, in one dimension.
        """
        self._require_run("route")
        array = as_array(keys, "the keys for route")
        require(array.ndim == 1 and array.dtype.kind == "i", "route takes an array of integers")
        return self._session.route(array)

    # Progress

    def phase(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Return a context whose time counts under `name` in the run's metrics, rather than as "compute".

        Args:
            name: Any text, such as "load". Phases may be nested, and the innermost one gets the time.
        """
        if not isinstance(name, str):
            raise ArgumentError(f"a phase's name must be text, not {name!r}")
        return self._client.timings.phase(name)

    def report(self, **progress: float | str) -> None:
        """Tell the driver how far this worker is. The report goes with a clock or collective, up to 10 times a second.

        Args:
            **progress: Values by name, which replace earlier ones. The progress bar is drawn from `done` of `total`
                steps, the current `loss`, and the `rows` that this worker has processed so far.
        """
        self._session.report(progress)

    def _extreme(self, values: ArrayLike | None, op: str) -> Any:
        require(isinstance(op, str) and op in EXTREMES, f'all_reduce\'s op must be "sum", "min" or "max", not {op!r}')
        part = []
        if values is not None:
            array = _numbers(values)
            require(not np.isnan(array).any(), "the values for all_reduce have NaN; give None for no values")
            part = [array.shape, array.reshape(-1)]
        self._require_run("all_reduce or combine")
        answer = self._session.reduce(EXTREMES[op], part, None)
        return answer[1].reshape(answer[0])[()] if answer else None

    def _require_run(self, call: str) -> None:
        if not self._session.in_run:
            raise ArgumentError(f"{call} needs store.run; in map_partitions, a partition commits when it ends")


def _numbers(values: Any) -> Array:
    require(values is not None, "a sum in all_reduce takes numbers, not None; a worker that has no rows gives zeros")
    array = as_array(values, "the values for all_reduce")
    if array.dtype.kind not in "biuf":  # `require` would spell the dtype every time, which is slow.
        raise ArgumentError(f"all_reduce takes numbers, not {array.dtype}")
    return array


def _checked(pulls: Pulls, call: str) -> Pulls:
    if not all(isinstance(pull, tuple) and len(pull) == 2 and isinstance(pull[0], Table) for pull in pulls):
        raise ArgumentError(f"each argument of {call} must be a pair (table, keys)")
    for table, keys in pulls:
        if isinstance(keys, Mirror) and (keys.spec.reference != table.spec.reference or table.spec.rows is None):
            raise ArgumentError(f"{call} takes a mirror only beside its own table, which must be an array or a matrix")
    return pulls
