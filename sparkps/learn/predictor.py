"""A trained classifier or regression without Spark: what `sparkps.load` returns, and what `transform` runs."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkps.errors import require
from sparkps.jit import Array
from sparkps.kernels.elementary import exp
from sparkps.learn.calibration.maps import CALIBRATION, Calibration
from sparkps.learn.data import offsets
from sparkps.learn.data.classes import ABSENT_MARGIN, Classes, ClassLayout
from sparkps.learn.data.features import ADDITIONS, Features
from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.model import ModelData
from sparkps.learn.part_files import PartFiles
from sparkps.learn.scikit import ScikitEstimator

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

PREDICTOR_ADDITIONS = frozenset({*ADDITIONS, CALIBRATION})  # what a saved `Predictor` of any kind may require


class Scorer:
    """Turns features into margins. It knows nothing of training, or of what the classes are called.

    A subclass is the `ModelReader` of its kind of model, and so is what the registry names.
    """

    kind: ClassVar[str]  # its name in the registry
    known_additions: ClassVar[Collection[str]] = frozenset()  # all that `additions` may return in this release
    outputs: int  # one for regression and for two classes

    @property
    def parts(self) -> PartFiles | None:
        """The part files of a model that was too large to collect. Otherwise None."""
        return None

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        """Return float64 of shape (rows, outputs)."""
        raise NotImplementedError

    def inverse_link(self, margins: Array) -> Array:
        """Return a regression's predictions, given one margin for each row. By default they are the margins."""
        return margins

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        """Return SHAP values of shape (rows, outputs · (width + 1)). Each output's last column is its bias."""
        raise NotImplementedError

    def lean(self) -> "Scorer":
        """Return just what scoring needs, to send to executors."""
        return self

    def additions(self) -> list[str]:
        """Return the names of what a reader must understand to score the saved model rightly, such as a link."""
        return []

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return what a saved model holds as JSON, and as Parquet files."""
        raise NotImplementedError

    @classmethod
    def from_tables(cls, fields: dict[str, Any], tables: dict[str, pa.Table]) -> "Scorer":
        """Return the scorer whose `to_tables` gave these."""
        raise NotImplementedError

    @classmethod
    def from_parts(cls, fields: dict[str, Any], parts: PartFiles) -> "Scorer":
        """Return the scorer that has these fields and reads these part files, if its kind can."""
        raise ValueError(f"a model of the kind {cls.kind!r} has no part files")

    @classmethod
    def from_data(cls, data: ModelData) -> "Predictor":
        """Return the saved predictor whose scorer is of this class."""
        fields = data.fields
        scorer = cls.from_parts(fields, data.parts) if data.parts else cls.from_tables(fields, data.tables)
        return Predictor.from_json(dict(data.outer_fields), scorer)


class _ScorerWithOffset(Scorer):
    """A scorer of one margin, to which each row's offset is added. Among the contributions, it is part of the bias."""

    outputs = 1

    def __init__(self, scorer: Scorer, name: str) -> None:
        if scorer.outputs > 1:
            raise offsets.for_one_margin(name, scorer.outputs)
        self._scorer = scorer
        self._name = name

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        return self._scorer.margins(batch, features) + offsets.read_offsets(batch, self._name)[:, None]

    def inverse_link(self, margins: Array) -> Array:
        return self._scorer.inverse_link(margins)

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        learned = self._scorer.contributions(batch, features)
        return learned + _only_bias(offsets.read_offsets(batch, self._name), learned.shape[1])

    def lean(self) -> Scorer:
        return _ScorerWithOffset(self._scorer.lean(), self._name)


def _only_bias(biases: Array, width: int) -> "csr_matrix":
    """Return one output's contributions of `width` columns, with nothing but these biases."""
    from scipy import sparse

    rows = len(biases)
    return sparse.csr_matrix((biases, np.full(rows, width - 1), np.arange(rows + 1)), (rows, width))


class _CalibratedScorer(Scorer):
    """A classifier's scorer whose margins go through a calibration."""

    def __init__(self, scorer: Scorer, calibration: Calibration) -> None:
        self._scorer = scorer
        self._calibration = calibration
        self.outputs = scorer.outputs

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        return self._calibration.margins(self._scorer.margins(batch, features))

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        return self._calibration.contributions(self._scorer.contributions(batch, features))

    def lean(self) -> Scorer:
        return _CalibratedScorer(self._scorer.lean(), self._calibration)


class _ScorerByClass(Scorer):
    """A scorer whose outputs follow a layout: a margin for the positive class, or one for each position."""

    def __init__(self, scorer: Scorer, layout: ClassLayout) -> None:
        self._scorer = scorer
        self._layout = layout
        self.outputs = 1 if scorer.outputs == 1 else len(layout.classes)

    def margins(self, batch: pa.RecordBatch, features: Features) -> Array:
        margins = self._scorer.margins(batch, features)
        return -margins if self.outputs == 1 else self._layout.spread(margins)

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        from scipy import sparse

        learned = self._scorer.contributions(batch, features)
        if self.outputs == 1:
            return -learned
        rows = learned.shape[0]
        width = learned.shape[1] // self._scorer.outputs
        blocks = [_only_bias(np.full(rows, ABSENT_MARGIN), width)] * self.outputs  # for the classes that no row had
        for output, position in enumerate(self._layout.positions):
            blocks[position] = learned[:, output * width : (output + 1) * width]
        return sparse.hstack(blocks, "csr")

    def lean(self) -> Scorer:
        return _ScorerByClass(self._scorer.lean(), self._layout)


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

    @property
    def classes(self) -> Classes:
        """The class of each column of `predict_proba`. A small whole number is its own position."""
        return self.layout.classes

    @property
    def parts(self) -> PartFiles | None:
        """The part files of a model that was too large to collect. Otherwise None."""
        return self.scorer.parts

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
            A matrix with a row for each row. For each column of `margins`, it has a value for each feature
            and then the bias.
        """
        if positive_label is not None:
            return replace(self, positive_label=positive_label).contributions(table)
        self.layout.require_positive("the sign of the contributions", "positive_label")
        scorer = self.scorer_by_class()
        batches = batches_of(table, self.features)
        by_batch = [scorer.contributions(batch, self.features).toarray() for batch in batches]
        columns = scorer.outputs * ((self.features.width or 0) + 1)
        return np.concatenate([np.empty((0, columns)), *by_batch])

    def input_names(self) -> list[str]:
        """Return the names of the columns that the model reads."""
        return list(dict.fromkeys(self.features.column_names + self.features.offset_names))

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
        classes = [format(value, "f") if isinstance(value, Decimal) else value for value in self.classes]
        chosen = np.array(classes, object if isinstance(classes[0], str) else None)[positions]
        if self.layout.are_doubles:
            return {"prediction": chosen, "probability": probability}
        return {"prediction": positions.astype(float), "probability": probability, "predictedLabel": chosen}

    def scorer_by_output(self) -> Scorer:
        """Return the scorer with the offset and then the calibration applied. Its outputs follow `learned`."""
        offset = self.features.offset
        scorer = self.scorer if offset is None else _ScorerWithOffset(self.scorer, offset)
        return scorer if self.calibration is None else _CalibratedScorer(scorer, self.calibration)

    def scorer_by_class(self) -> Scorer:
        """Return a scorer whose outputs are the columns of `margins`."""
        scorer = self.scorer_by_output()
        if scorer.outputs == 1:
            rearranged = self.layout.flipped
        else:
            rearranged = self.layout.positions != list(range(len(self.classes)))
        return _ScorerByClass(scorer, self.layout) if rearranged else scorer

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
