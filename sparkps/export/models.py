"""From what a user gives an export to a `Predictor`."""

from collections.abc import Iterator
from typing import Any

from sparkps.errors import ArgumentError
from sparkps.learn.pipelines.stages import LEARNED, Stage, predictor_of, unknown_stage
from sparkps.learn.predictor import Predictor


def as_predictor(model: Any, caller: str) -> Predictor:
    """Return a fitted model's or a PipelineModel's predictor. It goes by attributes, so that it needs no PySpark."""
    if is_pipeline(model):
        return predictor_of(list(_stages_of(model)))
    predictor = model.predictor() if hasattr(model, "predictor") else model
    if isinstance(predictor, Predictor):
        return predictor
    advice = "give a fitted classifier or regression of sparkps"
    if hasattr(model, "bestModel"):
        advice = "give its bestModel"
    elif hasattr(model, "fit"):
        advice = "fit it first"
    raise ArgumentError(f"{caller} can't export this {type(model).__name__}; {advice}")


def is_pipeline(model: Any) -> bool:
    """Say whether this is a PipelineModel."""
    return isinstance(getattr(model, "stages", None), list)


def inexpressible(format_name: str, what: str, advice: str = "") -> ArgumentError:
    """Return the error for a part of a model that a format has no way to say."""
    return ArgumentError(f"{format_name} can't express {what}" + (advice and f"; {advice}"))


def _stages_of(pipeline: Any) -> Iterator[Stage | Predictor]:
    for stage in pipeline.stages:
        name = type(stage).__name__
        if is_pipeline(stage):
            yield from _stages_of(stage)
        elif name in LEARNED and type(stage).__module__.startswith("pyspark."):
            params = {param.name: value for param, value in stage.extractParamMap().items()}
            yield Stage(name, params, {field: list(getattr(stage, field)) for field in LEARNED[name]})
        elif hasattr(stage, "predictor") and isinstance(predictor := stage.predictor(), Predictor):
            yield predictor
        else:
            raise unknown_stage(f"{type(stage).__module__}.{name}")
