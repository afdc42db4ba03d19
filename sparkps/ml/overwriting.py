"""Overwriting a saved Pipeline, tuning result or OneVsRest that holds something of sparkps's, without losing it.

PySpark's writer deletes its path before it asks any stage, and gives a stage no hook. Its `overwrite`, which
classic and Connect sessions share, is the last call before that, so sparkps extends it. A writer that holds
nothing of sparkps's is left as it is.

A whole copy is written inside the folder before anything is deleted. A Pipeline's metadata says where its
stages are, so it can lead to that copy while the stages are replaced. The other kinds have fixed names for
theirs, so their `load` is extended: where the folder doesn't open, it tries the copy.
"""

import contextlib
import functools
import json
import logging
import secrets
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from pyspark.ml import classification, tuning
from pyspark.ml.param import Params
from pyspark.ml.pipeline import Pipeline, PipelineModel, PipelineSharedReadWrite
from pyspark.ml.util import DefaultParamsWriter, MLWriter
from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from sparkps.errors import ArgumentError, SparkPSError, StorageError
from sparkps.io import saves
from sparkps.io.folders import Folder
from sparkps.spark.cluster.failures import first_line
from sparkps.spark.storage.folders import folder_at
from sparkps.spark.storage.paths import literal

Save = Callable[[str], None]
_COPY = "copy-"
# The kinds whose stages lie in folders of fixed names
_WITH_FIXED_NAMES: tuple[Any, ...] = (
    tuning.CrossValidator,
    tuning.CrossValidatorModel,
    tuning.TrainValidationSplit,
    tuning.TrainValidationSplitModel,
    classification.OneVsRest,
    classification.OneVsRestModel,
)
_log = logging.getLogger("sparkps")


@functools.cache
def guard_overwrites(ours: type) -> None:
    """Make every `MLWriter` that holds an instance of `ours` overwrite a path with the care described above."""
    overwrite = MLWriter.overwrite

    @functools.wraps(overwrite)
    def guarded_overwrite(self: MLWriter) -> MLWriter:
        held = [stage for stage in stages_in(vars(self)) if isinstance(stage, ours)]
        is_alone = held and isinstance(self, DefaultParamsWriter)  # as an evaluator is
        if held and not is_alone and not self.shouldOverwrite:
            self.save = partial(_overwrite, self, self.save, held)  # type: ignore[method-assign]
        return overwrite(self)

    MLWriter.overwrite = guarded_overwrite  # type: ignore[method-assign]
    for kind in _WITH_FIXED_NAMES:
        kind.load = classmethod(load_whole)


def load_whole(kind: Any, path: str) -> Any:
    """Load an instance from the path, or from the whole copy that an interrupted overwrite has left there."""
    reader = kind.read()
    try:
        return reader.load(path)
    except Exception:
        with contextlib.suppress(SparkPSError):
            entries = folder_at(reader.sparkSession, path).entries()
            for copy in (name for name in entries if name.startswith(_COPY)):
                with contextlib.suppress(Exception):  # The copy itself may be what was interrupted.
                    instance = reader.load(f"{path}/{copy}")
                    _log.warning("sparkps: a save was interrupted, so its %s was loaded; save it again", copy)
                    return instance
        raise


def stages_in(holder: Any) -> Iterator[Params]:
    """Yield all that has Params in a container, however deep it is nested."""
    waiting = [holder]
    seen = set()
    while waiting:
        holder = waiting.pop()
        if id(holder) in seen:
            continue
        seen.add(id(holder))
        if isinstance(holder, Params):
            yield holder
            holder = vars(holder)
        inner = holder.values() if isinstance(holder, dict) else holder
        waiting += [item for item in inner if isinstance(item, (Params, dict, list, tuple))]


