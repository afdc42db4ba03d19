"""Exporting a model with the encoding of its columns, so that whatever serves it needs no sparkps.

Each function takes a fitted model, a `Predictor`, or a PipelineModel of the kind that `sparkps.load` opens. What a
format can't express raises an ArgumentError that names it. docs/serving.md has each format's inputs and limits.
"""

import os
from pathlib import Path
from typing import Any

from sparkps.errors import PackageError
from sparkps.export import lightgbm
from sparkps.export.models import as_predictor

__all__ = ["to_lightgbm", "to_mllib", "to_onnx"]


def to_onnx(model: Any, path: "str | os.PathLike[str]") -> None:
    """Write trees, a linear model or a factorization machine as ONNX, with standard operators only.

    The graph has an input for each raw column, by its name. Its outputs are those of `transform`: `prediction`, and for
    a classifier `probability` and any `predictedLabel`. It needs the package onnx, as in `sparkps[onnx]`.

    Args:
        model: The model to export.
        path: The local file to write.
    """
    predictor = as_predictor(model, "to_onnx")
    try:
        from sparkps.export.onnx import serialized
    except ModuleNotFoundError as error:
        raise PackageError(f"to_onnx needs the package {error.name}; install sparkps[onnx]") from None
    Path(path).write_bytes(serialized(predictor))


def to_lightgbm(model: Any, path: "str | os.PathLike[str]") -> None:
    """Write trees in LightGBM's text format, for `lightgbm.Booster(model_file=path)` and the shap package.

    The booster takes a pandas frame of the raw columns in the model's order, with strings and ids of the type
    `category`; or a matrix, for a model on vectors.

    Args:
        model: The model to export.
        path: The local file to write.
    """
    Path(path).write_text(lightgbm.as_text(as_predictor(model, "to_lightgbm")), encoding="utf-8")


def to_mllib(model: Any) -> Any:
    """Return MLlib's own model for a linear, logistic or generalized linear model on vectors. Scala can load its save.

    It needs an active classic session. Of a PipelineModel, it returns one with that model as the last stage.

    Args:
        model: The model to export.
    """
    from sparkps.export.mllib import as_mllib

    return as_mllib(model)
