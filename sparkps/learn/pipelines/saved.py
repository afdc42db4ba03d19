"""Reading the stages of a PipelineModel from the files that pyspark.ml has saved."""

import json
import posixpath
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sparkps.io.directory import Directory
from sparkps.io.folders import Folder
from sparkps.learn.manifests import MODEL, reporting_damage
from sparkps.learn.model import Model
from sparkps.learn.pipelines.stages import LEARNED, PIPELINE, Stage, unknown_stage
from sparkps.learn.predictor import Predictor

ModelsIn = Callable[[Directory], Mapping[str, Model]]  # opens what sparkps has saved in a folder, by role


def metadata_in(folder: Folder) -> dict[str, Any] | None:
    """Return the class and the Params that pyspark.ml has saved in a folder, or None."""
    with reporting_damage(folder):
        files = _parts_in(folder, "metadata")
        return dict(json.loads(folder.get(files[0]))) if files else None


def class_name(metadata: dict[str, Any]) -> str:
    """Return the name of a saved class, without its package."""
    return str(metadata.get("class")).rpartition(".")[2]


def saved_stages(folder: Directory, metadata: dict[str, Any], models_in: ModelsIn) -> Iterator[Stage | Predictor]:
    """Yield the stages of the PipelineModel that has this `metadata`, and those of any within it."""
    with reporting_damage(folder):
        uids = metadata["paramMap"]["stageUids"]
        for number, uid in enumerate(uids):
            # While a pipeline is overwritten, a uid leads to the copy.
            inner = folder / posixpath.normpath(f"stages/{number:0{len(str(len(uids)))}}_{uid}")
            own = metadata_in(inner)
            if own is None:
                raise FileNotFoundError(f"stage {number}'s metadata")
            name = class_name(own)
            if name == PIPELINE:
                yield from saved_stages(inner, own, models_in)
            elif name in LEARNED and own["class"].startswith(("org.apache.spark.", "pyspark.")):
                yield Stage(name, own.get("defaultParamMap", {}) | own["paramMap"], _learned(inner, LEARNED[name]))
            elif isinstance(model := models_in(inner).get(MODEL), Predictor):
                yield model
            else:
                raise unknown_stage(own["class"])


def _parts_in(folder: Folder, inner: str) -> list[str]:
    return [f"{inner}/{name}" for name in sorted(folder.entries(inner)) if name.startswith("part-")]


def _learned(folder: Directory, names: tuple[str, ...]) -> dict[str, Any]:
    """Return these fields of the one row in a stage's table, with a vector as a list."""
    if not names:
        return {}
    tables = (pq.ParquetFile(pa.BufferReader(folder.get(path))).read() for path in _parts_in(folder, "data"))
    (row,) = (row for table in tables for row in table.to_pylist())
    return {name: _dense(row[name]) if isinstance(row[name], dict) else row[name] for name in names}


def _dense(vector: dict[str, Any]) -> list[float]:
    if vector["size"] is None:
        return list(vector["values"])
    return list(np.bincount(np.array(vector["indices"], np.int64), vector["values"], vector["size"]).tolist())
