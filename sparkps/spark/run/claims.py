"""Which application owns a folder of checkpoints.

The owner's token is in the file `owner`, and the owner rewrites the file `pulse` every second, as a heartbeat. Another
application takes the folder over only once it has been released, or has missed some heartbeats. No two clocks are
compared. An owner that was merely paused finds another token there, and neither writes nor removes anything more.
"""

import contextlib
import itertools
import json
import secrets
import threading
import time
from typing import NamedTuple

from sparkps import source
from sparkps.errors import DataError, StorageError
from sparkps.io.directory import Directory

RUN_PREFIX = "run-"  # of the name of each run's folder
_OWNER_FILE = "owner"
_HEARTBEAT_FILE = "pulse"
_VERSION_FILE = "version"
_WORKERS_FILE = "workers.json"
_RELEASED = b"released"  # in place of a token
_HEARTBEAT_SECONDS = 1.0
_MISSED_HEARTBEATS = 4
_in_use: set[str] = set()  # the folders that this process owns
_in_use_lock = threading.Lock()


class Claim:
    """A run's own folder under `base`: one that the same run has left there, or else a new one."""

    def __init__(self, base: Directory, fingerprint: str, take_over: bool = True) -> None:
        self._token = secrets.token_hex(8)
        base.create()
        prefix = f"{RUN_PREFIX}{fingerprint}-"
        abandoned = []
        if take_over:
            abandoned = _abandoned([base / name for name in base.names() if name.startswith(prefix)])
        with _in_use_lock:  # Equal fits may run at once, as when a grid has a repeat.
            free = [folder for folder in abandoned if folder.path not in _in_use]
            self.folder = free[0] if free else base / (prefix + self._token)
            _in_use.add(self.folder.path)
        try:
            self.folder.create()
            self.folder.write(_VERSION_FILE, source.HASH.encode())
            self.folder.write(_OWNER_FILE, self._token.encode())
        except BaseException:
            _in_use.discard(self.folder.path)
            raise
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="sparkps-claim", daemon=True)
        self._thread.start()

    def holds(self) -> bool:
        """Say whether the folder is still this run's."""
        return _content(self.folder, _OWNER_FILE) == self._token.encode()

    def release(self, remove: bool) -> None:
        """Remove the folder, or leave it for the same run to take over at once."""
        self._released.set()
        self._thread.join()
        try:
            with contextlib.suppress(StorageError):
                if not self.holds():
                    return
                if remove:
                    self.folder.delete(_OWNER_FILE)  # No one takes over what an interruption leaves of it then.
                    self.folder.remove()
                else:
                    self.folder.write(_OWNER_FILE, _RELEASED)
        finally:
            _in_use.discard(self.folder.path)

    def _beat(self) -> None:
        for count in itertools.count():
            if self._released.wait(_HEARTBEAT_SECONDS):
                return
            with contextlib.suppress(StorageError):
                if self.holds():
                    self.folder.write(_HEARTBEAT_FILE, f"{self._token} {count}".encode())


class SizeNote(NamedTuple):
    """The number of workers that a fit has chosen for itself, which the same fit needs in order to resume."""

    fit: str  # a hash of what is quickly known of the fit and its rows
    workers: int

    def write(self, folder: Directory) -> None:
        """Leave the note in a run's folder."""
        folder.write(_WORKERS_FILE, json.dumps({"version": 1, "fit": self.fit, "workers": self.workers}).encode())


def noted_workers(base: Directory, fit: str) -> int | None:
    """Return the most workers that such a fit has noted in a folder under `base` that can still be resumed."""
    found = []
    for folder in (base / name for name in base.names() if name.startswith(RUN_PREFIX)):
        with contextlib.suppress(StorageError, ValueError):  # Its owner may be writing or removing it.
            note = json.loads(_content(folder, _WORKERS_FILE) or b"{}")
            if note.get("fit") == fit and _content(folder, _VERSION_FILE) == source.HASH.encode():
                found += [note["workers"]] if folder.has(_OWNER_FILE) else []
    return max(found, default=None)


def of_other_versions(base: Directory) -> list[Directory]:
    """Return the folders under `base` in which another version of sparkps has left a checkpoint."""
    folders = [base / name for name in base.names() if name.startswith(RUN_PREFIX)]
    others = []
    for folder in folders:
        with contextlib.suppress(StorageError):  # Its owner may be removing it, or it may be another user's.
            saved = any(name.startswith("checkpoint-") for name in folder.names())
            if saved and _content(folder, _VERSION_FILE) != source.HASH.encode() and folder.has(""):
                others.append(folder)
    return others


def _abandoned(folders: list[Directory]) -> list[Directory]:
    """Return the folders that were released, or else wait, and return those whose owners give no sign of life."""
    signs = {folder: _signs(folder) for folder in folders if folder.path not in _in_use}
    released = [folder for folder, (owner, _) in signs.items() if owner == _RELEASED]
    if released:
        return released
    silent = [folder for folder, (owner, _) in signs.items() if owner is not None]
    deadline = time.monotonic() + _MISSED_HEARTBEATS * _HEARTBEAT_SECONDS
    while silent and time.monotonic() < deadline:
        time.sleep(_HEARTBEAT_SECONDS / 4)
        silent = [folder for folder in silent if _signs(folder) == signs[folder]]
    return silent


def _signs(folder: Directory) -> tuple[bytes | None, bytes | None]:
    """Return the owner's token and its last heartbeat."""
    try:
        return _content(folder, _OWNER_FILE), _content(folder, _HEARTBEAT_FILE)
    except StorageError:  # Its owner is removing it.
        return None, None


def _content(folder: Directory, name: str) -> bytes | None:
    try:
        return bytes(folder.read(name).to_pybytes())
    except DataError:  # There is no such file.
        return None
