"""What scikit-learn's inspection tools, displays and scorers ask of a fitted estimator. It needs no scikit-learn.

scikit-learn takes for granted that `predict_proba` has a column for each class that occurs, in ascending order, and its
scorers give wrong figures where that isn't so. A model's `classes` may list numbers that no row had, and end with the
`positiveLabel`. So `classes_` and `predict_proba` look at who calls them, and give scikit-learn the columns it expects.
"""

import inspect
import re
from typing import Any, NoReturn

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array
from sparkps.learn.data.classes import Classes, ClassLayout
from sparkps.learn.data.features import Features

# scikit-learn's modules that take two classes in any order, and show the second
_SHOWS_ONE_CLASS = re.compile("_plot|partial_dependence")


class ScikitEstimator:
    """The members that make a `Predictor` a fitted estimator for scikit-learn."""

    features: Features
    learned: Classes

    @property
    def layout(self) -> ClassLayout:
        """The positions of the classes."""
        raise NotImplementedError

    def predict(self, table: Any) -> Array:
        """Return a number or a class for each row."""
        raise NotImplementedError

    def fit(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Raise an ArgumentError. scikit-learn wants the method, though its inspection tools never call it."""
        raise ArgumentError("a Predictor is fitted already; fit an estimator of sparkps.ml to get another")

    def score(self, table: Any, labels: Any, sample_weight: Any = None) -> float:
        """Return a classifier's accuracy, or a regression's R², as scikit-learn's estimators do.

        Args:
            table: The rows, in any form that `predict` takes.
            labels: Each row's true label.
            sample_weight: Each row's weight. By default they are equal.
        """
        predictions = self.predict(table)
        labels = np.asarray(labels, None if self.learned else float).reshape(predictions.shape)
        if self.learned:
            return float(np.average(predictions == labels, weights=sample_weight))
        error = np.average((labels - predictions) ** 2, weights=sample_weight)
        variance = np.average((labels - np.average(labels, weights=sample_weight)) ** 2, weights=sample_weight)
        return float(1 - error / variance) if variance else float(error == 0)

    @property
    def classes_(self) -> Array:
        """A classifier's class for each column of `predict_proba`, as an array."""
        if not self.learned:
            raise AttributeError("a regression has no classes_")
        return np.array(self.layout.classes)[self._columns_for_caller()]

    @property
    def _estimator_type(self) -> str:
        """What scikit-learn reads before 1.6, in place of the tags."""
        return "classifier" if self.learned else "regressor"

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags, InputTags, RegressorTags, Tags, TargetTags

        raw = self.features.vector is None
        return Tags(
            estimator_type=self._estimator_type,
            target_tags=TargetTags(required=True),
            classifier_tags=ClassifierTags() if self.learned else None,
            regressor_tags=None if self.learned else RegressorTags(),
            input_tags=InputTags(sparse=not raw, categorical=raw, string=raw, allow_nan=raw),
        )

    def _columns_for_caller(self) -> list[int] | slice:
        """Return the positions in `classes` that the code which has called this object expects."""
        layout = self.layout
        caller = _calling_module()
        if not caller.startswith("sklearn."):
            return slice(None)
        if len(self.learned) == 2 and _SHOWS_ONE_CLASS.search(caller):
            return list(layout.pair)
        return sorted(layout.positions, key=lambda position: layout.classes[position])


def _calling_module() -> str:
    """Return the nearest module on the stack, other than sparkps's own and those that only pass calls on."""
    frame = inspect.currentframe()
    while frame is not None:
        name = str(frame.f_globals.get("__name__"))
        if not name.startswith(("sparkps.", "sklearn.utils._response", "sklearn.frozen")):
            return name
        frame = frame.f_back
    return ""
