"""Saving and loading a `HoldoutValidator` and its model, in folders named as those of a `TrainValidationSplit`."""

import itertools
from typing import Any

import numpy as np
import pyspark
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReader, MLWritable, MLWriter
from pyspark.sql import SparkSession

from sparkps.errors import require
from sparkps.io.credentials import without_credentials
from sparkps.ml.overwriting import stages_in
from sparkps.spark_internals import param_values, reset_uid

_IN_FOLDERS = ("estimator", "evaluator")  # the Params that are saved under their names


class HoldoutWriter(MLWriter):
    """Saves a validator or its model. The option `persistSubModels` may be "false", as for Spark's own."""

    def __init__(self, instance: Any) -> None:
        super().__init__()
        self.instance = instance
        self._folder_numbers = itertools.count()

    def saveImpl(self, path: str) -> None:
        """Write the folders, and last the metadata, without which they don't load."""
        instance = self.instance
        params, _ = param_values(instance)
        owners = {stage.uid for stage in stages_in(params)}
        strangers = [param for values in params["estimatorParamMaps"] for param in values if param.parent not in owners]
        require(not strangers, f"estimatorParamMaps has Params of other estimators, which can't be saved: {strangers}")
        params["estimatorParamMaps"] = [
            [{"parent": param.parent, "name": param.name, **self._entry(value, path)} for param, value in each.items()]
            for each in params["estimatorParamMaps"]
        ]
        for name in _IN_FOLDERS:
            self._save(params.pop(name), f"{path}/{name}")
        results = self._save_results(path) if hasattr(instance, "bestModel") else {}
        DefaultParamsWriter.saveMetadata(instance, path, _context(self.sparkSession), results, params)

    def _save_results(self, path: str) -> dict[str, Any]:
        """Save a fitted validator's models, and return its further metadata."""
        self._save(self.instance.bestModel, f"{path}/bestModel")
        is_wanted = self.optionMap.get("persistsubmodels", "true").lower() != "false"
        sub_models = (self.instance.subModels or []) if is_wanted else []
        for position, model in enumerate(sub_models):
            self._save(model, f"{path}/subModels/{position}")
        return {"validationMetrics": self.instance.validationMetrics, "persistSubModels": bool(sub_models)}

    def _entry(self, value: Any, path: str) -> dict[str, Any]:
        """Return a Param's value as JSON. A stage goes into a folder of its own."""
        if isinstance(value, MLWritable):
            folder = f"values/{next(self._folder_numbers)}"
            self._save(value, f"{path}/{folder}")
            return {"folder": folder}
        if isinstance(value, list | tuple):
            return {"items": [self._entry(item, path) for item in value]}
        if isinstance(value, dict):  # JSON's own keys are only strings.
            return {"pairs": [self._entry(pair, path) for pair in value.items()]}
        if hasattr(value, "toArray"):  # The Params take lists for vectors and matrices.
            value = value.toArray()
        return {"value": value.tolist() if isinstance(value, np.generic | np.ndarray) else value}

    def _save(self, stage: Any, path: str) -> None:
        require(isinstance(stage, MLWritable), f"a {type(stage).__name__} can't be saved, since it has no write()")
        stage.write().session(self.sparkSession).save(path)


class HoldoutReader(MLReader):
    """Loads what `HoldoutWriter` saved."""

    def __init__(self, kind: type) -> None:
        super().__init__()
        self._kind = kind

    def load(self, path: str) -> Any:
        """Return the validator or the model that is saved at a path."""
        metadata = DefaultParamsReader.loadMetadata(path, _context(self.sparkSession))
        name = self._kind.__name__
        is_ours = metadata["class"].rpartition(".")[2] == name
        require(is_ours, f"{without_credentials(path)} holds a {metadata['class']}, not a {name}")
        params = metadata["paramMap"] | {param: self._load(f"{path}/{param}") for param in _IN_FOLDERS}
        maps = [
            {(entry["parent"], entry["name"]): self._value(entry, path) for entry in entries}
            for entries in params.pop("estimatorParamMaps")
        ]
        owners = {stage.uid: stage for stage in stages_in([params, maps])}
        params["estimatorParamMaps"] = [
            {owners[uid].getParam(param): value for (uid, param), value in values.items()} for values in maps
        ]
        instance = self._kind()
        reset_uid(instance, metadata["uid"])
        if "validationMetrics" in metadata:
            instance.validationMetrics = metadata["validationMetrics"]
            instance.bestModel = self._load(f"{path}/bestModel")
            if metadata["persistSubModels"]:
                instance.subModels = [self._load(f"{path}/subModels/{position}") for position in range(len(maps))]
        return instance.setParams(**params)

    def _value(self, entry: dict[str, Any], path: str) -> Any:
        if "folder" in entry:
            return self._load(f"{path}/{entry['folder']}")
        if "items" in entry:
            return [self._value(item, path) for item in entry["items"]]
        if "pairs" in entry:
            return dict(self._value(pair, path) for pair in entry["pairs"])
        return entry["value"]

    def _load(self, path: str) -> Any:
        return DefaultParamsReader.loadParamsInstance(path, _context(self.sparkSession))


def _context(spark: SparkSession) -> Any:
    """Return what PySpark's readers and writers of metadata take, which was a SparkContext until Spark 4."""
    return spark.sparkContext if pyspark.__version__.startswith("3.") else spark
