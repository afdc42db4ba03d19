"""MLlib's names for the kinds of summary, which programs import for `isinstance` and for annotations.

All of sparkps's summaries are of a few classes. One counts as an instance of a class here wherever MLlib's would be.
"""

from typing import Any, ClassVar

from sparkps.ml.catalog import public_classes
from sparkps.ml.summaries import Evaluation, LinearSummary


class _ByModel(type):
    """Makes `isinstance` ask which model a summary is of."""

    def __instancecheck__(cls: Any, summary: object) -> bool:
        return cls.describes(summary)


class _NamedSummary(Evaluation, metaclass=_ByModel):
    _model_name: ClassVar[str]
    _is_binary: ClassVar[bool] = False

    @classmethod
    def describes(cls, summary: Any) -> bool:
        """Say whether MLlib would give this summary as an instance of this class."""
        if not isinstance(summary, LinearSummary if issubclass(cls, LinearSummary) else Evaluation):
            return False
        model = vars(summary)["_fitted"]
        if cls._is_binary and len(model.trained.learned) != 2:
            return False
        return isinstance(model, public_classes()[cls._model_name])


class LogisticRegressionSummary(_NamedSummary):
    """A `LogisticRegressionModel`'s quality on some rows."""

    _model_name = "LogisticRegressionModel"


class LogisticRegressionTrainingSummary(LogisticRegressionSummary, LinearSummary):
    """The `summary` of a `LogisticRegressionModel`."""


class BinaryLogisticRegressionSummary(LogisticRegressionSummary):
    """The quality on some rows of a `LogisticRegressionModel` of two classes."""

    _is_binary = True


class BinaryLogisticRegressionTrainingSummary(BinaryLogisticRegressionSummary, LogisticRegressionTrainingSummary):
    """The `summary` of a `LogisticRegressionModel` of two classes."""


class FMClassificationSummary(_NamedSummary):
    """An `FMClassificationModel`'s quality on some rows."""

    _model_name = "FMClassificationModel"


class FMClassificationTrainingSummary(FMClassificationSummary, LinearSummary):
    """The `summary` of an `FMClassificationModel`."""


class LinearRegressionSummary(_NamedSummary):
    """A `LinearRegressionModel`'s quality on some rows."""

    _model_name = "LinearRegressionModel"


class LinearRegressionTrainingSummary(LinearRegressionSummary, LinearSummary):
    """The `summary` of a `LinearRegressionModel`."""
