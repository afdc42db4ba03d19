"""The protocol between clients and shards: every operation, with its arguments and its answer.

A request is a list of operations. A shard runs them in order, under its lock, and replies with the list of their
answers, or with the first error. An operation is a plain tuple: its name, then its arguments. Each is built by the
function of that name here, whose return type says what the answer is. Across a socket, every tuple arrives as a list.

The *coordinator* is shard 0. It alone takes the operations that are marked `_coordinator_only`.

| Argument | What it is |
|---|---|
| `table` | a `TableSpec.reference`, which tells a table from a dropped one of the same name |
| `packed` | a function or a description, from `functions.pack` |
| `transaction` | an id that starts with its client's, under which changes are staged until a commit record names it |
| `job` | the name of one `map_partitions` |
| `run_id` | the name of one `store.run` or fit |
| `generation` | the name of one set of a run's workers, which starts with the run id; a loss starts a new generation |
| `error` | an error, from `errors.describe` |

To add an operation, define it here, and bind it to its handler in `sparkps.store.shard`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NewType, Protocol, TypeVar

from sparkps.jit import Array
from sparkps.store.clock import CommitRecord
from sparkps.store.collectives import Call
from sparkps.store.resume_state import InputMark, Residuals, ResumeState, StepState, WorkerStart
from sparkps.store.voting import Vote

Answer = TypeVar("Answer", covariant=True)
_Constructor = TypeVar("_Constructor", bound=Callable[..., Any])


class Operation(Protocol[Answer]):
    """A tuple of an operation's name and its arguments. The type's parameter is the type of the answer."""

    def __getitem__(self, index: int, /) -> Any: ...

    def __iter__(self) -> Iterator[Any]: ...


Write = NewType("Write", tuple[Any, ...])  # a push or an update, which `in_transaction` makes an operation
# A client talks to all shards at once, so these have one item for each shard.
Requests = Sequence[Sequence[Operation]]
Writes = Sequence[Sequence[Write]]
Answers = list[list[Any]]
AnswerBuffers = Sequence[Sequence[Array]] | None  # arrays that the answers may be read into


OPERATIONS: set[str] = set()  # the names of all
COORDINATOR_ONLY: set[str] = set()  # the names of those that no other shard takes


def _any_shard(constructor: _Constructor) -> _Constructor:
    OPERATIONS.add(constructor.__name__)
    return constructor


def _coordinator_only(constructor: _Constructor) -> _Constructor:
    COORDINATOR_ONLY.add(constructor.__name__)
    return _any_shard(constructor)


# Tables


@_any_shard
def create(packed: Array, values: Array | None) -> Operation[None]:
    """Make this shard's partition of a packed `TableSpec`, with these first values or with the spec's own."""
    return ("create", packed, values)


@_any_shard
def ensure(name: str, packed: Array) -> Operation[None]:
    """Like `create`, unless a table has this name already."""
    return ("ensure", name, packed)


@_any_shard
def drop(table: str) -> Operation[None]:
    """Free this shard's partition of a table, if it has one."""
    return ("drop", table)


@_any_shard
def names() -> Operation[list[str]]:
    """Get the names of all tables."""
    return ("names",)


@_any_shard
def describe(name: str) -> Operation[Array]:
    """Get the packed `TableSpec` of the table with this name."""
    return ("describe", name)


@_any_shard
def specs() -> Operation[Array]:
    """Get a packed dict of every table's `TableSpec`, by name."""
    return ("specs",)


@_any_shard
def pull(table: str, keys: Array | None, create: bool) -> Operation[Array]:
    """Get the rows of these keys, or all rows of the partition. With `create`, a keyed table makes those it lacks."""
    return ("pull", table, keys, create)


@_any_shard
def items(table: str) -> Operation[tuple[Array, Array]]:
    """Get all keys of the partition, and their rows."""
    return ("items", table)


