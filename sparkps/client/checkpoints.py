"""Saving and loading a whole store. Commits pause while the shards write, and a manifest makes their files count.

docs/formats.md describes the format.
"""

import base64
import contextlib
import hashlib
import json
import re
import secrets
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sparkps.client import votes
from sparkps.client.client import Client
from sparkps.errors import ArgumentError, DataError, SparkPSError, require
from sparkps.io.directory import Directory
from sparkps.jit import Array
from sparkps.store import descriptions, protocol
from sparkps.store.functions import pack, unpack
from sparkps.store.resume_state import ResumeState
from sparkps.store.snapshots import STARTED_MARKER
from sparkps.store.spec import TableSpec

_MANIFEST = "manifest.json"
_UNFINISHED = "unfinished"  # an empty file
# The manifest's names for the fields of a `ResumeState`, in their order. Old checkpoints have only the first four.
_RESUME_KEYS = ("steps", "dropped", "sealed", "notes", "skips", "records", "pooled_digest")


class Format(NamedTuple):
    """A kind of checkpoint. Those of several kinds can share a folder, and none replaces one of another kind."""

    name: str  # It starts the names of their folders.
    version: int

    @property
    def manifests(self) -> str:
        """A glob for the manifests, within the folder that holds the checkpoints."""
        return f"{self.name}-*/{_MANIFEST}"


OF_STORE = Format("checkpoint", 1)


class Checkpoint(NamedTuple):
    """A finished checkpoint: its folder, and its manifest, which has been checked."""

    folder: Directory
    manifest: dict[str, Any]

    @property
    def resume_state(self) -> ResumeState | None:
        """The resume state of the run that was saved, or None if only tables were."""
        saved = self.manifest["run"]
        if not saved:
            return None
        return ResumeState(*(saved[key] for key in _RESUME_KEYS if key in saved))


class SavedTables(NamedTuple):
    """A checkpoint, as shards load it."""

    folder: Directory
    specs: list[TableSpec]
    contents: dict[str, Any]  # as `protocol.load` takes them


class Draft:
    """A new checkpoint's folder in `home`, whose files count once it has a manifest and is no longer marked unfinished.

    To delete that mark is the commit, since a deletion is whole or nothing on every file system.
    """

    def __init__(self, home: Directory, kind: Format = OF_STORE) -> None:
        home.create()
        self._home = home
        self._kind = kind
        self._older = _names(home, kind)
        self.folder = home / _next_name(self._older, kind)
        with self.removed_on_error():
            self.folder.create()
            self.folder.write(_UNFINISHED, b"")
            self.folder.write(STARTED_MARKER, b"")

    def finish(
        self, specs: Sequence[TableSpec], written: list[dict[str, Any]], state: Sequence[Any] | None, keep_first: bool
    ) -> None:
        """Write the manifest for what each shard has `written`, then remove the older checkpoints.

        `state` is a run's resume state. With `keep_first`, the oldest finished checkpoint stays.
        """
        tables = [
            table_entry(spec, [shard["tables"][number] for shard in written]) for number, spec in enumerate(specs)
        ]
        content = {
            "shards": len(written),
            "tables": tables,
            "run": dict(zip(_RESUME_KEYS, state, strict=True)) if state else None,
            "kept": [file for shard in written for file in shard["kept"]],
        }
        self.write_manifest(content)
        self.commit(keep_first)

    def write_manifest(self, content: dict[str, Any]) -> None:
        """Write the manifest, under a first line that has its format, version and checksum."""
        name, version = self._kind
        with self.removed_on_error():
            body = json.dumps(content, default=_from_array).encode()
            head = {"format": f"sparkps-{name}", "version": version, "sha256": hashlib.sha256(body).hexdigest()}
            self.folder.write(_MANIFEST, json.dumps(head).encode() + b"\n" + body)

    def commit(self, keep_first: bool = False) -> None:
        """Have the files count, and remove the older checkpoints."""
        with self.removed_on_error():
            self.folder.delete(_UNFINISHED)
        home = self._home
        spared = next((name for name in self._older if _is_finished(home / name)), None) if keep_first else None
        for name in self._older:
            if name != spared:
                _remove(home / name)

    def abandon(self) -> None:
        """Remove the folder, if that can be done."""
        with contextlib.suppress(SparkPSError):
            _remove(self.folder)

    @contextlib.contextmanager
    def removed_on_error(self) -> Iterator[None]:
        """Abandon the draft if the block fails."""
        try:
            yield
        except BaseException:
            self.abandon()
            raise


