"""Saving a module, and loading it in another application. Rows that are in a store go between its shards and the files.

docs/formats.md describes the format.
"""

import contextlib
import os
import secrets
import tempfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar, cast

import numpy as np
import torch
from pyspark.errors import PySparkRuntimeError
from pyspark.sql import SparkSession
from torch import nn

from sparkps.client import checkpoints, saved_rows
from sparkps.client.checkpoints import Checkpoint
from sparkps.client.table import KeyedTable
from sparkps.errors import ArgumentError, ClosedError, SparkPSError, require
from sparkps.io import row_files
from sparkps.io.directory import Directory
from sparkps.kernels.keys import ascending
from sparkps.learn.loop.resuming import last_rows_name
from sparkps.spark.cluster.queries import in_task
from sparkps.spark.cluster.sessions import require_context
from sparkps.spark.parameter_store import ParameterStore
from sparkps.spark.storage.folders import shared_directory
from sparkps.spark_internals import is_connect
from sparkps.store import descriptions
from sparkps.store.init import Initializer
from sparkps.store.spec import TableSpec
from sparkps.torch import plain_values
from sparkps.torch.copying import copy_with
from sparkps.torch.embedding import Embedding, embeddings_of
from sparkps.torch.state import hooks_of, register_hooks
from sparkps.training.fitting import TrainResult

Module = TypeVar("Module", bound=nn.Module)
_NewTable = Callable[[str, saved_rows.Entry, TableSpec], KeyedTable]  # loads saved rows under a name

FORMAT = checkpoints.Format("module", 1)
_CONTENTS = "tensors.arrow"
_REMEMBERED = "_sparkps_"  # starts the names of what a trained module remembers for `transform`
_LAYER_VERSIONS = "_metadata"  # the attribute of a `state_dict` that has its layers' versions


def save(model: nn.Module | TrainResult, path: str | os.PathLike[str]) -> None:
    """Write a module's state to a folder. Rows that are in a store are written by its shards, and never fetched.

    The folder gets the `state_dict`, each embedding's rows with any state of their optimizer, and what the module
    remembers of its columns. It holds no code and no pickle.

    Args:
        model: A module. Or a result of `sparkps.torch.train`, which adds what `load_result` needs.
        path: A folder that the active Spark session can open, and that the driver and the shards share. An earlier
            module there is replaced once this one is whole. Other files stay.

    Raises:
        ArgumentError: If the state has something other than tensors and plain values, or a layer's table was dropped.
        ClosedError: If a layer's rows were in a store that is closed.

    Examples:
        >>> import tempfile
        >>> import torch
        >>> import sparkps.torch
        >>> layer = sparkps.torch.Embedding(4)
        >>> with tempfile.TemporaryDirectory() as path:
        ...     sparkps.torch.save(layer, path)
        ...     loaded = sparkps.torch.load(path, sparkps.torch.Embedding(4))
        >>> torch.equal(loaded(torch.tensor([7])), layer(torch.tensor([7])))
        True
    """
    module = model.model if isinstance(model, TrainResult) else model
    require(
        isinstance(module, nn.Module),
        f"save takes a torch.nn.Module or a result that has one, then a path, not a {type(module).__name__}",
    )
    remembered = {name: value for name, value in vars(module).items() if name.startswith(_REMEMBERED)}
    state = _state_without_rows(module)
    values = {"state_dict": state, "versions": vars(state).get(_LAYER_VERSIONS), "remembered": remembered}
    if isinstance(model, TrainResult):
        values["result"] = {"history": model.history, "best_epoch": model.best_epoch, "state": model.state}
    encoder = plain_values.Encoder()
    manifest = {name: encoder.encode(value, name) for name, value in values.items()}
    with _to_write(path) as home:
        draft = checkpoints.Draft(home, FORMAT)
        with draft.removed_on_error():
            layers = enumerate(embeddings_of(module).items())
            manifest["embeddings"] = {name: _write(draft.folder, number, name, each) for number, (name, each) in layers}
            if isinstance(model, TrainResult):
                manifest["last"] = _write_last_rows(draft.folder, model)
            manifest["tensors"] = row_files.write(draft.folder, _CONTENTS, encoder.contents()).sha256
        draft.write_manifest(manifest)
        draft.commit()


def load(path: str | os.PathLike[str], model: Module, store: ParameterStore | None = None) -> Module:
    """Return a copy of a module that has the state which `save` wrote, in eval mode.

    Args:
        path: The folder or URI that `save` was given.
        model: A module that is built as the saved one was. It isn't changed.
        store: A store with any number of shards, which read the embeddings' rows into new tables. Without one, the
            layers hold their rows.

    Raises:
        ArgumentError: If the folder has no saved module, or one whose layers or shapes are others.
        DataError: If a file is damaged or missing.
    """
    _check_arguments(model, store)
    with _to_read(path) as (home, saved), _new_tables(saved.folder, store) as new_table:
        loaded = _filled(model, saved.manifest, _decoder(saved), home)
        _load_rows(loaded, saved, new_table)
    return loaded.eval()


