"""The commit protocol: how a step comes to count on every shard or on none. No I/O.

A client stages its changes on all shards under a transaction id, `client id:number`. Only then does it ask the
coordinator, whose `CommitLog` numbers the commit records. Clients carry those records to every shard's `StagingArea`,
which applies each one once and in order. The log keeps a record until some client has seen every shard apply it. So if
a client dies after its commit was decided, the next client delivers the record.

Every worker carries a step's record to every shard, so that record must not list all workers' transactions. A worker's
transaction id is therefore `client id:step/rank`, and the log has only the step's name and the ranges of the ranks.
"""

from collections.abc import Sequence
from typing import Any, Generic, TypeVar

from sparkps.errors import LimitError, SparkPSError
from sparkps.store.clock import CommitRecord

Staged = TypeVar("Staged")
_REMEMBERED = 4096  # clients that were dropped


def client_of(transaction: str) -> str:
    """Return the id of the client that a transaction belongs to."""
    return transaction.partition(":")[0]


def transaction_in_step(client_id: str, step: str, rank: int) -> str:
    """Return the id of a worker's transaction. `step` names one step of one generation."""
    return f"{client_id}:{step}/{rank}"


def abbreviated(record: CommitRecord) -> CommitRecord:
    """Return a record as it goes in the log. Only a step of BSP has several transactions, which are in rank order."""
    if len(record.apply) < 2:
        return record
    ranks: list[int] = []
    for transaction in record.apply:
        step, _, number = _name_of(transaction).rpartition("/")
        rank = int(number)
        if ranks and ranks[-1] == rank:
            ranks[-1] += 1
        else:
            ranks += rank, rank + 1
    return record._replace(apply=[], step=step, ranks=ranks)


def _name_of(transaction: str) -> str:
    """Return what follows the client's id."""
    return transaction.partition(":")[2]


class CommitLog:
    """The coordinator's numbered commit records, from the first that some shard may lack."""

    def __init__(self) -> None:
        self._first = 0
        self._records: list[CommitRecord] = []

    def append(self, record: CommitRecord) -> None:
        """Give a record the next number."""
        self._records.append(abbreviated(record))

    def read(self) -> tuple[int, list[CommitRecord]]:
        """Return the number of the first record in the log, and the records from there on."""
        return self._first, list(self._records)

    def truncate(self, applied: int) -> None:
        """Forget the records below number `applied`, which every shard has applied."""
        if applied > self._first + len(self._records):
            raise SparkPSError("this client has followed other shards than these, which have replaced them")
        if applied > self._first:
            del self._records[: applied - self._first]
            self._first = applied


class StagingArea(Generic[Staged]):
    """One shard's uncommitted changes by transaction, up to `max_bytes` of them, and its position in the log."""

    def __init__(self, max_bytes: int) -> None:
        self.bytes = 0  # of the changes, and of what is reserved
        self.applied = 0  # the number of commit records so far, which is also the number of the next
        self.max_bytes = max_bytes
        self._transactions: dict[str, list[tuple[Staged, int]]] = {}  # each change with its bytes
        self._by_name: dict[str, str] = {}  # the workers' transactions, by `step/rank`
        self._dropped_clients: dict[str, None] = {}  # a set, oldest first

    def add(self, transaction: str, change: Staged, size: int) -> None:
        """Stage a change of `size` bytes."""
        self.check_room(client_of(transaction), size)
        self._transactions.setdefault(transaction, []).append((change, size))
        if "/" in transaction:
            self._by_name[_name_of(transaction)] = transaction
        self.bytes += size

    def check_room(self, client_id: str, size: int) -> None:
        """Raise unless this client may stage `size` more bytes."""
        if client_id in self._dropped_clients:  # The drop overtook the push, so nothing would free it.
            raise SparkPSError("the store has shut this client out")
        if self.bytes + size > self.max_bytes:
            raise self._limit_error(size, "uncommitted pushes", "push less between clocks")

    def reserve(self, size: int, collective: str) -> None:
        """Count parts of a collective against the limit. A negative `size` gives their room back."""
        if size > 0 and self.bytes + size > self.max_bytes:
            what = f"the workers' parts for {collective} and of uncommitted pushes"
            raise self._limit_error(size, what, "send less at once, sum with worker.reduce")
        self.bytes += size

    def changes(self, transaction: str) -> list[Staged]:
        """Return the changes of one transaction."""
        return [change for change, _ in self._transactions.get(transaction, ())]

    def all(self) -> list[Staged]:
        """Return the changes of every transaction."""
        return [change for entries in self._transactions.values() for change, _ in entries]

    def clear(self) -> None:
        """Free every transaction."""
        self._transactions = {}
        self._by_name = {}
        self.bytes = 0

    def unapplied(self, first: int, records: Sequence[Sequence[Any]]) -> Sequence[Sequence[Any]]:
        """Return those of the records, numbered from `first`, that are new here. Raise if earlier ones are missing."""
        if first > self.applied:
            raise SparkPSError(f"a shard has missed the commits from {self.applied} to {first - 1}")
        return records[self.applied - first :]

    def spelled_out(self, record: CommitRecord) -> CommitRecord:
        """Return the next record of the log with its transactions listed. `apply` refuses any that this shard lacks."""
        if not record.step:
            return record
        runs = map(range, record.ranks[::2], record.ranks[1::2])
        names = (f"{record.step}/{rank}" for run in runs for rank in run)
        return CommitRecord([self._by_name.get(name, name) for name in names], record.drop, record.writer)

    def apply(self, record: CommitRecord) -> list[Staged]:
        """Apply the next commit record: free what it drops, and hand over the changes that it commits."""
        missing = [transaction for transaction in record.apply if transaction not in self._transactions]
        if missing:
            raise SparkPSError(f"a shard was told to commit pushes that it never got ({missing[0]})")
        self.applied += 1
        changes = [change for transaction in record.apply for change in self._remove(transaction)]
        for name in record.drop:
            self._drop(name)
        return changes

    def _drop(self, name: str) -> None:
        """Forget a transaction, or a client with all of its transactions."""
        if name in self._transactions:
            self._remove(name)
        if ":" in name:
            return
        for transaction in [staged for staged in self._transactions if client_of(staged) == name]:
            self._remove(transaction)
        self._dropped_clients[name] = None
        if len(self._dropped_clients) > _REMEMBERED:
            del self._dropped_clients[next(iter(self._dropped_clients))]

    def _remove(self, transaction: str) -> list[Staged]:
        entries = self._transactions.pop(transaction)
        self._by_name.pop(_name_of(transaction), None)
        self.bytes -= sum(size for _, size in entries)
        return [change for change, _ in entries]

    def _limit_error(self, size: int, what: str, advice: str) -> LimitError:
        return LimitError(
            f"a shard would hold {self.bytes + size:,} bytes of {what}, above the limit of {self.max_bytes:,}; "
            f"{advice}, use more shards, or raise spark.sparkps.maxStagedBytes"
        )
