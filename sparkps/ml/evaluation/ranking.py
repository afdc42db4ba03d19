"""The evaluator of rankers."""

import math

from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F

from sparkps.errors import DataError
from sparkps.ml.converters import choice, integer, text
from sparkps.ml.evaluation.base import RowEvaluator
from sparkps.ml.params import Option
from sparkps.ml.signatures import document_params
from sparkps.spark.data import frame_columns

__all__ = ["NDCGEvaluator"]


@document_params()
class NDCGEvaluator(RowEvaluator):
    """The mean NDCG of groups of scored rows, as `GBTRanker` gives them.

    Rows with equal scores share their ranks' discounts. A group without a relevant row counts as 1, as in LightGBM and
    XGBoost. A group's weight is the mean of its rows' weights.

    Examples:
        >>> from sparkps.ml.evaluation import NDCGEvaluator
        >>> scored = spark.createDataFrame([("a", 1, 0.2), ("a", 0, 0.9)], ["group", "label", "prediction"])
        >>> round(NDCGEvaluator().evaluate(scored), 2)
        0.63
    """

    groupCol = Option("group", text, "a column of any type; rows with the same value are ranked against each other")
    predictionCol = Option("prediction", text, "the column of scores")
    k = Option(10, integer(1), "the number of ranks that count")
    gainType = Option("exponential", choice("exponential", "linear"), "exponential, for 2^label - 1, or linear")

    def isLargerBetter(self) -> bool:
        """Return True: tuning should maximize the NDCG."""
        return True

    def _evaluate(self, dataset: DataFrame) -> float:
        label, group, score = (self._field(dataset, param) for param in ("labelCol", "groupCol", "predictionCol"))
        labels = frame_columns.number(label, "labelCol")
        rows = self._counted_rows(dataset).select(
            frame_columns.group_key(group).alias("group"),
            (F.pow(2.0, labels) - 1 if self.getOrDefault("gainType") == "exponential" else labels).alias("gain"),
            frame_columns.number(score, "predictionCol").alias("score"),
            self._weight(dataset).alias("weight"),
        )
        within = Window.partitionBy("group")

        def discount(order: str) -> F.Column:
            rank = F.row_number().over(within.orderBy(F.desc(order)))
            return F.when(rank <= self.getOrDefault("k"), 1 / F.log2(rank + 1)).otherwise(0.0)

        ranked = rows.select("*", discount("score").alias("reached"), discount("gain").alias("ideal"))
        is_valid = F.col("group").isNotNull() & ~F.isnan("score") & F.col("score").isNotNull()
        is_valid &= F.col("gain").between(0, 1e300) & F.col("weight").between(0, 1e300)
        ties = ranked.groupBy("group", "score").agg(
            (F.avg("gain") * F.sum("reached")).alias("reached"),
            F.sum(F.col("gain") * F.col("ideal")).alias("ideal"),
            F.sum("weight").alias("weight"),
            F.count("*").alias("rows"),
            F.count(F.when(is_valid, 1)).alias("valid"),
        )
        groups = ties.groupBy("group").agg(*(F.sum(name).alias(name) for name in ties.columns[2:]))
        ndcg = F.when(F.col("ideal") > 0, F.col("reached") / F.col("ideal")).otherwise(1.0)
        weight = F.col("weight") / F.col("rows")
        ((total, weights, bad),) = groups.agg(
            F.sum(weight * ndcg), F.sum(weight), F.sum("rows") - F.sum("valid")
        ).collect()
        if bad or not weights or not math.isfinite(total):
            raise DataError(
                f"the NDCG needs rows, each with a group in {group.name!r}, a score in {score.name!r}, and a label "
                f"of at least 0 in {label.name!r}; {bad or 'no'} rows have a null or a bad value there, or a bad weight"
            )
        return float(total / weights)