def load_result(path: str | os.PathLike[str], model: nn.Module, store: ParameterStore | None = None) -> TrainResult:
    """Return the result that `save` was given, for `resume=` of `sparkps.torch.train`.

    Its `model` is what `load` returns. Its `summary` is None, since timings aren't saved.

    Args:
        path: The folder or URI that `save` was given.
        model: A module that is built as the saved one was. It isn't changed.
        store: The store that training will go on in. Without one, the result holds all rows and their optimizer state.

    Raises:
        ArgumentError: As in `load`, or if only a module was saved.
        DataError: If a file is damaged or missing.
    """
    _check_arguments(model, store)
    with _to_read(path) as (home, saved), contextlib.ExitStack() as stack:
        require("result" in saved.manifest, f"{home} holds only a module; to resume, save the whole result of train")
        decode = _decoder(saved)
        loaded = _filled(model, saved.manifest, decode, home)
        result = decode(saved.manifest["result"])
        stored = _stored_tables(result["state"])
        target = stack.enter_context(ParameterStore()) if stored and store is None else store
        new_table = stack.enter_context(_new_tables(saved.folder, target))
        _load_rows(loaded, saved, new_table)
        for name, layer in embeddings_of(loaded).items():
            if name not in stored:
                continue
            own = layer.table
            assert own is not None
            assert new_table is not None
            last = own
            if entry := saved.manifest["last"].get(name):
                last = new_table(last_rows_name(own.name), entry, descriptions.rebuild_to_read(entry, layer.init))
            result["state"]["tables"][name] = last.get_state() if store is None else {"table": last.name}
            if store is None:
                layer.hold_rows_of(own)
    return TrainResult(loaded.eval(), result["history"], result["best_epoch"], cast(Any, None), result["state"])


def _check_arguments(model: object, store: object) -> None:
    require(isinstance(model, nn.Module), f"load takes a path, then a torch.nn.Module, not a {type(model).__name__}")
    require(isinstance(store, ParameterStore | None), f"store must be a ParameterStore, not {store!r}")
    if isinstance(store, ParameterStore):
        require_context(_session(), "store=", "leave it out")
        store.launcher.client.check_open()


def _decoder(saved: Checkpoint) -> Callable[[Any], Any]:
    """Return the function that turns a field of the manifest into its value."""
    return partial(plain_values.decode, contents=row_files.read(saved.folder, _CONTENTS, saved.manifest["tensors"]))


def _session() -> SparkSession | None:
    try:
        return SparkSession.active()
    except PySparkRuntimeError:
        return None


@contextlib.contextmanager
def _to_write(path: str | os.PathLike[str]) -> Iterator[Directory]:
    """Give the folder to save in. A Connect client may not reach it, so it gets a local one, which a task copies."""
    spark = _session()
    home = shared_directory(spark, path)
    if spark is None or not is_connect(spark):
        yield home
        return
    with tempfile.TemporaryDirectory() as local:
        yield Directory(local)
        files = checkpoints.files_of_latest(Directory(local), FORMAT)
    in_task(spark, partial(checkpoints.put_files, home, files, FORMAT), f"saving to {home}")


@contextlib.contextmanager
def _to_read(path: str | os.PathLike[str]) -> Iterator[tuple[Directory, Checkpoint]]:
    """Give a path's folder and the module that is saved there. Under Spark Connect, a task fetches a copy of that."""
    spark = _session()
    home = source = shared_directory(spark, path, FORMAT.manifests)
    with contextlib.ExitStack() as stack:
        if spark is not None and is_connect(spark):
            source = Directory(stack.enter_context(tempfile.TemporaryDirectory()))
            files = in_task(spark, partial(checkpoints.files_of_latest, home, FORMAT), f"reading {home}")
            checkpoints.put_files(source, files, FORMAT)
        saved = None if source.is_file() else checkpoints.latest(source, FORMAT)
        if saved is None:
            raise ArgumentError(f"{home} holds nothing that sparkps.torch.save wrote")
        yield home, saved


def _copy_without_rows(model: Module) -> Module:
    """Return a copy with the same hooks, whose embeddings hold no rows."""
    copied: Any
    copied, (hooks,) = copy_with(model, [hooks_of(model)], rows=False)
    register_hooks(copied, hooks)
    for layer in embeddings_of(copied).values():
        _hold(layer, np.empty(0, np.int64), np.empty((0, layer.dim), np.float32))
    return copied