def save(
    client: Client, home: Directory, generation: str | None = None, keep_first: bool = False
) -> dict[str, TableSpec]:
    """Write a checkpoint in `home`, then remove the older ones. Return the specs of the saved tables.

    With a `generation`, the checkpoint has its resume state. With `keep_first`, the oldest finished checkpoint stays.
    """
    draft = Draft(home)
    with draft.removed_on_error(), paused(client, generation) as resume_state:
        specs: dict[str, TableSpec] = unpack(client.ask_coordinator(protocol.specs()))
        written = client.ask_all(protocol.save(pack(draft.folder), list(specs), generation))
    draft.finish(list(specs.values()), written, resume_state, keep_first)
    return specs


def files_of_latest(home: Directory, kind: Format = OF_STORE) -> dict[str, bytes]:
    """Return the files of the last finished checkpoint by their names; none if there is no such checkpoint."""
    checkpoint = latest(home, kind)
    return {name: checkpoint.folder.get(name) for name in checkpoint.folder.names()} if checkpoint else {}


def put_files(home: Directory, files: Mapping[str, bytes], kind: Format = OF_STORE) -> None:
    """Make a new checkpoint of what `files_of_latest` has returned, then remove the older ones."""
    draft = Draft(home, kind)
    with draft.removed_on_error():
        for name, content in files.items():
            draft.folder.write(name, content)
    draft.commit()


def latest(home: Directory, kind: Format = OF_STORE) -> Checkpoint | None:
    """Return the last checkpoint that was finished."""
    return _first_finished(home, _names(home, kind)[::-1], kind)


def earliest(home: Directory) -> Checkpoint | None:
    """Return the first checkpoint that was finished, and is still there."""
    return _first_finished(home, _names(home, OF_STORE), OF_STORE)


def saved_tables(
    client: Client, checkpoint: Checkpoint, known: Mapping[str, TableSpec], serials: Iterator[int]
) -> SavedTables:
    """Return what shards need in order to load a checkpoint, with the specs that `load` describes."""
    folder, manifest = checkpoint
    with client.lock():
        known = {**known, **unpack(client.ask_coordinator(protocol.specs()))}
    contents = {name: manifest[name] for name in ("shards", "kept")}
    contents["tables"] = [{name: saved[name] for name in ("counters", "files")} for saved in manifest["tables"]]
    return SavedTables(folder, [_spec_for(saved, known, serials, folder) for saved in manifest["tables"]], contents)


def load(
    client: Client, checkpoint: Checkpoint, known: Mapping[str, TableSpec], serials: Iterator[int], run_id: str = ""
) -> dict[str, TableSpec]:
    """Load a checkpoint's tables on all shards or none, and return their specs.

    A table keeps the spec that the shards have for it, or else the `known` one. Any other is declared as it was saved,
    with the next of the `serials`. The saved persistent state goes to the run with this id.
    """
    with paused(client, None):
        folder, specs, contents = saved_tables(client, checkpoint, known, serials)
        try:
            client.ask_all(protocol.load(pack(folder), pack(specs), contents))
        except SparkPSError:
            with contextlib.suppress(SparkPSError):
                client.ask_all(protocol.unload())
            raise
        version = time.time_ns()  # above any that a mirror has seen
        with client.uninterrupted():
            client.ask_all(protocol.adopt(version, run_id))
            votes.stage(client.exchange, [[protocol.check_loaded(spec.reference) for spec in specs]] * client.shards)
    return {spec.name: spec for spec in specs}


