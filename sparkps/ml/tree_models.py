"""What fitted trees offer beside predictions: importances, leaves, the single trees, and the loss of each round."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseVector, SparseVector, Vector
from pyspark.sql import Column, DataFrame

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data import classes, offsets
from sparkps.learn.data.local_frames import batches_of
from sparkps.learn.predictor import Predictor
from sparkps.learn.trees import inspection, single_trees
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.losses import RowLoss
from sparkps.ml.converters import text
from sparkps.ml.inputs import check_frame
from sparkps.ml.model import Outputs, SupervisedModel
from sparkps.ml.params import Option, SupervisedParams
from sparkps.ml.row_passes import LabelColumns, each_partition
from sparkps.ml.signatures import document_params
from sparkps.ml.summaries import RankingEvaluation, RankingSummary
from sparkps.spark.cluster.sessions import broadcast
from sparkps.spark.data.selection import feature_columns
from sparkps.spark.data.udfs import as_lists, batch_column


class LeafParams(SupervisedParams):
    """The output column that trees add."""

    leafCol = Option("", text, "an output column with the row's leaf in each tree, numbered from left to right")


class ForestModel(LeafParams, SupervisedModel):
    """A fitted model of one or more trees."""

    @property
    def featureImportances(self) -> SparseVector:
        """Each raw column's or slot's fraction of the gain of all splits."""
        return SparseVector(self.numFeatures, *inspection.importances(self._forest, self.trained.features))

    @property
    def importances(self) -> dict[str, float]:
        """`featureImportances` by column name, greatest first. A vector's slots are listed only if they are used."""
        features = self.predictor().features
        positions, gains = inspection.importances(self._forest, features)
        fractions = dict.fromkeys(range(self.numFeatures) if features.vector is None else (), 0.0)
        fractions |= zip(positions.tolist(), gains.tolist(), strict=True)
        greatest_first = sorted(fractions, key=lambda feature: -fractions[feature])
        return {features.name(feature): fractions[feature] for feature in greatest_first}

    @property
    def toDebugString(self) -> str:
        """All trees as text, with thresholds and categories in the columns' own values."""
        predictor = self.predictor()
        lines = inspection.debug_lines(self._forest, predictor.features, list(predictor.learned))
        return "\n".join([repr(self), *lines, ""])

    def predictLeaf(self, value: Any) -> Vector:
        """Return one row's leaf in each tree, as `leafCol` has them.

        Args:
            value: A Row or a dict of scalars, or the features as a vector or a list.
        """
        features = replace(self.predictor().features, offset=None)
        (batch,) = batches_of(self._one_row(value, features), features)
        return DenseVector(single_trees.leaves_of(single_trees.leaf_finder(self._forest), batch, features)[0])

    @property
    def _forest(self) -> Forest:
        assert isinstance(self.trained.scorer, Forest)
        return self.trained.scorer

    def _explanations(self, predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Outputs:
        outputs = super()._explanations(predictor, scorer, inputs)
        if not self.getOrDefault("leafCol"):
            return outputs
        features = replace(predictor.features, nominal={})
        finder = single_trees.leaf_finder(self._forest)

        def leaves(batch: pa.RecordBatch) -> pa.Array:
            return as_lists(single_trees.leaves_of(finder, batch, features))

        return outputs | {"leafCol": (array_to_vector(batch_column(leaves, inputs, "array<double>")), {})}


@document_params()
class DecisionTreeRegressionModel(ForestModel):
    """One of a boosted model's `trees`. It scores and explains rows as the whole model does."""

    def __repr__(self) -> str:
        shape = f"depth={self.depth}, numNodes={self.numNodes}, numFeatures={self.numFeatures}"
        return f"{type(self).__name__}: uid={self.uid}, {shape}"

    @property
    def depth(self) -> int:
        """The most splits from the root to a leaf."""
        return single_trees.depth_of(self._forest)

    @property
    def numNodes(self) -> int:
        """The number of splits and leaves."""
        return len(self._forest.nodes)


class BoostedModel(ForestModel):
    """A fitted model of boosted trees."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numTrees={self.getNumTrees}, numFeatures={self.numFeatures}"

    @property
    def getNumTrees(self) -> int:
        """The number of trees. It is a property, as in pyspark.ml."""
        return len(self._forest.roots)

    @property
    def totalNumNodes(self) -> int:
        """The number of splits and leaves in all trees."""
        return len(self._forest.nodes)

    @property
    def treeWeights(self) -> list[float]:
        """What each of `trees` counts for in the margin: as in MLlib, 1 in the first round, and then `stepSize`."""
        return single_trees.tree_weights(self._forest, self._step_size).tolist()

    @property
    def trees(self) -> list[DecisionTreeRegressionModel]:
        """The trees, round by round. Their predictions times `treeWeights` add up to the margin, less any offset."""
        predictor = self.predictor()
        features = replace(predictor.features, offset=None)
        sign = -1 if self._forest.outputs == 1 and predictor.layout.flipped else 1
        columns = {"featuresCol": features.vector} if features.vector else {"featuresCols": features.column_names}
        trees = single_trees.weighted_trees(self._forest, sign * np.array(self.treeWeights))
        make = DecisionTreeRegressionModel.from_predictor
        return [
            make(Predictor(features, [], tree), f"{self.uid}_{i}").setParams(**columns) for i, tree in enumerate(trees)
        ]

    @property
    def _step_size(self) -> float:
        return self.getOrDefault("stepSize")

    def _losses_by_round(self, dataset: DataFrame, loss: RowLoss) -> list[float]:
        """Return the weighted mean of a loss over some rows, after each round."""
        check_frame(dataset)
        if not self.getNumTrees:
            return []
        predictor = self.predictor()
        names = LabelColumns.of(self, dataset)
        columns = feature_columns(dataset, predictor.features) | names.select(dataset, bool(predictor.learned))
        shared = broadcast(dataset.sparkSession, predictor)

        def sums(batches: Iterable[pa.RecordBatch]) -> Any:
            return sum(_loss_sums(shared.value, loss, batch, names) for batch in batches)

        totals = np.atleast_1d(sum(each_partition(dataset, columns, sums)))
        if not totals[-1]:
            raise DataError(f"there are no rows of {names.label!r} to measure")
        return (totals[:-1] / totals[-1]).tolist()


class RankingModel(BoostedModel):
    """A fitted model of boosted trees that order the rows of a group."""

    summary: RankingSummary  # type: ignore[assignment]

    def evaluate(self, dataset: DataFrame) -> RankingEvaluation:  # type: ignore[override]
        """Return the model's quality on some rows, as in `evaluate(rows).ndcgAt(10)`.

        Args:
            dataset: Rows with the features, the label and the group.
        """
        check_frame(dataset)
        return RankingEvaluation(self, dataset)


def _loss_sums(predictor: Predictor, loss: RowLoss, batch: pa.RecordBatch, names: LabelColumns) -> Array:
    """Return the weighted sum of a batch's losses after each round, and then the sum of its weights."""
    features = predictor.features
    forest = predictor.scorer
    assert isinstance(forest, Forest)
    if predictor.learned:
        batch, weights = names.read_weights(batch)
        labels = _positions(predictor.learned, batch["label"], names.label)
    else:
        batch, labels, weights = names.read(batch)
        loss.check_labels(labels, names.label)
    added = np.zeros(len(labels)) if features.offset is None else offsets.read_offsets(batch, features.offset)
    totals = np.zeros(len(forest.roots) // forest.outputs)
    for rows, by_round in single_trees.margins_by_round(forest, batch, features):
        for number, margins in enumerate(by_round + added[rows]):
            scores = margins if loss.link == forest.link else forest.link.inverse(margins)
            totals[number] += (weights[rows] * loss.metric(scores, labels[rows])).sum()
    return np.append(totals, weights.sum())


def _positions(learned: classes.Classes, labels: pa.Array, name: str) -> Array:
    """Return each label's position among the classes that a model has learned."""
    encoded = labels.dictionary_encode("encode")
    found = encoded.dictionary.to_pylist()
    positions = [None if value is None else classes.position_of(learned, value) for value in found]
    if None in positions:
        raise DataError(f"column {name!r} has the label {found[positions.index(None)]!r}, which the model never saw")
    return np.array(positions, np.int64)[encoded.indices.to_numpy()]
