"""A mirror: a local copy of a table, which fetches only the rows that have changed."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sparkps.client.checks import check_keys
from sparkps.client.client import Client
from sparkps.client.local_rows import LocalRows
from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.store import protocol
from sparkps.store.spec import TableSpec

_NEVER = -1  # the version of a shard's rows before the first refresh


class Mirror:
    """A local copy of a table, from `table.mirror()`.

    The first `refresh` fetches every row, and later ones only the rows that changed. `mirror[keys]` reads
    some rows of the copy, and asks no shard.

    Attributes:
        changed: The keys of the rows that the last `refresh` fetched.
        spec: The description of its table.

    Examples:
        >>> import sparkps as ps
        >>> with ps.ParameterStore() as store:
        ...     table = store.array("w", 3)
        ...     mirror = table.mirror()
        ...     mirror.refresh().tolist()
        ...     table.push(5, keys=1)
        ...     mirror.refresh().tolist()
        [0.0, 0.0, 0.0]
        [0.0, 5.0, 0.0]
        >>> mirror.changed.tolist()
        [1]
    """

    def __init__(self, client: Client, spec: TableSpec) -> None:
        self._client = client
        self.spec = spec
        self._forget()
        self.changed = np.empty(0, np.int64)

    @property
    def keys(self) -> Array:
        """The key of each row of `values`."""
        return np.arange(self._rows.size) if self._rows.index is None else self._rows.index.keys

    @property
    def values(self) -> Array:
        """The copy itself, read-only. A refresh changes it in place."""
        size = self._rows.size
        view = self._rows.values[:size].reshape(size, *self.spec.row_shape)
        view.flags.writeable = False
        return view

    def __getitem__(self, keys: ArrayLike) -> Array:
        """Return the copy's rows for one key or an array of keys.

        A key that it lacks raises an ArgumentError.
        """
        flat, shape = check_keys(self.spec, keys)
        assert flat is not None
        rows = flat if self._rows.index is None else self._rows.index.find(flat)
        if (rows < 0).any():
            raise ArgumentError(f"the mirror of {self.spec.name!r} has no key {flat[rows < 0][0]}")
        return self.values[rows].reshape(shape)

    def refresh(self) -> Array:
        """Bring the copy up to date, and return `values`."""
        may_hold_evicted = self.spec.rows is None and max(self._versions) > _NEVER
        with self._client.lock(), self._client.timings.phase("pull"):
            answers = self._fetch()
            whole = [answer["whole"] for answer in answers]
            if may_hold_evicted and any(whole):  # A shard sends all its rows after it has evicted some.
                self._forget()
                if not all(whole):
                    answers = self._fetch()
        changed = []
        for shard, answer in enumerate(answers):
            keys = answer["keys"]
            if keys is None:
                start, stop = self.spec.bounds(len(answers))[shard : shard + 2]
                keys = np.arange(start, stop)
                self._rows.values[start:stop] = answer["values"]
            else:
                rows = self._rows.locate(keys)
                self._rows.values[rows] = answer["values"]
            changed.append(keys)
            self._versions[shard] = answer["version"]
        self.changed = np.concatenate(changed)
        return self.values

    @property
    def versions(self) -> Array:
        """The version of each shard's rows that the copy has."""
        return np.array(self._versions, np.int64)

    def take_changes(self, keys: Array, values: Array, versions: Array) -> Array:
        """Refresh the copy of an array or a matrix with the rows that a step has brought, and return `values`."""
        self._rows.values[keys] = values
        self._versions = versions.tolist()
        self.changed = keys
        return self.values

    def _fetch(self) -> list[dict[str, Any]]:
        requests = [[protocol.changes(self.spec.reference, version)] for version in self._versions]
        return [answer for (answer,) in self._client.read(requests)]

    def _forget(self) -> None:
        self._rows = LocalRows(self.spec)
        self._versions = [_NEVER] * self._client.shards
