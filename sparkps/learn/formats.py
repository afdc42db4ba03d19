"""The saved form of a model: a folder of JSON, Parquet and Arrow files. docs/formats.md describes it."""

import hashlib
import json
import os
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from sparkps.errors import ArgumentError, DataError, SparkPSError
from sparkps.learn.features import Features
from sparkps.learn.linear.parted import PartedScorer
from sparkps.learn.linear.scorer import FactorScorer, LinearScorer
from sparkps.learn.parts import Parts
from sparkps.learn.predictor import Predictor, Scorer
from sparkps.learn.trees.forest import Forest
from sparkps.learn.word2vec.parted import PartedVectors
from sparkps.learn.word2vec.vectors import WordVectors
from sparkps.store.files import Directory

VERSION = 2  # Only a model in parts needs it. Others are saved as version 1, which every release opens.
MANIFEST = "model.json"
_KEYED = {scorer.kind: scorer for scorer in (LinearScorer, FactorScorer)}
_SCORERS: dict[str, type[Scorer]] = {**_KEYED, Forest.kind: Forest}


def parts_of(predictor: Predictor | WordVectors | None) -> Parts | None:
    """Return the files of a model that was too large to collect."""
    scorer = predictor.scorer if isinstance(predictor, Predictor) else predictor
    return scorer.parts if isinstance(scorer, PartedScorer | PartedVectors) else None


def version_of(predictor: Predictor | WordVectors | None) -> int:
    return 2 if parts_of(predictor) else 1


def to_files(predictor: Predictor | WordVectors) -> dict[str, bytes]:
    """Return the content of each file but the parts, by its path in the model's folder."""
    scorer = predictor.scorer if isinstance(predictor, Predictor) else predictor
    fields, tables = scorer.to_tables()
    files = {}
    for name, table in tables.items():
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink)
        files[f"data/{name}.parquet"] = sink.getvalue().to_pybytes()
    manifest: dict[str, Any] = {
        "format": "sparkps-model",
        "version": version_of(predictor),
        "kind": scorer.kind,
        "scorer": fields,
        "sha256": {name: hashlib.sha256(files[f"data/{name}.parquet"]).hexdigest() for name in tables},
    }
    if parts := parts_of(predictor):
        manifest["parts"] = parts.to_json()
    if isinstance(predictor, Predictor):
        manifest["features"] = predictor.features.to_json()
        manifest["classes"], manifest["thresholds"] = predictor.classes, predictor.thresholds
    return {**files, MANIFEST: json.dumps(manifest, allow_nan=False).encode()}


def from_files(read: Callable[[str], bytes], path: str, folder: Callable[[], Directory]) -> Predictor | WordVectors:
    """`read` takes a path in the model's folder, and raises FileNotFoundError if there's no such file.

    `folder` gives the same folder as pyarrow reaches it, which only a model in parts needs.
    """
    try:
        text = read(MANIFEST)
    except (FileNotFoundError, NotADirectoryError):
        raise ArgumentError(
            f"{path} isn't a saved sparkps model: it has no {MANIFEST}. "
            "In a saved Pipeline or tuning result, give the model's own folder, under stages/ or bestModel/"
        ) from None
    try:
        manifest: dict[str, Any] = json.loads(text)
        if manifest["version"] > VERSION:
            raise ArgumentError(f"{path} has format version {manifest['version']}, above {VERSION}; upgrade sparkps")
        tables = {}
        for name, digest in manifest["sha256"].items():
            content = read(f"data/{name}.parquet")
            if hashlib.sha256(content).hexdigest() != digest:
                raise ValueError(f"data/{name}.parquet doesn't match its checksum")
            tables[name] = pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)
        kind, fields = manifest["kind"], manifest["scorer"]
        parts = Parts.from_json(manifest["parts"], folder()) if "parts" in manifest else None
        if kind == WordVectors.kind:
            return PartedVectors(parts, **fields) if parts else WordVectors.from_tables(fields, tables)
        scorer: Scorer
        if parts:
            scorer = PartedScorer.from_parts(_KEYED[kind], fields, parts)
        else:
            scorer = _SCORERS[kind].from_tables(fields, tables)
        return Predictor(Features.from_json(manifest["features"]), manifest["classes"], scorer, manifest["thresholds"])
    except SparkPSError:
        raise
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise DataError(f"the model at {path} is damaged: {type(error).__name__}: {error}") from None


def load(path: "str | os.PathLike[str]") -> Predictor | WordVectors:
    """Open a saved model for scoring, with no Spark and no JVM. `path` is local, or a URI that pyarrow can read."""
    folder = Directory(path)

    def read(name: str) -> bytes:
        with folder.system.open_input_file(f"{folder.root}/{name}") as file:
            return bytes(file.read())

    return from_files(read, str(folder), lambda: folder)
