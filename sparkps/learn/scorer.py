"""The base class of what turns features into margins, and the scorers that adjust those of another."""

from collections.abc import Collection
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from sparkps.jit import Array
from sparkps.learn.calibration.maps import Calibration
from sparkps.learn.data import offsets
from sparkps.learn.data.classes import ABSENT_MARGIN, ClassLayout
from sparkps.learn.data.features import Features
from sparkps.learn.model import ModelData
from sparkps.learn.part_files import PartFiles
from sparkps.learn.row_predictions import RowMargins

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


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

    def row_scorer(self, features: Features) -> RowMargins | None:
        """Return what gives one row's `margins` from its features, in any thread. With None, a row goes as a batch."""
        return None

    def inverse_link(self, margins: Array) -> Array:
        """Return a regression's predictions, given one margin for each row. By default they are the margins."""
        return margins

    def contributions(self, batch: pa.RecordBatch, features: Features) -> "csr_matrix":
        """Return SHAP values of shape (rows, outputs · (reported + 1)). Each output's last column is its bias."""
        raise NotImplementedError

    def lean(self) -> "Scorer":
        """Return just what scoring needs, to send to executors."""
        return self

    def for_serving(self) -> "Scorer":
        """Return the scorer without what only further learning needs. Unlike `lean`, it keeps all that users see."""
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
    def from_data(cls, data: ModelData) -> "Scorer":
        """Return the saved scorer. Whoever loads it puts the `Predictor` around it."""
        if data.parts:
            raise ValueError(f"a model of the kind {cls.kind!r} has no part files")
        return cls.from_tables(data.fields, data.tables)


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


def adjusted(scorer: Scorer, offset: str | None, calibration: Calibration | None) -> Scorer:
    """Return the scorer with any offset and then any calibration applied."""
    if offset is not None:
        scorer = _ScorerWithOffset(scorer, offset)
    return scorer if calibration is None else _CalibratedScorer(scorer, calibration)


def by_class(scorer: Scorer, layout: ClassLayout) -> Scorer:
    """Return a scorer whose outputs follow a layout: the positive class's margin, or one for each position."""
    rearranged = layout.flipped if scorer.outputs == 1 else not layout.is_in_order
    return _ScorerByClass(scorer, layout) if rearranged else scorer
