"""Declaring Params, and the Params that estimators share.

A Param is declared once, as an `Option` in a class body. Its getter and setter follow from that here. So do the
signatures and docstrings (`sparkps.ml.signatures`), and the stubs that editors read (`make stubs`).
"""

import difflib
from collections.abc import Callable
from types import NoneType
from typing import TYPE_CHECKING, Any, TypeVar

from pyspark.ml.param import Param, Params
from pyspark.ml.param.shared import HasWeightCol

from sparkps import spark_internals
from sparkps.errors import ArgumentError, require
from sparkps.io.credentials import without_credentials
from sparkps.learn.early_stopping import EarlyStopping
from sparkps.learn.metrics import metric_name
from sparkps.ml.converters import (
    Converter,
    choice,
    class_thresholds,
    class_weight,
    integer,
    label_value,
    names,
    path,
    text,
    types_of,
    unchecked,
)
from sparkps.spark.run.placement import PLACEMENTS

if TYPE_CHECKING:
    from pyspark.ml._typing import ParamMap

_PATIENCE = 10  # rounds

T = TypeVar("T")
Self = TypeVar("Self", bound="DeclaredParams")


class Option(Param[T]):
    """A Param that knows its default, takes its name from its attribute, and is checked when it is set.

    Args:
        default: The value while the Param isn't set. None stands for no value, or for one that the fit chooses.
        convert: Checks a value, and gives the Param its type. See `sparkps.ml.converters`.
        doc: What the Param means, as a phrase in lower case.
    """

    def __init__(self, default: T, convert: Converter[T], doc: str) -> None:
        super().__init__(spark_internals.placeholder_parent(), "", doc, self._convert)
        self.default = default
        self._converter = convert

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @property
    def types(self) -> tuple[Any, Any]:
        """The type that the Param's keyword and setter take, and the one that its getter returns."""
        taken, returned = types_of(self._converter)
        if returned is NoneType:
            return None, None
        if self.default is None:
            return taken | None, returned | None
        return taken, returned

    def _convert(self, value: Any) -> Any:
        if value is None and self.default is None:
            return None
        try:
            return self._converter(value)
        except (TypeError, ValueError) as error:
            raise ArgumentError(without_credentials(f"{self.name} can't be {value!r}: {error}")) from None


def ignored(default: T) -> Option[T]:
    """Declare a Param that tunes only MLlib's engine, so that programs which set it still run."""
    return Option(default, unchecked(type(default)), "tunes only MLlib's engine; accepted and unused")


def accessors(option: Option[Any]) -> dict[str, Callable[..., Any]]:
    """Return a Param's getter and setter by their names, such as `getMaxIter` and `setMaxIter`."""
    name = option.name
    title = name[0].upper() + name[1:]
    taken, returned = option.types

    def getter(self: "DeclaredParams") -> Any:
        return self.getOrDefault(name)

    def setter(self: Self, value: Any) -> Self:
        return self.setParams(**{name: value})

    getter.__doc__ = f"Return `{name}`: {option.doc}."
    getter.__annotations__ = {"return": returned}
    setter.__doc__ = f"Set `{name}`: {option.doc}."
    setter.__annotations__ = {"value": taken, "return": "Self"}
    return {f"get{title}": getter, f"set{title}": setter}


def add_method(cls: type, name: str, function: Callable[..., Any]) -> None:
    """Make a function a method of a class, named as if it were defined there."""
    function.__name__ = name
    function.__qualname__ = f"{cls.__qualname__}.{name}"
    function.__module__ = cls.__module__
    setattr(cls, name, function)