@_any_shard
def contents(table: str) -> Operation[tuple[dict[str, Any], dict[str, dict[str, Array]]]]:
    """Get a partition's counters, and its rows with their optimizer state, by group."""
    return ("contents", table)


@_any_shard
def begin_contents(table: str, counters: dict[str, Any], rows: int) -> Operation[None]:
    """Start new contents for a partition, with room for so many rows, and keep them aside for `end_contents`."""
    return ("begin_contents", table, counters, rows)


@_any_shard
def add_contents(group: str, arrays: dict[str, Array]) -> Operation[None]:
    """Add rows of one group to the new contents."""
    return ("add_contents", group, arrays)


@_any_shard
def copy_contents(table: str, source: str) -> Operation[None]:
    """Do `begin_contents`, and add all of another table's partition."""
    return ("copy_contents", table, source)


@_any_shard
def end_contents(succeeded: bool) -> Operation[None]:
    """Put the new contents in their partition's place, or else discard them."""
    return ("end_contents", succeeded)


@_any_shard
def open_view(view: str, table: str) -> Operation[int]:
    """Keep the partition's keys and weights as they are now, under the name `view`. The answer is their number."""
    return ("open_view", view, table)


@_any_shard
def read_view(view: str, start: int, stop: int) -> Operation[tuple[Array, Array]]:
    """Get a view's keys and weights, from its row `start` up to `stop`."""
    return ("read_view", view, start, stop)


@_any_shard
def close_view(view: str) -> Operation[None]:
    """Free a view, if the shard has it."""
    return ("close_view", view)


@_any_shard
def changes(table: str, since: int) -> Operation[dict[str, Any]]:
    """Get the rows that have changed after the version `since`, as `Partition.changes` gives them."""
    return ("changes", table, since)


@_any_shard
def stats(table: str) -> Operation[dict[str, int]]:
    """Get the partition's numbers of rows, bytes and updates."""
    return ("stats", table)


@_any_shard
def evict(table: str, max_age: int) -> Operation[int]:
    """Free the rows of a keyed table that the last `max_age` updates didn't list. The answer is their number."""
    return ("evict", table, max_age)


@_any_shard
def apply(tables: list[str], packed: Array, with_keys: bool) -> Operation[list[Any]]:
    """Run a server function that only reads. The answer lists its result, or is empty if the shard has no row."""
    return ("apply", tables, packed, with_keys)


@_any_shard
def visit(packed: Array) -> Operation[Any]:
    """Get `function(the shard's index, its partitions by their tables' names)`, which must change none of them."""
    return ("visit", packed)


# Staging. Every shard answers a write with None, or with its table if that needs `make_careful` before the commit.


@_any_shard
def push(table: str, keys: Array | None, sparse: bool, payload: list[Array], largest: float, integers: bool) -> Write:
    """Stage a push's slice, which the table's codec has encoded, or the sparse codec.

    `largest` bounds the magnitudes of its values, and `integers` says whether they were given as integers.
    """
    return Write(("push", table, keys, sparse, payload, largest, integers))


@_any_shard
def update(tables: list[str], packed: Array, with_keys: bool) -> Write:
    """Stage a server function that writes the first of the tables, and reads the others."""
    return Write(("update", tables, packed, with_keys))


def tables_of(write: Write) -> str | list[str]:
    """Return the table of a push, or the list of an update's tables."""
    return write[1]


def in_transaction(writes: Writes, transaction: str) -> list[list[Operation[str | None]]]:
    """Return the requests that stage these writes. The transaction id goes in as each operation's first argument."""
    return [[(write[0], transaction, *write[1:]) for write in request] for request in writes]


@_any_shard
def make_careful(tables: list[str]) -> Operation[None]:
    """Have every later commit to these tables tried on a copy, and voted on."""
    return ("make_careful", tables)


# Committing


@_coordinator_only
def commit(transaction: str) -> Operation[None]:
    """Commit a transaction that all shards have staged."""
    return ("commit", transaction)


