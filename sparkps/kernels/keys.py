"""Int64 keys: numbering them in order of appearance, and spreading them over shards."""

import hashlib

import numpy as np

from sparkps.errors import LimitError
from sparkps.jit import Array, kernel, mix, prefetch

_BUCKETS = 64  # ranges of hashes, for `bucket_owners`
_AHEAD = 16  # keys between a prefetch and its use


class KeyIndex:
    """A hash index that gives each distinct key a row number: 0, 1, 2, ... in order of first appearance.

    An open-addressing table of int32 rows, at most half full, points into a dense array of the keys.
    """

    def __init__(self, expected: int = 0) -> None:
        self.size = 0
        self._keys = np.empty(0, np.int64)
        self._slots = np.empty(0, np.int32)
        self._reserve(max(expected, 16))

    @staticmethod
    def of(keys: Array) -> "KeyIndex":
        """Return the index that finds the positions of some distinct keys."""
        index = KeyIndex(len(keys))
        index.add(keys)
        return index

    @property
    def keys(self) -> Array:
        """The key of each row."""
        return self._keys[: self.size]

    @property
    def capacity(self) -> int:
        """How many keys fit before the index must grow."""
        return len(self._keys)

    @property
    def nbytes(self) -> int:
        """The memory that the index takes."""
        return self._keys.nbytes + self._slots.nbytes

    def find(self, keys: Array) -> Array:
        """Return each key's row, or -1."""
        keys, rows = _hashed(keys)
        _probe(self._slots, self._keys, self.size, keys, rows, False)
        return rows

    def add(self, keys: Array) -> Array:
        """Return each key's row, giving new keys the next ones."""
        keys, rows = _hashed(keys)
        done = 0
        while True:
            count, self.size = _probe(self._slots, self._keys, self.size, keys[done:], rows[done:], True)
            done += count
            if done == len(keys):
                return rows
            # Small steps keep a large table's slack, and so its memory at rest, low.
            self._reserve(self.size * 2 if self.size < 4096 else self.size * 5 // 4)

    def _reserve(self, capacity: int) -> None:
        if capacity >= 2**31:
            raise LimitError("a shard can't index 2^31 keys in one table; use more shards")
        self._keys = resized(self.keys, capacity)
        if 2 * capacity > len(self._slots):
            self._slots = np.full(1 << (2 * capacity - 1).bit_length(), -1, np.int32)
            _probe(self._slots, self._keys, 0, *_hashed(self.keys), True)


class RecentRows:
    """A cache of the latest pulls' rows. A worker usually pushes the keys that it has just pulled."""

    _FEWEST = 256  # keys in a pull that is worth keeping
    _MOST = 1 << 19  # keys in all the pulls that are kept

    def __init__(self) -> None:
        self._pulls: dict[tuple[int, int], tuple[Array, Array]] = {}
        self._size = 0

    def keep(self, keys: Array, rows: Array) -> None:
        """Remember a pull's rows, and forget the oldest pulls if need be."""
        if self._FEWEST <= len(keys) <= self._MOST and self._label(keys) not in self._pulls:
            self._pulls[self._label(keys)] = keys.copy(), rows
            self._size += len(keys)
            while self._size > self._MOST:
                oldest_keys, _ = self._pulls.pop(next(iter(self._pulls)))
                self._size -= len(oldest_keys)

    def take(self, keys: Array) -> Array | None:
        """Return and forget the rows of a pull of exactly these keys, or None."""
        if len(keys) < self._FEWEST or self._label(keys) not in self._pulls:
            return None
        known, rows = self._pulls.pop(self._label(keys))
        self._size -= len(known)
        return rows if np.array_equal(known, keys) else None

    @staticmethod
    def _label(keys: Array) -> tuple[int, int]:
        """Return a cheap stand-in for the keys, which other keys may share."""
        return len(keys), int(keys[-1])


def resized(array: Array, rows: int) -> Array:
    """Return a copy with `rows` rows, the added ones zero."""
    larger = np.zeros((rows, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def ascending(keys: Array) -> Array:
    """Return the indices that sort distinct int64 keys, as `np.argsort` does.

    `np.sort` is several times faster, so where keys are small enough, each carries its index in its low bits.
    """
    if not len(keys):
        return np.argsort(keys)
    index_bits = len(keys).bit_length()
    low, high = extent(keys)
    if max(-int(low), int(high)) >= 1 << (63 - index_bits):
        return np.argsort(keys)
    with_indices = np.sort((keys << index_bits) | np.arange(len(keys)))
    return with_indices & ((1 << index_bits) - 1)


def seed_of(*position: object) -> int:
    """Return a 63-bit seed that depends on the printed form of `position`, and not on the process."""
    digest = hashlib.blake2b("\0".join(map(str, position)).encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little") >> 1


def _hashed(keys: Array) -> tuple[Array, Array]:
    """Return the keys as int64, and their hashes.

    A probe and its two prefetches would each hash a key again.
    """
    keys = np.ascontiguousarray(keys, np.int64)
    hashes = np.empty(len(keys), np.int64)
    _hash(keys, hashes)
    return keys, hashes


@kernel
def _hash(keys: Array, hashes: Array) -> None:
    for i in range(len(keys)):
        hashes[i] = mix(keys[i])


@kernel
def _probe(slots: Array, known: Array, size: int, keys: Array, rows: Array, insert: bool) -> tuple[int, int]:
    """Turn the keys' hashes, in `rows`, into their rows, until `known` is full.

    Return the keys done, and the size.
    """
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        if i + 2 * _AHEAD < len(keys):
            prefetch(slots, np.uint64(rows[i + 2 * _AHEAD]) & mask)
            prefetch(known, slots[np.uint64(rows[i + _AHEAD]) & mask])
        key = keys[i]
        at = np.uint64(rows[i]) & mask
        row = slots[at]
        while row >= 0 and known[np.uint32(row)] != key:
            at = (at + np.uint64(1)) & mask
            row = slots[at]
        if row < 0 and insert:
            if size == len(known):
                return i, size
            slots[at] = row = size
            known[size] = key
            size += 1
        rows[i] = row
    return len(keys), size


@kernel
def extent(keys: Array) -> tuple[int, int]:
    """Return the least and the greatest of at least one key."""
    low = high = keys[0]
    for i in range(len(keys)):
        low = min(low, keys[i])
        high = max(high, keys[i])
    return low, high


def group(shard_of_item: Array, shards: int) -> tuple[Array, Array]:
    """Return the indices of some items, sorted stably by their shards, and where each shard's begin."""
    order = np.empty(len(shard_of_item), np.int64)
    ends = np.zeros(shards + 2, np.int64)
    _group(shard_of_item, order, ends)
    return order, ends[:-1]


@kernel
def _group(shard_of_item: Array, order: Array, ends: Array) -> None:
    """Fill `order` by a counting sort.

    `ends` is offset by two, so that it is left holding each shard's start.
    """
    for i in range(len(shard_of_item)):
        ends[shard_of_item[i] + 2] += 1
    for shard in range(2, len(ends)):
        ends[shard] += ends[shard - 1]
    for i in range(len(shard_of_item)):
        order[ends[shard_of_item[i] + 1]] = i
        ends[shard_of_item[i] + 1] += 1


def owners(keys: Array, shards: int) -> Array:
    """Return each key's shard. It uses the hash's high bits, since a shard's index uses the low ones."""
    result = np.empty(len(keys), np.uint16)
    _owners(keys, shards, result)
    return result


def bucket_count(shards: int) -> int:
    """Return the number of buckets: 64, or one for each shard if there are more."""
    return max(_BUCKETS, shards)


def bucket_owners(keys: Array, shards: int) -> Array:
    """Return each key's shard, where shards own whole buckets."""
    buckets = bucket_count(shards)
    first_buckets = np.arange(1, shards) * buckets // shards  # of every shard but the first
    return np.searchsorted(first_buckets, owners(keys, buckets), side="right")


@kernel
def _owners(keys: Array, shards: int, result: Array) -> None:
    for i in range(len(keys)):
        result[i] = (mix(keys[i]) >> np.uint64(32)) * np.uint64(shards) >> np.uint64(32)
