"""Generalized linear regression, and its model."""

import warnings
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml import regression
from pyspark.ml.linalg import Vector
from pyspark.sql import Column, DataFrame

from sparkps.errors import require
from sparkps.learn.data.features import Features
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.glm.families import LINKS, Family
from sparkps.learn.glm.scorer import GLMScorer
from sparkps.learn.glm.trainer import FINDINGS, GLMTrainer
from sparkps.learn.predictor import Predictor
from sparkps.ml.calibration import features_for_tasks
from sparkps.ml.class_columns import Outputs
from sparkps.ml.coefficients import KeyedModel
from sparkps.ml.converters import choice, flag, integer, number, text
from sparkps.ml.estimator import SupervisedEstimator
from sparkps.ml.glm_summary import GeneralizedLinearRegressionSummary, GeneralizedLinearRegressionTrainingSummary
from sparkps.ml.inputs import check_frame
from sparkps.ml.params import Option, SupervisedParams, ignored
from sparkps.ml.signatures import document_params
from sparkps.ml.warm_start import WarmStart
from sparkps.report.summary import TrainingSummary
from sparkps.spark.data.udfs import batch_column
from sparkps.spark.fit import Fit

__all__ = ["GeneralizedLinearRegression", "GeneralizedLinearRegressionModel"]

_LINK_NAMES = dict.fromkeys(link for links in LINKS.values() for link in links)


def _variance_power(value: float) -> float:
    power = number()(value)
    require(power == 0 or power >= 1, "it must be 0, or at least 1")
    return power


class _GeneralizedLinearRegressionParams(SupervisedParams):
    family = Option("gaussian", choice(*LINKS, "tweedie"), "gaussian, binomial, poisson, gamma or tweedie")
    link = Option(
        None, choice(*_LINK_NAMES), "identity, log, inverse, logit, probit, cloglog or sqrt; by default the family's"
    )
    variancePower = Option(0.0, _variance_power, "for tweedie, the power of the mean in the variance: 0, or from 1 on")
    linkPower = Option(
        None,
        number(-float("inf")),
        "for tweedie, the power in the link, where 0 is the log; 1 - variancePower if unset",
    )
    linkPredictionCol = Option(None, text, "an output column of the margins, before the link is inverted")
    fitIntercept = Option(True, flag, "whether to fit an intercept")
    regParam = Option(0.0, number(), "the strength of an L2 penalty; with featuresCols, rare values shrink unless set")
    maxIter = Option(25, integer(0), "the most iterations")
    tol = Option(1e-6, number(), "stop when no margin moves by more than this fraction of the labels' spread")
    solver = Option("irls", choice("irls"), "irls, which is iteratively reweighted least squares")
    aggregationDepth = ignored(2)

    def _automatic(self) -> list[str]:
        return [] if self.getOrDefault("featuresCols") is None else ["regParam"]


@document_params()
class GeneralizedLinearRegressionModel(_GeneralizedLinearRegressionParams, KeyedModel):
    """A fitted `GeneralizedLinearRegression`.

    `transform` adds each row's predicted mean, with its offset included. `coefficients` and `intercept` are in the
    columns' own units, and `coefficientTable()` lists the coefficients by column and value.
    """

    summary: GeneralizedLinearRegressionTrainingSummary

    @property
    def intercept(self) -> float:
        """The intercept, on the scale of the link."""
        return float(self._intercepts[0])

    @property
    def coefficients(self) -> Vector:
        """Each feature's coefficient, in a sparse vector when most are 0."""
        return self._vector()

    def evaluate(self, dataset: DataFrame) -> GeneralizedLinearRegressionSummary:
        """Return the model's deviance and its other figures on some rows. Each runs a Spark job when it is first read.

        Args:
            dataset: Rows with the features and the label. They are weighted if they have the model's weight
                column.
        """
        check_frame(dataset)
        return GeneralizedLinearRegressionSummary(self, dataset)

    def _explanations(self, predictor: Predictor, scorer: Any, inputs: dict[str, Column]) -> Outputs:
        features = features_for_tasks(predictor.features)

        def margins(batch: pa.RecordBatch) -> pa.Array:
            return pa.array(scorer.value.margins(batch, features)[:, 0])

        outputs = super()._explanations(predictor, scorer, inputs)
        if not self.getOrDefault("linkPredictionCol"):
            return outputs
        return {"linkPredictionCol": (batch_column(margins, inputs, "double"), {}), **outputs}


