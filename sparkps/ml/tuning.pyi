# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
"""All of `pyspark.ml.tuning`, and `HoldoutValidator`, which tunes on the rows that a column marks."""

from collections.abc import Iterator, Sequence
from pyspark.ml._typing import ParamMap
from pyspark.ml.tuning import CrossValidator as CrossValidator
from pyspark.ml.tuning import CrossValidatorModel as CrossValidatorModel
from pyspark.ml.tuning import ParamGridBuilder as ParamGridBuilder
from pyspark.ml.tuning import TrainValidationSplit as TrainValidationSplit
from pyspark.ml.tuning import TrainValidationSplitModel as TrainValidationSplitModel
from pyspark.sql import DataFrame
from typing import overload
from typing_extensions import Self
import collections.abc
import pyspark.ml.base
import pyspark.ml.evaluation
import pyspark.ml.param
import sparkps.ml.holdout
import typing

__all__ = [
    "CrossValidator",
    "CrossValidatorModel",
    "HoldoutValidator",
    "HoldoutValidatorModel",
    "ParamGridBuilder",
    "TrainValidationSplit",
    "TrainValidationSplitModel",
]

class _HoldoutParamsAccessors:
    def getEstimator(self) -> pyspark.ml.base.Estimator | None:
        """Return `estimator`: the estimator or Pipeline to tune."""
    def setEstimator(self, value: pyspark.ml.base.Estimator | None) -> Self:
        """Set `estimator`: the estimator or Pipeline to tune."""
    def getEstimatorParamMaps(self) -> list[dict[pyspark.ml.param.Param, typing.Any]] | None:
        """Return `estimatorParamMaps`: the settings to try."""
    def setEstimatorParamMaps(self, value: collections.abc.Sequence[dict[pyspark.ml.param.Param, typing.Any]] | None) -> Self:
        """Set `estimatorParamMaps`: the settings to try."""
    def getEvaluator(self) -> pyspark.ml.evaluation.Evaluator | None:
        """Return `evaluator`: what measures each setting's model on the validation rows."""
    def setEvaluator(self, value: pyspark.ml.evaluation.Evaluator | None) -> Self:
        """Set `evaluator`: what measures each setting's model on the validation rows."""
    def getValidationIndicatorCol(self) -> str | None:
        """Return `validationIndicatorCol`: a boolean column that is true for the validation rows."""
    def setValidationIndicatorCol(self, value: str | None) -> Self:
        """Set `validationIndicatorCol`: a boolean column that is true for the validation rows."""
    def getParallelism(self) -> int:
        """Return `parallelism`: how many settings are fitted at once."""
    def setParallelism(self, value: int) -> Self:
        """Set `parallelism`: how many settings are fitted at once."""
    def getCollectSubModels(self) -> bool:
        """Return `collectSubModels`: whether the result keeps each setting's model, as subModels."""
    def setCollectSubModels(self, value: bool) -> Self:
        """Set `collectSubModels`: whether the result keeps each setting's model, as subModels."""
    def getSeed(self) -> int:
        """Return `seed`: tunes only MLlib's engine; accepted and unused."""
    def setSeed(self, value: int) -> Self:
        """Set `seed`: tunes only MLlib's engine; accepted and unused."""

class HoldoutValidator(_HoldoutParamsAccessors, sparkps.ml.holdout.HoldoutValidator):
    """Tuning on a validation set of your choice, such as the latest rows.

    It is `TrainValidationSplit` with `validationIndicatorCol` in place of `trainRatio`. It fits each setting on the
    rows where that column is false, evaluates it on the others, and fits the best one again on all rows. An estimator
    that stops early on the same column gets its best number of rounds in that last fit. `fit` returns a
    `HoldoutValidatorModel`.

    Args:
        validationIndicatorCol: a boolean column that is true for the validation rows.
        estimator: the estimator or Pipeline to tune.
        estimatorParamMaps: the settings to try.
        evaluator: what measures each setting's model on the validation rows.
        parallelism: how many settings are fitted at once. Defaults to 1.
        collectSubModels: whether the result keeps each setting's model, as subModels. Defaults to
            False.
        seed: tunes only MLlib's engine; accepted and unused. Defaults to 0.

    Examples:
        >>> from sparkps.ml import LinearRegression
        >>> from sparkps.ml.evaluation import RegressionEvaluator
        >>> from sparkps.ml.tuning import HoldoutValidator, ParamGridBuilder
        >>> sales = spark.range(100).selectExpr("id as day", "50 + 2 * id as label", "id >= 80 as recent")
        >>> line = LinearRegression(featuresCols=["day"])
        >>> tuning = HoldoutValidator(
        ...     estimator=line,
        ...     estimatorParamMaps=ParamGridBuilder().addGrid(line.regParam, [10.0, 0.0]).build(),
        ...     evaluator=RegressionEvaluator(),
        ...     validationIndicatorCol="recent",
        ... )
        >>> tuning.fit(sales).bestModel.getRegParam()
        0.0
    """
    def __init__(
        self,
        *,
        validationIndicatorCol: str | None = None,
        estimator: pyspark.ml.base.Estimator | None = None,
        estimatorParamMaps: collections.abc.Sequence[dict[pyspark.ml.param.Param, typing.Any]] | None = None,
        evaluator: pyspark.ml.evaluation.Evaluator | None = None,
        parallelism: int = 1,
        collectSubModels: bool = False,
        seed: int = 0,
    ) -> None: ...
    def setParams(
        self,
        *,
        validationIndicatorCol: str | None = None,
        estimator: pyspark.ml.base.Estimator | None = None,
        estimatorParamMaps: collections.abc.Sequence[dict[pyspark.ml.param.Param, typing.Any]] | None = None,
        evaluator: pyspark.ml.evaluation.Evaluator | None = None,
        parallelism: int = 1,
        collectSubModels: bool = False,
        seed: int = 0,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
    @overload
    def fit(self, dataset: DataFrame, params: ParamMap | None = None) -> HoldoutValidatorModel: ...
    @overload
    def fit(self, dataset: DataFrame, params: list[ParamMap] | tuple[ParamMap, ...]) -> list[HoldoutValidatorModel]: ...
    def fitMultiple(self, dataset: DataFrame, paramMaps: Sequence[ParamMap]) -> Iterator[tuple[int, HoldoutValidatorModel]]: ...

class HoldoutValidatorModel(_HoldoutParamsAccessors, sparkps.ml.holdout.HoldoutValidatorModel):
    """A fitted `HoldoutValidator`. Its `transform` is that of `bestModel`.

    Attributes:
        bestModel: The best setting's model, fitted on all rows.
        validationMetrics: The evaluator's figure for each of `estimatorParamMaps`.
        subModels: With `collectSubModels`, each setting's model of the training rows. Otherwise None.
    """
    def setParams(
        self,
        *,
        validationIndicatorCol: str | None = None,
        estimator: pyspark.ml.base.Estimator | None = None,
        estimatorParamMaps: collections.abc.Sequence[dict[pyspark.ml.param.Param, typing.Any]] | None = None,
        evaluator: pyspark.ml.evaluation.Evaluator | None = None,
        parallelism: int = 1,
        collectSubModels: bool = False,
        seed: int = 0,
    ) -> Self: ...
    @classmethod
    def load(cls, path: str) -> Self: ...
