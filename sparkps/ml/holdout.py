"""Tuning on the rows that a column marks for validation."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from multiprocessing.pool import ThreadPool
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np
import pyspark
from pyspark.ml import Estimator, Model, Transformer
from pyspark.ml.evaluation import Evaluator
from pyspark.ml.param import Param
from pyspark.ml.util import MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import Column, DataFrame

from sparkps.errors import DataError, require
from sparkps.ml.converters import flag, integer, text
from sparkps.ml.holdout_files import HoldoutReader, HoldoutWriter
from sparkps.ml.holdout_rounds import fit_candidate, with_best_rounds
from sparkps.ml.inputs import check_frame
from sparkps.ml.overwriting import load_whole
from sparkps.ml.params import DeclaredParams, Option, ignored
from sparkps.ml.signatures import document_params
from sparkps.spark.data import frame_columns

if TYPE_CHECKING:
    from pyspark.ml._typing import ParamMap

__all__ = ["HoldoutValidator", "HoldoutValidatorModel"]

Self = TypeVar("Self", bound="_HoldoutParams")
_REQUIRED = ("estimator", "estimatorParamMaps", "evaluator", "validationIndicatorCol")


def _estimator(value: Estimator) -> Estimator:
    require(isinstance(value, Estimator), "it must be an estimator or a Pipeline")
    return value


def _evaluator(value: Evaluator) -> Evaluator:
    require(isinstance(value, Evaluator), "it must be an evaluator")
    return value


def _param_maps(value: Sequence[dict[Param, Any]]) -> list[dict[Param, Any]]:
    is_list = isinstance(value, list | tuple) and value
    are_maps = is_list and all(isinstance(each, dict) and all(isinstance(key, Param) for key in each) for each in value)
    require(are_maps, "it must list at least one dict of Params, as ParamGridBuilder's build() does")
    return list(value)


class _HoldoutParams(DeclaredParams, MLReadable, MLWritable):
    estimator = Option(None, _estimator, "the estimator or Pipeline to tune")
    estimatorParamMaps = Option(None, _param_maps, "the settings to try")
    evaluator = Option(None, _evaluator, "what measures each setting's model on the validation rows")
    validationIndicatorCol = Option(None, text, "a boolean column that is true for the validation rows")
    parallelism = Option(1, integer(1), "how many settings are fitted at once")
    collectSubModels = Option(False, flag, "whether the result keeps each setting's model, as subModels")
    seed = ignored(0)

    def copy(self: Self, extra: "ParamMap | None" = None) -> Self:
        """Return a copy with copies of the estimator and the evaluator.

        Args:
            extra: Values for the Params of any of them.
        """
        twin = super().copy(extra)
        held = {name: twin.getOrDefault(name) for name in ("estimator", "evaluator")}
        return twin.setParams(**{name: value and value.copy(extra) for name, value in held.items()})

    def write(self) -> MLWriter:
        """Return the writer, as in `write().overwrite().save(path)`."""
        self._check_params()
        return HoldoutWriter(self)

    @classmethod
    def read(cls) -> MLReader:
        """Return the reader, whose `load(path)` opens what `save` wrote."""
        return HoldoutReader(cls)

    @classmethod
    def load(cls, path: str) -> Any:
        """Return what `save` wrote to a path."""
        return load_whole(cls, path)

    def _check_params(self) -> None:
        missing = [name for name in _REQUIRED if not self.getOrDefault(name)]
        require(not missing, f"HoldoutValidator needs {' and '.join(missing)}")


@document_params()
class HoldoutValidatorModel(_HoldoutParams, Model):
    """A fitted `HoldoutValidator`. Its `transform` is that of `bestModel`.

    Attributes:
        bestModel: The best setting's model, fitted on all rows.
        validationMetrics: The evaluator's figure for each of `estimatorParamMaps`.
        subModels: With `collectSubModels`, each setting's model of the training rows. Otherwise None.
    """

    bestModel: Any = None
    validationMetrics: list[float]
    subModels: list[Any] | None = None

    def copy(self, extra: "ParamMap | None" = None) -> "HoldoutValidatorModel":
        """Return a copy with a copy of the best model.

        Args:
            extra: Values for the Params of either.
        """
        twin = super().copy(extra)
        twin.bestModel = self.bestModel.copy(extra)
        return twin

    def _transform(self, dataset: DataFrame) -> DataFrame:
        return self.bestModel.transform(dataset)


@document_params()
class HoldoutValidator(_HoldoutParams, Estimator):
    """Tuning on a validation set of your choice, such as the latest rows.

    It is `TrainValidationSplit` with `validationIndicatorCol` in place of `trainRatio`. It fits each setting on the
    rows where that column is false, evaluates it on the others, and fits the best one again on all rows. An estimator
    that stops early on the same column gets its best number of rounds in that last fit. `fit` returns a
    `HoldoutValidatorModel`.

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

    model_class: ClassVar[Any] = HoldoutValidatorModel

    def _fit(self, dataset: DataFrame) -> HoldoutValidatorModel:
        self._check_params()
        check_frame(dataset)
        require(not dataset.isStreaming, "fit needs a static DataFrame, not a stream")
        get = self.getOrDefault
        indicator = frame_columns.field_of(dataset, get("validationIndicatorCol"), "validationIndicatorCol")
        is_validation = frame_columns.flag(indicator, "validationIndicatorCol")
        candidates = [get("estimator").copy(values) for values in get("estimatorParamMaps")]

        def try_out(candidate: Estimator) -> tuple[float, Estimator, Transformer | None]:
            model = fit_candidate(candidate, dataset, indicator.name)
            metric = float(get("evaluator").evaluate(model.transform(dataset.filter(is_validation))))
            return (
                metric,
                with_best_rounds(candidate, model, indicator.name),
                model if get("collectSubModels") else None,
            )

        with _cached(dataset):
            _check_sides(dataset, is_validation, indicator.name)
            metrics, for_all_rows, models = zip(*self._map(try_out, candidates, dataset), strict=True)
        result = self._copyValues(HoldoutValidatorModel())
        result.bestModel = for_all_rows[self._best(metrics)].fit(dataset)
        result.validationMetrics = list(metrics)
        result.subModels = list(models) if get("collectSubModels") else None
        return result

    def _map(self, function: Callable[[Estimator], Any], candidates: list[Estimator], dataset: DataFrame) -> list[Any]:
        """Return the function's result for each candidate. Threads inherit the caller's job group and tags."""
        threads = min(self.getOrDefault("parallelism"), len(candidates))
        if threads == 1:
            return list(map(function, candidates))
        inheriting: Any = pyspark.inheritable_thread_target
        if not pyspark.__version__.startswith("3."):
            inheriting = inheriting(dataset.sparkSession)
        with ThreadPool(threads) as pool:
            return pool.map(inheriting(function), candidates, chunksize=1)

    def _best(self, metrics: Sequence[float]) -> int:
        """Return the position of the first of the best figures. NaN is never the best."""
        if np.isnan(metrics).all():
            raise DataError("the evaluator gave NaN for every setting, so none is the best")
        pick = np.nanargmax if self.getOrDefault("evaluator").isLargerBetter() else np.nanargmin
        return int(pick(metrics))


@contextlib.contextmanager
def _cached(dataset: DataFrame) -> Iterator[None]:
    """Keep rows in Spark's cache for a while, unless the user keeps them there."""
    level = dataset.storageLevel
    if level.useMemory or level.useDisk:
        yield
        return
    dataset.persist()
    try:
        yield
    finally:
        dataset.unpersist()


def _check_sides(dataset: DataFrame, is_validation: Column, name: str) -> None:
    found = {row[0] for row in dataset.select(is_validation).distinct().collect()}
    if None in found:
        raise DataError(f"validationIndicatorCol {name!r} has a null; it must be true or false in every row")
    if False not in found:
        raise DataError(f"validationIndicatorCol {name!r} is false in no row, so there is nothing to train on")
    if True not in found:
        raise DataError(f"validationIndicatorCol {name!r} is true in no row, so there is nothing to validate on")