class DeclaredParams(Params):
    """A base class that gives each `Option` its default, a keyword in the constructor, a getter and a setter."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self._setDefault(**{param.name: param.default for param in self.params if isinstance(param, Option)})
        self.setParams(**params)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        options = [value for value in vars(cls).values() if isinstance(value, Option)]
        for option in options:
            for name, accessor in accessors(option).items():
                add_method(cls, name, accessor)

    def setParams(self: Self, **params: Any) -> Self:
        """Set Params by name, and return this object. Others keep their values, and None unsets one."""
        for name, value in params.items():
            self._require_param(name)
            if value is None:
                self.clear(self.getParam(name))
        return self._set(**{name: value for name, value in params.items() if value is not None})

    def extractParamMap(self, extra: "ParamMap | None" = None) -> "ParamMap":
        """Return the values in force. A Param without one, or that the fit is left to choose, is left out.

        Fitting with this map therefore gives the same model as fitting without it.

        Args:
            extra: Values that take the place of those in force.
        """
        left_to_fit = [name for name in self._automatic() if not self.isSet(name)]
        listed = [param for param in self.params if self.isDefined(param) and param.name not in left_to_fit]
        values = {param: self.getOrDefault(param) for param in listed}
        return {param: value for param, value in values.items() if value is not None} | (extra or {})

    def _require_param(self, name: str) -> None:
        known = [param.name for param in self.params]
        if name in known:
            return
        message = f"{type(self).__name__} has no Param {name!r}"
        if matches := difflib.get_close_matches(name, known, 1):
            message += f"; did you mean {matches[0]!r}?"
        raise ArgumentError(message)

    def _automatic(self) -> list[str]:
        """Return the Params for which being unset differs from being set to the default."""
        return []


class StoreParams(DeclaredParams):
    """The Params of every estimator and model: the seed, and how a fit uses the cluster."""

    seed = Option(0, integer(), "the random seed")
    numWorkers = Option(None, integer(1), "workers that train at once; by default the data sets it, up to the slots")
    numShards = Option(None, integer(1), "shards of the parameter store; by default set by the number of workers")
    placement = Option("auto", choice(*PLACEMENTS), "where shards live: workers, driver, barrier or auto")
    checkpointDir = Option(None, path, "a folder that all executors reach, for checkpoints and for large models")


class SupervisedParams(StoreParams, HasWeightCol):  # OneVsRest passes weights only to a HasWeightCol.
    """The columns of an estimator or model that predicts a label from features."""

    featuresCol = Option("features", text, "a column of vectors or numeric arrays")
    featuresCols = Option(None, names, "raw columns, or the paths of structs' fields, in place of featuresCol")
    labelCol = Option("label", text, "the column to learn")
    weightCol: Option[Any] = Option(None, text, "a column of row weights, each at least 0")
    predictionCol = Option("prediction", text, "the output column of predictions")
    offsetCol = Option(None, text, "a column that is added to the margin, in fitting and in scoring")
    contributionsCol = Option(None, text, "an output column of SHAP values: one for each column or slot, then the bias")
    validationIndicatorCol = Option(None, text, "a boolean column; rows where it is true only decide when to stop")
    earlyStoppingRounds = Option(
        None, integer(1), "stop after this many rounds without a better evalMetric; 10 if unset"
    )
    evalMetric = Option(None, metric_name, "what the validation rows measure, such as areaUnderROC; the loss if unset")

    def _early_stopping(self) -> EarlyStopping:
        """Return when the validation rows end a fit. Without such rows, refuse the Params that need them."""
        get = self.getOrDefault
        if not get("validationIndicatorCol"):
            require(get("evalMetric") is None, "evalMetric needs validationIndicatorCol")
        return EarlyStopping(get("earlyStoppingRounds") or _PATIENCE, get("evalMetric"))


class ClassifierParams(SupervisedParams):
    """The further output columns of a classifier, and how it chooses a class."""

    classWeight = Option(None, class_weight, "'balanced', or a dict by label; it multiplies the weights of the rows")
    positiveLabel = Option(None, label_value, "of two classes, the one that thresholds, margins and metrics are about")
    probabilityCol = Option("probability", text, "the output column of the classes' probabilities")
    rawPredictionCol = Option("rawPrediction", text, "the output column of the classes' margins")
    predictedLabelCol = Option(
        "predictedLabel", text, "the output column of predicted classes, for strings and long ids"
    )
    thresholds = Option(None, class_thresholds, "one for each class; the greatest probability / threshold wins")
