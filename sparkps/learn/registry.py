"""The registry of models. Saving, loading, `sparkps.ml` and MLflow need only a new one's line in `MODEL_KINDS`.

Modules are named as text and imported when they are needed, so that `sparkps.load` needs no PySpark. A saved
model only chooses among these lines: no name in its files is ever imported.
"""

from importlib import import_module
from typing import NamedTuple

from sparkps.learn.model import ModelReader


class ModelKind(NamedTuple):
    """A kind of model, and where its code is."""

    name: str  # the `kind` that its saved form has
    reader: str  # "module:class" of the class that opens a saved one
    estimators: str  # the module whose `__all__` lists its Estimators and their Models


MODEL_KINDS = [
    ModelKind("linear", "sparkps.learn.linear.scorer:LinearScorer", "sparkps.ml.linear"),
    ModelKind("factors", "sparkps.learn.linear.scorer:FactorScorer", "sparkps.ml.factors"),
    ModelKind("glm", "sparkps.learn.glm.scorer:GLMScorer", "sparkps.ml.glm"),
    ModelKind("trees", "sparkps.learn.trees.forest:Forest", "sparkps.ml.trees"),
    ModelKind("word2vec", "sparkps.learn.word2vec.vectors:WordVectors", "sparkps.ml.word2vec"),
    ModelKind("als", "sparkps.learn.als.recommender:Recommender", "sparkps.ml.als"),
]


def reader_of(name: str) -> ModelReader | None:
    """Return the class that opens saved models of this kind, or None if there is no such kind."""
    for kind in MODEL_KINDS:
        if kind.name == name:
            module, _, reader = kind.reader.partition(":")
            return getattr(import_module(module), reader)
    return None


def estimator_modules() -> list[str]:
    """Return the names of the modules whose classes `sparkps.ml` exports."""
    return [kind.estimators for kind in MODEL_KINDS]