@_coordinator_only
def commit_push(
    table: str, keys: Array | None, sparse: bool, payload: list[Array], largest: float, integers: bool
) -> Operation[None]:
    """Commit a `push` with no transaction, in a store of one shard. If it is refused, nothing stays staged."""
    return ("commit_push", table, keys, sparse, payload, largest, integers)


@_coordinator_only
def commit_once(transaction: str, sequence: str, attempt: str, checksum: int) -> Operation[None]:
    """Commit the next direct write of a task's `sequence`, or drop it if another attempt at the task has made it."""
    return ("commit_once", transaction, sequence, attempt, checksum)


@_coordinator_only
def abandon(transaction: str) -> Operation[None]:
    """Have all shards drop a transaction."""
    return ("abandon", transaction)


@_coordinator_only
def read_log(applied: int) -> Operation[tuple[int, list[CommitRecord]]]:
    """Truncate the log to what follows its first `applied` records, which all shards have applied, and get the rest.

    The answer is the number of the first record that is left, and the records from there on.
    """
    return ("read_log", applied)


@_any_shard
def apply_log(first: int, records: Sequence[CommitRecord]) -> Operation[int | dict[str, Any]]:
    """Apply those of the commit records, numbered from `first`, that are new to this shard. The answer is one of:

    - the nanoseconds that the request has spent at the shard;
    - a "vote" and the "number" of the record that it is on, in which case the rest of the request doesn't run;
    - the "refusal" of this client's last commit, from the coordinator.
    """
    return ("apply_log", first, records)


@_any_shard
def vote(number: int) -> Operation[Vote]:
    """Get the shard's vote on a commit record, or the verdict if the shard is past that record."""
    return ("vote", number)


@_any_shard
def verdict(number: int, outcome: Vote) -> Operation[None]:
    """Apply or refuse the commit record that the shard has voted on, as all votes together say."""
    return ("verdict", number, outcome)


# Checkpoints


@_coordinator_only
def pause(generation: str | None) -> Operation[ResumeState | None]:
    """Hold back all commits until this client resumes them or leaves. The answer is the generation's resume state."""
    return ("pause", generation)


@_coordinator_only
def resume() -> Operation[None]:
    """End this client's pause, if it has one."""
    return ("resume",)


@_any_shard
def save(folder: Array, names: list[str], generation: str | None) -> Operation[dict[str, Any]]:
    """Write the named tables, and the generation's persistent state, to a packed folder. The answer lists the files."""
    return ("save", folder, names, generation)


@_any_shard
def load(folder: Array, packed: Array, saved: dict[str, Any]) -> Operation[None]:
    """Read the tables of a packed list of specs from the `saved` files, and keep them aside for `adopt` or `unload`."""
    return ("load", folder, packed, saved)


@_any_shard
def unload() -> Operation[None]:
    """Discard what `load` has read."""
    return ("unload",)


@_any_shard
def adopt(version: int, run_id: str) -> Operation[None]:
    """Put what `load` has read in the tables' place, at this version. The persistent state goes to the run, if any."""
    return ("adopt", version, run_id)


@_any_shard
def check_loaded(table: str) -> Operation[str | None]:
    """Get the answer that a push gets, for the pushes that were staged before the table was loaded."""
    return ("check_loaded", table)


# map_partitions


@_coordinator_only
def open_job(job: str) -> Operation[None]:
    """Start to record which of a job's partitions have committed."""
    return ("open_job", job)


@_coordinator_only
def commit_partition(job: str, partition: int, transaction: str | None, digest: int | None) -> Operation[None]:
    """Commit the pushes from a partition of the input, unless another attempt has. `digest` is that of its rows."""
    return ("commit_partition", job, partition, transaction, digest)


@_coordinator_only
def fail_partition(job: str, partition: int, error: dict[str, str]) -> Operation[None]:
    """Record the error of an attempt at a partition of the input."""
    return ("fail_partition", job, partition, error)


