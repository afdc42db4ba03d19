"""A trained classifier or regression without Spark: what `sparkps.load` returns, and what `transform` runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.kernels.elementary import exp
from sparkps.learn.calibration.maps import CALIBRATION, Calibration
from sparkps.learn.data.classes import Classes, ClassLayout, position_of, shown
from sparkps.learn.data.features import ADDITIONS, Features
from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.data.one_row import Row, as_table
from sparkps.learn.model import ModelData
from sparkps.learn.part_files import PartFiles
from sparkps.learn.row_predictions import by_column, margins_of_rows, row_probabilities
from sparkps.learn.scikit import ScikitEstimator
from sparkps.learn.scorer import Scorer, adjusted, by_class

PREDICTOR_ADDITIONS = frozenset({*ADDITIONS, CALIBRATION})  # what a saved `Predictor` of any kind may require


@dataclass
class Predictor(ScikitEstimator):
    """A trained classifier or regression that scores without Spark.

    `sparkps.load` and a fitted model's `predictor()` return one. Wherever a method takes a `table`, that is a
    pandas or Arrow table with the model's columns, a dict of columns, a dict of scalars as one row, or a
    matrix of the features. scikit-learn's inspection tools and scorers take it for a fitted estimator.

    Attributes:
        features: The columns that the model reads.
        learned: The classes that the training rows had, in the order of the scorer's outputs. Empty for
            regression.
        scorer: The coefficients or the trees.
        thresholds: One for each of `classes`, or None. The predicted class has the greatest probability /
            threshold.
        class_count: The number of classes that the label's metadata declared, or 0.
        positive_label: Of two classes, the one that margins and contributions count towards; None for the
            default.
        compact: Whether `classes` lists only the learned ones. Otherwise a small whole number is its own
            position.
        class_names: The values that a StringIndexer gave the classes 0, 1, ..., if one made the label.
        calibration: The maps that the scorer's margins go through, if the model is calibrated.
    """

    features: Features
    learned: Classes
    scorer: Scorer
    thresholds: list[float] | None = None
    class_count: int = 0
    positive_label: Any = None
    compact: bool = False
    class_names: tuple[str, ...] = ()
    calibration: Calibration | None = None

    @cached_property
    def layout(self) -> ClassLayout:
        """The positions of the classes."""
        return ClassLayout(self.learned, self.class_count, self.positive_label, self.compact, self.class_names)

    @cached_property
    def _row_margins(self) -> Callable[[Row], list[float]]:
        self.scorer_by_output()  # It refuses an offset beside several margins.
        scorer = self.scorer.row_scorer(self.features)
        if scorer is None:
            return lambda row: self.margins(as_table(row, self.features))[0].tolist()
        return margins_of_rows(self.features, scorer, self.calibration, self.layout)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_row_margins"}

    @property
    def classes(self) -> Classes:
        """The class of each column of `predict_proba`. A small whole number is its own position."""
        return self.layout.classes

    @property
    def parts(self) -> PartFiles | None:
        """The part files of a model that was too large to collect. Otherwise None."""
        return self.scorer.parts

    def for_serving(self) -> "Predictor":
        """Return the model without what only further learning needs."""
        return replace(self, scorer=self.scorer.for_serving())

    def to_data(self) -> ModelData:
        """Return all that a save must keep."""
        fields, tables = self.scorer.to_tables()
        additions = self.scorer.additions() + self.features.additions
        if self.calibration is not None:
            additions.append(CALIBRATION)
        return ModelData(self.scorer.kind, fields, tables, self.parts, additions, self.to_json())

    def to_json(self) -> dict[str, Any]:
        """Return all but the scorer, as fields of a saved model's manifest."""
        fields = {"features": self.features.to_json(), **self.layout.to_json(), "thresholds": self.thresholds}
        if self.calibration is not None:
            fields[CALIBRATION] = self.calibration.to_json()
        return fields

    @staticmethod
    def from_json(fields: dict[str, Any], scorer: Scorer) -> "Predictor":
        """Return the predictor that a manifest of any version describes. Other fields are ignored."""
        features = Features.from_json(fields["features"])
        layout = ClassLayout.from_json(fields)
        return Predictor(
            features,
            layout.learned,
            scorer,
            fields["thresholds"],
            layout.count,
            layout.positive,
            layout.compact,
            layout.names,
            Calibration.from_json(fields[CALIBRATION]) if CALIBRATION in fields else None,
        )

    def predict(self, table: Any) -> Array:
        """Predict a number for each row, or its class in the label's own values.

        Args:
            table: The rows, in any form that the class's description lists.
        """
        margins = self.margins(table)
        if self.learned:
            return np.array(self.classes)[self.choose(margins)]
        return self.scorer.inverse_link(margins[:, 0])

    def predict_proba(self, table: Any) -> Array:
        """Predict the probability of each class. A regression raises an ArgumentError.

        Args:
            table: The rows, in any form that the class's description lists.

        Returns:
            A matrix of shape (rows, classes), in the order of `classes`.
        """
        require(self.learned, "a regression model has no probabilities; use predict")
        return self.probabilities(self.margins(table))[:, self._columns_for_caller()]

    def predict_one(self, row: Row) -> Any:
        """Predict one row's number or class, in microseconds. Many threads may call it at once.

        Args:
            row: The raw values by column, in a dict, a Spark Row or a pandas series. None is a null.
        """
        margins = self._row_margins(row)
        if not self.learned:
            return self.scorer.inverse_link(np.array(margins)).item()
        if self.thresholds is not None:
            return self.classes[self.choose(np.array([margins]))[0]]
        return self.classes[self.layout.pair[margins[0] > 0] if len(margins) == 1 else margins.index(max(margins))]

    def predict_proba_one(self, row: Row) -> dict[Any, float]:
        """Predict one row's probabilities, as a dict by class. A regression raises an ArgumentError.

        Args:
            row: The raw values, as `predict_one` takes them.
        """
        require(self.learned, "a regression model has no probabilities; use predict_one")
        return row_probabilities(self._row_margins(row), self.layout)

    def explain_one(self, row: Row, label: Any = None) -> dict[str, float]:
        """Compute one row's `contributions`, as a dict by column. With the last, "(bias)", they add up to the margin.

        Args:
            row: The raw values, as `predict_one` takes them.
            label: The class that the values count towards. By default it is the positive one of two classes, or, if
                the model has none, the predicted one.
        """
        table = as_table(row, self.features)
        if self.learned and label is None and (self.scorer.outputs > 1 or self.layout.lacks_positive):
            label = self.predict_one(row)
        if self.scorer.outputs == 1:
            require(self.learned or label is None, "a regression model has no classes; leave label out")
            (values,) = self.contributions(table, label)
        else:
            position = position_of(self.classes, label)
            require(position is not None, f"label is {label!r}, and must be one of the classes: {shown(self.classes)}")
            values = self.contributions(table).reshape(len(self.classes), -1)[position]
        return by_column(values, self.features)

    def margins(self, table: Any) -> Array:
        """Compute the raw scores, before any logistic function, softmax or inverse link.

        Args:
            table: The rows, in any form that the class's description lists.

        Returns:
            A matrix of shape (rows, 1) for a number or for the positive of two classes, or else (rows,
            classes).
        """
        scorer = self.scorer_by_class()
        by_batch = [scorer.margins(batch, self.features) for batch in batches_of(table, self.features)]
        return np.concatenate([np.empty((0, scorer.outputs)), *by_batch])

    def contributions(self, table: Any, positive_label: Any = None) -> Array:
        """Compute the SHAP values, which add up to its `margins`.

        Args:
            table: The rows, in any form that the class's description lists.
            positive_label: Of two classes, the one that the values count towards. By default it is the
                model's.

        Returns:
            A matrix with a row for each row. For each column of `margins`, it has a value for each raw column
            or slot, and then the bias.
        """
        if positive_label is not None:
            return replace(self, positive_label=positive_label).contributions(table)
        self.layout.require_positive("the sign of the contributions", "positive_label")
        scorer = self.scorer_by_class()
        batches = batches_of(table, self.features)
        by_batch = [scorer.contributions(batch, self.features).toarray() for batch in batches]
        columns = scorer.outputs * (self.features.reported + 1)
        return np.concatenate([np.empty((0, columns)), *by_batch])

    def input_names(self) -> list[str]:
        """Return the names of the columns that the model reads. For a struct's field, that is the struct's."""
        features = self.features
        names = [column.name for column in features.sources] + features.offset_names
        structs = (
            next((s for s in features.structs if name.lower().startswith(f"{s.lower()}.")), name) for name in names
        )
        return list(dict.fromkeys(structs))

    def output_schema(self) -> pa.Schema:
        """Return the names and types of `output_columns`."""
        types = {"prediction": pa.float64()}
        if self.learned:
            types["probability"] = pa.list_(pa.float64())
            if not self.layout.are_doubles:
                types["predictedLabel"] = pa.int64() if isinstance(self.classes[0], int) else pa.string()
        return pa.schema(types)

    def output_columns(self, table: Any) -> dict[str, Array]:
        """Compute `prediction`, and for a classifier `probability` and any `predictedLabel`, as `transform` does.

        Classes that are decimals come as text, since MLflow has no type for them.

        Args:
            table: The rows, in any form that the class's description lists.
        """
        if not self.learned:
            return {"prediction": self.predict(table)}
        margins = self.margins(table)
        positions = self.choose(margins)
        probability = self.probabilities(margins)
        chosen = self.label_values()[positions]
        if self.layout.are_doubles:
            return {"prediction": chosen, "probability": probability}
        return {"prediction": positions.astype(float), "probability": probability, "predictedLabel": chosen}

    def label_values(self) -> Array:
        """Return `classes` as an array of doubles, int64 or strings. Decimals come as text."""
        classes = [format(value, "f") if isinstance(value, Decimal) else value for value in self.classes]
        return np.array(classes, object if isinstance(classes[0], str) else None)

    def scorer_by_output(self) -> Scorer:
        """Return the scorer with the offset and then the calibration applied. Its outputs follow `learned`."""
        return adjusted(self.scorer, self.features.offset, self.calibration)

    def scorer_by_class(self) -> Scorer:
        """Return a scorer whose outputs are the columns of `margins`."""
        return by_class(self.scorer_by_output(), self.layout)

    def probabilities(self, margins: Array) -> Array:
        """Return the probability of each of `classes`, given the rows' `margins`."""
        values = probabilities(margins)
        return self.layout.spread_pair(values, 0.0) if margins.shape[1] == 1 else values

    def raw_predictions(self, margins: Array) -> Array:
        """Return the margin of each of `classes`, given the rows' `margins`."""
        return self.layout.spread_pair(np.hstack([-margins, margins])) if margins.shape[1] == 1 else margins

    def choose(self, margins: Array) -> Array:
        """Return the position in `classes` of each row's predicted class, given the rows' `margins`."""
        if margins.shape[1] == 1:
            negative, positive = self.layout.pair
            return np.where(margins[:, 0] > self.cut(), positive, negative)
        if self.thresholds is None:
            return margins.argmax(axis=1)
        thresholds = self.layout.thresholds(self.thresholds)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.nan_to_num(probabilities(margins) / thresholds, nan=np.inf).argmax(axis=1)

    def cut(self) -> float:
        """Return the margin above which a binary model predicts its positive class."""
        if self.thresholds is None:
            return 0.0
        thresholds = self.layout.thresholds(self.thresholds)
        negative, positive = self.layout.pair
        with np.errstate(divide="ignore"):
            return float(np.log(thresholds[positive]) - np.log(thresholds[negative]))


def probabilities(margins: Array) -> Array:
    """Return the softmax of each row of margins. A single column is the log odds of the second of two classes."""
    if margins.shape[1] == 1:
        margins = np.hstack([np.zeros_like(margins), margins])
    powers = exp(margins - margins.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)