def _overwrite(writer: MLWriter, save: Save, held: list[Params], path: str) -> None:
    """Take the place of the writer's own `save`. `held` is all of sparkps's that it saves."""
    folder = folder_at(writer.sparkSession, path)
    _check_parts(folder, held)
    # Another library's writer may not save into a folder that has something in it.
    if not type(writer).__module__.startswith(("pyspark.", "sparkps.")) or not folder.entries():
        save(str(folder))
        return
    writer.shouldOverwrite = False
    try:
        _replace(writer, save, folder)
    finally:
        writer.shouldOverwrite = True


def _check_parts(folder: Folder, held: list[Params]) -> None:
    """Refuse to overwrite a folder that holds the part files of a model to be saved, or if any of those are gone."""
    for stage in held:
        parts = stage.predictor().parts if hasattr(stage, "predictor") else None
        if parts is None:
            continue
        if parts.paths_within(folder.directory()):
            raise ArgumentError(
                f"can't overwrite {folder}: that would delete the only copy of the partitioned model under "
                f"{parts.folder}. Nothing was changed; save to another path"
            )
        parts.check_present()


def _replace(writer: MLWriter, save: Save, folder: Folder) -> None:
    """Replace a folder's content by way of a whole copy inside it."""
    copy = _COPY + secrets.token_hex(4)
    try:
        save(f"{folder}/{copy}")
    except BaseException:
        with contextlib.suppress(SparkPSError):
            folder.delete(copy)
        raise
    instance = vars(writer).get("instance", vars(writer).get("_instance"))  # Connect's writer has the second name.
    try:
        if isinstance(instance, Pipeline | PipelineModel):
            stages = instance.getStages() if isinstance(instance, Pipeline) else instance.stages
            _replace_pipeline(writer.sparkSession, folder, copy, stages)
        else:
            folder.run(partial(_delete_all_but, [copy]))
            save(str(folder))
    except Exception as error:
        raise StorageError(
            f"can't finish saving to {folder}: {first_line(error)}. The new model is whole in {folder}/{copy}"
        ) from error
    folder.delete(copy)


def _replace_pipeline(spark: SparkSession, folder: Folder, copy: str, stages: list[Any]) -> None:
    """Leave the folder as PySpark would, by way of the copy. It opens at every moment."""
    (line,) = spark.read.text(literal(f"{folder}/{copy}/metadata")).head(1)
    stage_paths = [
        PipelineSharedReadWrite.getStagePath(stage.uid, position, len(stages), "stages")
        for position, stage in enumerate(stages)
    ]
    to_copy = json.loads(line[0])
    # PySpark looks for a stage at stages/<position>_<uid>, and uses this uid for nothing else.
    to_copy["paramMap"]["stageUids"] = [f"{copy}/../../{copy}/{stage_path}" for stage_path in stage_paths]
    _replace_metadata(spark, folder, json.dumps(to_copy))
    folder.run(partial(_delete_all_but, [copy, "metadata"]))
    for stage, stage_path in zip(stages, stage_paths, strict=True):
        stage.write().session(spark).save(f"{folder}/{stage_path}")
    _replace_metadata(spark, folder, line[0])


def _replace_metadata(spark: SparkSession, folder: Folder, line: str) -> None:
    """Make `line` a Pipeline's metadata.

    Spark's writer makes a file appear whole. Until the older one is deleted, a reader takes either.
    """
    older = folder.run(_older_metadata)
    spark.range(1, numPartitions=1).select(F.lit(line)).write.mode("append").text(f"{folder}/metadata")
    folder.run(partial(_delete, older))


def _older_metadata(folder: Folder) -> list[str]:
    """Return the metadata's files. What a killed write left goes at once, since Spark would commit it with the next."""
    folder.delete("metadata/_temporary" if folder.entries("metadata") else "metadata")
    return [f"metadata/{name}" for name in folder.entries("metadata") if "_SUCCESS" not in name]


def _delete(names: list[str], folder: Folder) -> None:
    for name in names:
        folder.delete(name)


def _delete_all_but(kept: list[str], folder: Folder) -> None:
    saves.clear(folder, folder.entries(), kept)