@contextlib.contextmanager
def paused(client: Client, generation: str | None) -> Iterator[Sequence[Any] | None]:
    """Bring every shard up to the last commit, and hold back later ones. Yield the generation's resume state there."""
    with client.lock():
        try:
            (resume_state,), _ = client.decide([protocol.pause(generation)])
            yield resume_state
        finally:
            client.ask_coordinator(protocol.resume())


def _names(home: Directory, kind: Format) -> list[str]:
    """Return the names of the checkpoints in a folder, finished or not, oldest first."""
    return [name for name in home.names() if re.fullmatch(kind.name + r"-\d{8}-[0-9a-f]{8}", name)]


def _next_name(older: list[str], kind: Format) -> str:
    number = 0
    if older:
        _, last, _ = older[-1].split("-")
        number = int(last) + 1
    return f"{kind.name}-{number:08d}-{secrets.token_hex(4)}"


def _first_finished(home: Directory, names: list[str], kind: Format) -> Checkpoint | None:
    for name in names:
        folder = home / name
        if _is_finished(folder):
            return Checkpoint(folder, _read_manifest(folder, kind))
    return None


def _is_finished(folder: Directory) -> bool:
    return folder.has(_MANIFEST) and not folder.has(_UNFINISHED)


def _remove(folder: Directory) -> None:
    """Remove a checkpoint, its manifest first, so that what an interruption leaves doesn't count."""
    folder.delete(_MANIFEST)
    folder.remove()


def _read_manifest(folder: Directory, kind: Format) -> dict[str, Any]:
    """Return a checkpoint's manifest. Raise if it is damaged, or of a later version."""
    first_line, _, body = folder.read(_MANIFEST).to_pybytes().partition(b"\n")
    try:
        head = json.loads(first_line)
        newer = head["version"] > kind.version
        intact = head["sha256"] == hashlib.sha256(body).hexdigest()
    except (ValueError, LookupError, TypeError):
        newer = intact = False
    require(not newer, f"{folder} was written by a newer sparkps; upgrade to load it")
    if not intact:
        raise DataError(f"{folder} is damaged: {_MANIFEST} doesn't match its checksum")
    return json.loads(body, object_hook=_to_array)


def table_entry(spec: TableSpec, shards: list[dict[str, Any]]) -> dict[str, Any]:
    """Return a table's entry in the manifest, from what each shard has written of it."""
    files = {
        group: [file for shard in shards for file in shard["files"].get(group, ())] for group in shards[0]["files"]
    }
    unadmitted = sum(shard["counters"].get("unadmitted", 0) for shard in shards)
    counters = shards[0]["counters"] | {"unadmitted": unadmitted}
    return descriptions.describe(spec) | {"counters": counters, "files": files}


def _spec_for(
    saved: dict[str, Any], known: Mapping[str, TableSpec], serials: Iterator[int], folder: Directory
) -> TableSpec:
    """Return the spec that a saved table is loaded into. Raise if a known one doesn't suit the saved rows."""
    spec = known.get(saved["name"])
    if spec is None:
        return descriptions.rebuild(saved, next(serials))
    for what, value in descriptions.form_of(spec).items():
        if value != saved["form"][what]:
            raise ArgumentError(
                f"table {spec.name!r} has the {what} {value}, but in {folder} it has {saved['form'][what]}; "
                "declare it as it was saved, or drop it"
            )
    return spec


def _from_array(array: Array) -> dict[str, Any]:
    return {"__array__": [array.dtype.str, array.shape, base64.b64encode(array.tobytes()).decode()]}


def _to_array(entry: dict[str, Any]) -> dict[str, Any] | Array:
    if "__array__" not in entry:
        return entry
    dtype, shape, text = entry["__array__"]
    return np.frombuffer(bytearray(base64.b64decode(text)), dtype).reshape(shape)
