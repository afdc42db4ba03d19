"""Saving and loading models of any registered kind, as a folder of JSON, Parquet and Arrow files.

docs/formats.md describes the files.
"""

import contextlib
import json
import os
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from sparkps.errors import ArgumentError, DataError, SparkPSError
from sparkps.io import saves
from sparkps.io.directory import Directory, checksum
from sparkps.io.folders import Folder
from sparkps.learn import manifests, registry
from sparkps.learn.manifests import MODEL
from sparkps.learn.model import Model, ModelData, ModelReader
from sparkps.learn.part_files import PartFiles, PartMapper
from sparkps.learn.pipelines import saved as pipelines
from sparkps.learn.pipelines.stages import PIPELINE, predictor_of
from sparkps.learn.predictor import PREDICTOR_ADDITIONS, Predictor
from sparkps.learn.scorer import Scorer


class Saved(NamedTuple):
    """What a folder holds."""

    models: dict[str, Model]  # by role
    metadata: dict[str, Any] | None  # the class and Params, in pyspark.ml's layout


def load(path: "str | os.PathLike[str]") -> Model:
    """Open a saved model for scoring, with no Spark and no JVM.

    Args:
        path: The folder that a model's `save` wrote: a local path, or a URI that pyarrow can read. It may hold
            a PipelineModel of StringIndexer, OneHotEncoder, VectorAssembler and StandardScaler stages, and then a
            classifier or a regression of sparkps. In a saved tuning result, give the folder `bestModel/`.

    Returns:
        A `Predictor` for a classifier or a regression, `WordVectors` for Word2Vec, and a `Recommender` for ALS.

    Raises:
        ArgumentError: The folder holds no sparkps model, one that needs a later release, or another stage.
        DataError: A file is missing, or has changed since it was saved.
    """
    folder = Directory(path)
    models, metadata = read(folder)
    if MODEL in models:
        return models[MODEL]
    metadata = metadata or pipelines.metadata_in(folder)
    if metadata and pipelines.class_name(metadata) == PIPELINE:
        return predictor_of(list(pipelines.saved_stages(folder, metadata, lambda stage: read(stage).models)))
    content = f"it holds a {metadata.get('class')}" if metadata else f"it has no {saves.MANIFEST}"
    raise ArgumentError(
        f"{folder} isn't a saved sparkps model: {content}. In a saved tuning result, give the folder bestModel/"
    )


def write(folder: Folder, saved: Saved, overwrite: bool = False, each: PartMapper = map) -> None:
    """Save to a folder, which opens as its old content or the new wherever this stops. `each` may spread the work."""
    save = folder.run(partial(saves.begin, overwrite=overwrite))
    try:
        contents = _contents(folder, save, saved, each)
    except BaseException:
        with contextlib.suppress(SparkPSError):
            folder.run(partial(saves.abandon, save=save))
        raise
    folder.run(partial(saves.commit, save=save, contents=contents))


def read(folder: Folder) -> Saved:
    """Open what a folder holds, and check its files. A part file is checked only when it is first used."""
    try:
        return _read(folder)
    except DataError:  # A save may have deleted the files of the manifest that was in force a moment ago.
        return _read(folder)


def _contents(folder: Folder, save: str, saved: Saved, each: PartMapper) -> saves.Contents:
    """Return all that the save still has to write. Part files are too large for that, so they are copied here."""
    descriptions = {}
    files: dict[str, bytes] = {}
    kept: set[str] = set()
    for role, model in saved.models.items():
        data = model.to_data()
        descriptions[role], table_files = _describe(data, f"{save}/{role}")
        files |= table_files
        if data.parts is not None:
            copies = _copy_parts(data.parts, folder, f"{save}/{role}", each)
            descriptions[role]["parts"] = copies.to_json()
            kept.update(file.path for file in copies.files)
            kept.update(data.parts.paths_within(copies.folder))  # The model in memory goes on reading these.
    manifest, metadata = manifests.encode(descriptions, saved.metadata)
    return saves.Contents(manifest, metadata, files, frozenset(kept))


def _describe(data: ModelData, inner: str) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return a model's entry in the manifest, and its tables' files by their paths, which are under `inner`."""
    description: dict[str, Any] = {
        "kind": data.kind,
        "requires": list(data.requires),
        "scorer": data.fields,
        "tables": {},
        **data.outer_fields,
    }
    json.dumps(description, allow_nan=False)  # JSON has no NaN, and a model that holds one must replace no other.
    files = {}
    for name, table in data.tables.items():
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink)
        path = f"{inner}/{name}.parquet"
        files[path] = sink.getvalue().to_pybytes()
        description["tables"][name] = {"path": path, "sha256": checksum(files[path])}
    return description, files


def _copy_parts(parts: PartFiles, folder: Folder, inner: str, each: PartMapper) -> PartFiles:
    """Return the part files as they are in `folder`. Those that it has already stay there, for whoever reads them."""
    parts.check_present()
    target = folder.directory()
    present = {file.sha256: file.path for file in parts.files} if parts.lie_at(target) else _saved_parts(folder)
    copy = partial(parts.copy, target=target, inner=inner, present=present)
    copies = PartFiles(target, parts.shards, list(each(copy, parts.files)))
    copies.check_present()  # Tasks that don't share the folder with the driver have written elsewhere.
    return copies


def _saved_parts(folder: Folder) -> Mapping[str, str]:
    """Return the paths of the part files that a folder holds, by their checksums."""
    try:
        models = manifests.read(folder)["models"].values()
    except (DataError, ArgumentError):  # What can't be opened can still be replaced.
        return {}
    listings = [model["parts"]["files"] for model in models if "parts" in model]
    return {file["sha256"]: file["path"] for files in listings for file in files}


def _read(folder: Folder) -> Saved:
    manifest = manifests.read(folder)
    with manifests.reporting_damage(folder):
        models = {role: _rebuild(folder, description) for role, description in manifest["models"].items()}
    return Saved(models, manifest["metadata"])


def _rebuild(folder: Folder, description: dict[str, Any]) -> Model:
    """Return the model that an entry of the manifest describes."""
    reader = _reader_of(folder, description)
    tables = {}
    for name, file in description["tables"].items():
        content = manifests.read_checked(folder, file["path"], file["sha256"])
        tables[name] = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
    parts = PartFiles.from_json(description["parts"], folder.directory()) if "parts" in description else None
    data = ModelData(
        kind=description["kind"],
        fields=description["scorer"],
        tables=tables,
        parts=parts,
        requires=description["requires"],
        outer_fields=description,
    )
    model: Model | Scorer = reader.from_data(data)
    return Predictor.from_json(description, model) if isinstance(model, Scorer) else model


def _reader_of(folder: Folder, description: dict[str, Any]) -> ModelReader:
    """Return the class that opens a model, or refuse by name what a later release has added."""
    reader = registry.reader_of(description["kind"])
    unknown = set(description["requires"])
    if reader is None:
        unknown.add(description["kind"])
    else:
        unknown -= {*reader.known_additions, *PREDICTOR_ADDITIONS}
    if reader is None or unknown:
        raise ArgumentError(
            f"{folder} holds a model with {sorted(unknown)}, which this sparkps doesn't know; upgrade sparkps"
        )
    return reader