@document_params()
class GeneralizedLinearRegression(_GeneralizedLinearRegressionParams, WarmStart, SupervisedEstimator):
    """A linear model of a label's mean, through a link, for counts, amounts and proportions.

    It takes the place of `pyspark.ml.regression.GeneralizedLinearRegression`. It also learns from raw columns, and from
    more than 4,096 features. `fit` returns a `GeneralizedLinearRegressionModel`.

    Examples:
        >>> from sparkps.ml import GeneralizedLinearRegression
        >>> policies = spark.range(1000).selectExpr("if(id % 2 = 0, 'town', 'country') as area", "id % 2 as rural")
        >>> policies = policies.selectExpr("area", "6 - 4 * rural as claims", "log(2) as log_years")
        >>> estimator = GeneralizedLinearRegression(family="poisson", featuresCols=["area"], labelCol="claims")
        >>> model = estimator.setOffsetCol("log_years").fit(policies)
        >>> round(model.predict({"area": "town", "log_years": 0.0}), 3)
        3.0
        >>> model.summary.rank
        2
    """

    model_class = GeneralizedLinearRegressionModel

    def _trainer(self, label_spec: LabelSpec) -> GLMTrainer:
        get = self.getOrDefault
        shrinks = label_spec.features.vector is None and not self.isSet("regParam")
        trainer = GLMTrainer(
            label_spec,
            self._family(),
            fit_intercept=get("fitIntercept"),
            reg_param=None if shrinks else get("regParam"),
            iterations=get("maxIter"),
            tolerance=get("tol"),
            stopping=self._early_stopping(),
            seed=get("seed"),
        )
        return trainer.continuing(self._initial, get("decay"))

    def _converted(self, model: Any) -> Predictor | None:
        """Return MLlib's model of this kind as one of ours."""
        if not isinstance(model, regression.GeneralizedLinearRegressionModel):
            return None

        def given(name: str) -> Any:
            return model.getOrDefault(name) if model.isDefined(name) else None

        coefficients = model.coefficients.toArray()
        (keys,) = np.nonzero(coefficients)
        scorer = GLMScorer.from_arrays(keys, coefficients[keys, None], np.array([model.intercept]))
        assert isinstance(scorer, GLMScorer)
        link = given("link")
        scorer.family = Family.of(
            given("family").lower(), link and link.lower(), given("variancePower"), given("linkPower")
        )
        scorer.rank = len(coefficients) + given("fitIntercept")
        return Predictor(
            Features(given("featuresCol"), len(coefficients), offset=given("offsetCol") or None), [], scorer
        )

    def _scheme(self, fit: Fit) -> str:
        """Spare the shuffle where that keeps fits repeatable. The partitioning changes only the model's last bits."""
        scheme = super()._scheme(fit)
        return "coalesce" if scheme == "keep" and fit.coalesces_repeatably() and fit.may_coalesce() else scheme

    def _family(self) -> Family:
        """Return the family with its link. As MLlib does, warn of a Param that it doesn't read."""
        get = self.getOrDefault
        name = get("family")
        others = ["link"] if name == "tweedie" else ["variancePower", "linkPower"]
        if unused := [param for param in others if get(param) != getattr(self, param).default]:
            advice = "; its link is set by linkPower, where 0 is the log" if name == "tweedie" else ""
            warnings.warn(f"family={name!r} doesn't use {', '.join(unused)}{advice}", stacklevel=2)
        return Family.of(name, get("link"), get("variancePower"), get("linkPower"))

    def _summarize(
        self, summary: TrainingSummary, model: Any, dataset: DataFrame
    ) -> GeneralizedLinearRegressionTrainingSummary:
        findings: Any = summary.history.pop(FINDINGS)
        summary = GeneralizedLinearRegressionTrainingSummary(summary, model, dataset, findings)
        if summary.problem:
            warnings.warn(summary.problem, stacklevel=2)
        return summary