@_coordinator_only
def job_status(job: str) -> Operation[tuple[int, list[dict[str, str]]]]:
    """Get the number of committed partitions, and the new errors that no later attempt has made good."""
    return ("job_status", job)


@_coordinator_only
def close_job(job: str) -> Operation[None]:
    """End a job. This raises if the shards have refused one of its commits."""
    return ("close_job", job)


# Runs: what the driver asks


@_any_shard
def open_run(
    generation: str, workers: int, consistency: Array, run_id: str, before: ResumeState | None
) -> Operation[None]:
    """Expect a generation of workers, with a packed consistency mode. They go on from `before`, if there is one."""
    return ("open_run", generation, workers, consistency, run_id, before)


@_any_shard
def status(generation: str) -> Operation[dict[str, Any]]:
    """Get the generation's status, as `GenerationState.status` gives it. This also ends one that has fallen silent."""
    return ("status", generation)


@_any_shard
def close_run(generation: str) -> Operation[dict[str, Any]]:
    """Shut out the generation's workers, and drop what they haven't committed. It is safe to ask this twice.

    The answer is the generation's last status, with its timings and its resume state.
    """
    return ("close_run", generation)


@_any_shard
def forget(run_id: str) -> Operation[None]:
    """Free a run's persistent state, and the last statuses of its generations."""
    return ("forget", run_id)


@_coordinator_only
def request_residuals(generation: str) -> Operation[bool]:
    """Ask whether a checkpoint would hold every residual. If not, the workers send theirs after this step, and wait."""
    return ("request_residuals", generation)


@_coordinator_only
def release_workers(generation: str) -> Operation[None]:
    """Let the workers go on after `request_residuals`."""
    return ("release_workers", generation)


@_any_shard
def withdraw(generation: str, rank: int) -> Operation[Array]:
    """Take the next piece of a worker's outcome from the shard."""
    return ("withdraw", generation, rank)


# Runs: what workers ask


@_any_shard
def join(generation: str, rank: int) -> Operation[WorkerStart | None]:
    """Join a generation. The coordinator answers once all have, with where this worker starts.

    The answer is None if another client has the rank.
    """
    return ("join", generation, rank)


@_coordinator_only
def await_finish(generation: str, rank: int) -> Operation[None]:
    """Wait until the worker with this rank has finished."""
    return ("await_finish", generation, rank)


@_coordinator_only
def clock(
    generation: str, rank: int, step: int, transaction: str | None, report: dict[str, Any], state: StepState
) -> Operation[tuple[int, int, int]]:
    """End a step, and wait until the consistency mode lets the next one start.

    The answer is the worker's new step, its lead over the slowest worker, and the nanoseconds for which it was held.
    """
    return ("clock", generation, rank, step, transaction, report, state)


@_any_shard
def combine(
    generation: str, rank: int, call: Call, box: list[Any], report: dict[str, Any]
) -> Operation[tuple[Any, int]]:
    """Contribute the one item of `box` to a collective, and wait for all other workers.

    The shard empties the box, so that a request which waits keeps no merged part alive. The answer is the result, and
    the nanoseconds for which the worker was held.
    """
    return ("combine", generation, rank, call, box, report)


@_any_shard
def await_turn(generation: str, rank: int, name: str, window: int) -> Operation[int]:
    """Wait until all ranks up to `rank - window` have contributed to the collective `name`, or have left.

    The answer is the nanoseconds for which the worker was held.
    """
    return ("await_turn", generation, rank, name, window)


@_coordinator_only
def recall(generation: str, rank: int) -> Operation[dict[str, Any]]:
    """Get a worker's committed state, which it has given to `worker.remember`."""
    return ("recall", generation, rank)


@_coordinator_only
def mark_input(generation: str, rank: int, mark: InputMark) -> Operation[None]:
    """Record how far a worker has read its input."""
    return ("mark_input", generation, rank, mark)