def _hold(layer: Embedding, keys: np.ndarray, rows: np.ndarray) -> None:
    """Have a layer hold these rows, whose keys ascend."""
    state = {"keys": torch.from_numpy(keys), "rows": torch.from_numpy(rows), "seed": layer.init.seed}
    Embedding.set_extra_state(layer, state)


def _state_without_rows(model: nn.Module) -> dict[str, Any]:
    """Return the `state_dict` that a module would have if its embeddings had no rows."""
    return (_copy_without_rows(model) if embeddings_of(model) else model).state_dict()


def _write(folder: Directory, number: int, name: str, layer: Embedding) -> saved_rows.Entry:
    """Write a layer's rows, and return their entry in the manifest."""
    if layer.table is None:
        spec = TableSpec(f"embedding/{name}", None, (layer.dim,), np.dtype(np.float32), layer.init)
        return saved_rows.write_rows(folder, number, spec, *layer.items())
    try:
        return saved_rows.write_table(folder, number, layer.table)
    except ClosedError:
        raise ClosedError(f"the rows of layer {name!r} were in a store that is closed; save before it closes") from None


def _stored_tables(state: dict[str, Any] | None) -> dict[str, str]:
    """Return, by layer, the names of the tables in a store from which a result's training would go on."""
    tables = state["tables"] if state else {}
    return {path: table["table"] for path, table in tables.items() if "table" in table}


def _write_last_rows(folder: Directory, result: TrainResult) -> dict[str, saved_rows.Entry]:
    """Write the last epoch's tables where the model has an earlier epoch's, and return their entries by layer."""
    layers = embeddings_of(result.model)
    entries = {}
    for number, (path, name) in enumerate(_stored_tables(result.state).items(), len(layers)):
        own = layers[path].table
        if own is None:
            raise ArgumentError(f"layer {path!r} has left the store that this result's state is in; save result.model")
        if name != own.name:
            entries[path] = saved_rows.write_table(folder, number, saved_rows.table_beside(own, name))
    return entries


def _filled(model: Module, manifest: dict[str, Any], decode: Any, home: Directory) -> Module:
    """Return a copy of a module with all that was saved, apart from the embeddings' rows."""
    mismatch = f"the module doesn't match the one in {home}"
    layers = {name: layer.dim for name, layer in embeddings_of(model).items()}
    saved = {name: entry["form"]["shape"][1] for name, entry in manifest["embeddings"].items()}
    require(layers == saved, f"{mismatch}: its embeddings and their sizes are {layers}, and those saved are {saved}")
    loaded = _copy_without_rows(model)
    state = OrderedDict(decode(manifest["state_dict"]))
    vars(state)[_LAYER_VERSIONS] = decode(manifest["versions"])
    try:
        loaded.load_state_dict(state)
    except RuntimeError as error:
        raise ArgumentError(f"{mismatch}. {error}") from None
    for name in [name for name in vars(loaded) if name.startswith(_REMEMBERED)]:
        delattr(loaded, name)
    vars(loaded).update(decode(manifest["remembered"]))
    return loaded


def _load_rows(module: nn.Module, saved: Checkpoint, new_table: _NewTable | None) -> None:
    """Give each of a module's embeddings a new table, or without `new_table` the rows themselves."""
    for name, layer in embeddings_of(module).items():
        entry = saved.manifest["embeddings"][name]
        spec = descriptions.rebuild_to_read(entry, layer.init)
        assert isinstance(spec.init, Initializer)
        layer.init = spec.init
        if new_table is None:
            partition = saved_rows.read_rows(saved.folder, entry, spec)
            order = ascending(partition.keys)
            _hold(layer, partition.keys[order], partition.cells[order, 0])
        else:
            layer.row_source = new_table(f"embedding/{name}/{secrets.token_hex(8)}", entry, spec)


@contextlib.contextmanager
def _new_tables(folder: Directory, store: ParameterStore | None) -> Iterator[_NewTable | None]:
    """Give a function that loads a table in the store, if there is one. If the block fails, those are dropped."""
    if store is None:
        yield None
        return
    launcher = store.launcher

    def new_table(name: str, entry: saved_rows.Entry, spec: TableSpec) -> KeyedTable:
        spec = replace(spec, name=name, serial=next(launcher.table_serials))
        saved_rows.load_table(launcher.client, folder, entry, spec, launcher.table_serials)
        undo.callback(_drop, store, name)
        return store.keyed_table(name)

    with contextlib.ExitStack() as undo:
        yield new_table
        undo.pop_all()


def _drop(store: ParameterStore, name: str) -> None:
    with contextlib.suppress(SparkPSError):  # The error that led here says more.
        store.drop(name)
