# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""All of `pyspark.ml.recommendation`, with sparkps's classes in place of those that it implements."""

from sparkps.ml import ALS as ALS
from sparkps.ml import ALSModel as ALSModel

__all__ = [
    "ALS",
    "ALSModel",
]