@_coordinator_only
def residual_step(generation: str) -> Operation[int | None]:
    """Get the step at whose start workers must send their residuals and wait, if a checkpoint is due."""
    return ("residual_step", generation)


@_coordinator_only
def keep_residuals(generation: str, rank: int, residuals: Residuals) -> Operation[None]:
    """Leave the residuals that a worker has at the start of its step, for a checkpoint."""
    return ("keep_residuals", generation, rank, residuals)


@_any_shard
def leave(generation: str, rank: int) -> Operation[None]:
    """Say that a worker's function has returned. Collectives stop waiting for it, and its present step is its last."""
    return ("leave", generation, rank)


@_any_shard
def finish(generation: str, rank: int, state: StepState) -> Operation[None]:
    """Say that a worker has no more steps, so that it holds no one back. Its `state` commits at once."""
    return ("finish", generation, rank, state)


@_any_shard
def deposit(generation: str, rank: int, piece: Array) -> Operation[None]:
    """Leave the next piece of a worker's outcome with the shard, for the driver to `withdraw`."""
    return ("deposit", generation, rank, piece)


@_any_shard
def replay_failed(generation: str, fault: str) -> Operation[None]:
    """Say that the failure about to be reported comes from a replay: from its "state", or from an "error" in it."""
    return ("replay_failed", generation, fault)


@_any_shard
def fail(generation: str, error: dict[str, str]) -> Operation[None]:
    """End a generation with this error, unless it has failed already."""
    return ("fail", generation, error)


# Shards in the workers: the store lends its tables to a generation, and gets snapshots back


@_coordinator_only
def lend(generation: str, run_id: str) -> Operation[None]:
    """Set all tables aside for an open generation's workers. Nothing else may use them until `end_loan`."""
    return ("lend", generation, run_id)


@_coordinator_only
def loan_status(generation: str) -> Operation[dict[str, Any]]:
    """Get the workers' furthest "step", their shards' "bytes", and any new "snapshot". This also ends a stalled run."""
    return ("loan_status", generation)


@_coordinator_only
def request_snapshot(generation: str, folder: Array | None) -> Operation[bool]:
    """Have the workers take a snapshot, in a packed folder or in the store. The answer is no if it wouldn't fit."""
    return ("request_snapshot", generation, folder)


@_coordinator_only
def end_loan(generation: str, succeeded: bool) -> Operation[None]:
    """Take the tables back, as the workers have left them, or else as last saved. It is safe to ask this twice."""
    return ("end_loan", generation, succeeded)


@_coordinator_only
def lent_tables(generation: str) -> Operation[Array]:
    """Get a packed list of each table's spec, counters and number of rows."""
    return ("lent_tables", generation)


@_coordinator_only
def borrow_rows(generation: str, position: int) -> Operation[Sequence[Any] | None]:
    """Get the next `RowPiece` for one worker's shard, or None after the last."""
    return ("borrow_rows", generation, position)


@_coordinator_only
def heartbeat(generation: str, rank: int, beat: Sequence[Any]) -> Operation[bool]:
    """Give a worker's `Heartbeat`. The answer is whether a snapshot is due."""
    return ("heartbeat", generation, rank, beat)


@_coordinator_only
def begin_snapshot(generation: str, is_last: bool, packed: Array) -> Operation[Array | None]:
    """Describe a shard as `lent_tables` does. The answer is the folder for its rows, or None for `return_rows`."""
    return ("begin_snapshot", generation, is_last, packed)


@_coordinator_only
def return_rows(generation: str, is_last: bool, piece: Sequence[Any]) -> Operation[None]:
    """Add a `RowPiece` to the snapshot."""
    return ("return_rows", generation, is_last, piece)


@_coordinator_only
def end_snapshot(generation: str, is_last: bool, rank: int, part: Sequence[Any]) -> Operation[None]:
    """Add a worker's `SnapshotPart` to the snapshot, and wait for all other workers."""
    return ("end_snapshot", generation, is_last, rank, part)
