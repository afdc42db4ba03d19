"""Logistic and linear regression, and their models."""

from dataclasses import replace
from typing import Any, ClassVar

from pyspark.ml import classification, regression
from pyspark.ml.linalg import DenseVector, Matrix, Vector
from pyspark.ml.param import Param
from pyspark.sql import DataFrame

from sparkps.errors import require
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.linear.normal import NormalEquations
from sparkps.learn.linear.objective import Objective
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.trainer import CHOSEN_PENALTY, LinearTrainer
from sparkps.ml.bounds import BoundParams
from sparkps.ml.coefficients import KeyedModel
from sparkps.ml.converters import choice, flag, number
from sparkps.ml.model import ClassifierModel, SupervisedModel
from sparkps.ml.params import ClassifierParams, Option, ignored
from sparkps.ml.signatures import document_params
from sparkps.ml.solvers import STEP_SIZES, SolverEstimator, SolverParams, solver_name
from sparkps.ml.summaries import LinearSummary
from sparkps.report.summary import TrainingSummary
from sparkps.spark_internals import param_name

__all__ = ["LinearRegression", "LinearRegressionModel", "LogisticRegression", "LogisticRegressionModel"]


_MAX_CLASSES = 1000
_THRESHOLD_TOLERANCE = 1e-5  # within which `threshold` and `thresholds` agree


def _standardization(value: Any) -> bool | str:
    return "numbers" if value == "numbers" else flag(value)


class _LinearParams(SolverParams):
    regParam = Option(0.0, number(), "the strength of the penalty; with featuresCols, chosen from the data unless set")
    elasticNetParam = Option(0.0, number(0, 1), "the fraction of L1 in the penalty; the rest is L2")
    standardization: Option[bool | str] = Option(
        True, _standardization, "penalize in units of the features' deviations; 'numbers' spares categories"
    )
    aggregationDepth = ignored(2)
    maxBlockSizeInMB = ignored(0.0)

    def _automatic(self) -> list[str]:
        if self.getOrDefault("featuresCols") is None:
            return super()._automatic()
        return [*super()._automatic(), "regParam"]


class _LinearModel(KeyedModel):
    summary: LinearSummary

    @property
    def intercept(self) -> float:
        """The intercept. A multinomial model has `interceptVector` instead."""
        require(len(self._intercepts) == 1, "a multinomial model has an intercept for each class; use interceptVector")
        return float(self._intercepts[0])

    @property
    def coefficients(self) -> Vector:
        """Each feature's coefficient, in a sparse vector when most are 0."""
        require(self._scorer.outputs == 1, "a multinomial model has coefficients for each class; use coefficientMatrix")
        return self._vector()


class _LinearEstimator(_LinearParams, SolverEstimator):
    def _summarize(self, summary: TrainingSummary, model: SupervisedModel, dataset: DataFrame) -> LinearSummary:
        summary = super()._summarize(summary, model, dataset)
        chosen = summary.history.pop(CHOSEN_PENALTY, None)
        reg_param = chosen[0] if chosen else self.getOrDefault("regParam")
        objective = self._objective(raw_columns=self.getOrDefault("featuresCols") is not None)
        summary.set_penalty(reg_param, objective.standardize, chosen=bool(chosen))
        return summary

    def _objective(self, raw_columns: bool) -> Objective:
        """Return what the fit minimizes. `raw_columns` says that the features come from `featuresCols`."""
        get = self.getOrDefault
        objective = Objective(get("regParam"), get("elasticNetParam"), get("standardization"), get("fitIntercept"))
        objective = replace(objective, as_mllib=not raw_columns and self._initial is None)
        if not raw_columns or self.isSet("regParam"):
            return objective
        # A standardized rare category would hardly be penalized, though it needs that the most.
        return replace(objective, reg_param=None, standardize="numbers" if objective.standardize else False)

    def _require_ridge_by_lbfgs(self, dependent: str) -> None:
        """Refuse an L1 penalty and any solver but L-BFGS, which `dependent` rules out, as it does in MLlib."""
        mix = self.getOrDefault("elasticNetParam")
        require(mix == 0, f"{dependent} takes only an L2 penalty, so elasticNetParam must be 0, not {mix:g}")
        solver = self.getOrDefault("solver")
        is_lbfgs = self._solver_name() == "lbfgs" and solver != "normal"
        require(is_lbfgs, f"{dependent} needs solver='lbfgs', not {solver!r}")

    def _trainer(self, spec: LabelSpec) -> LinearTrainer:
        return self._linear_trainer(spec, self._objective(raw_columns=spec.features.vector is None))


class _LogisticRegressionParams(_LinearParams, ClassifierParams, BoundParams):
    threshold = Option(
        0.5, number(0, 1), "of two classes, predict the positive one where its probability is above this"
    )
    family = Option(
        "auto",
        choice("auto", "binomial", "multinomial"),
        "binomial, multinomial or auto, which is binomial for two classes",
    )

    def getOrDefault(self, param: "str | Param[Any]") -> Any:
        """Return a Param's value, or its default. The default of `threshold` follows from two `thresholds`."""
        if param_name(self, param) == "threshold" and not self.isSet("threshold"):
            first, second, *others = self.getOrDefault("thresholds") or (0.5, 0.5)
            return 0.5 if others else second / (first + second)
        return super().getOrDefault(param)

    def _set(self, **params: Any) -> Any:
        """Set Params. As in MLlib, setting one of `threshold` and `thresholds` clears the other."""
        for name, other in (("threshold", "thresholds"), ("thresholds", "threshold")):
            if name in params and other not in params:
                self.clear(self.getParam(other))
        return super()._set(**params)


@document_params()
class LogisticRegressionModel(_LogisticRegressionParams, _LinearModel, ClassifierModel):
    """A fitted `LogisticRegression`.

    `transform` adds each row's prediction, probabilities and margins. `coefficientTable()` lists the coefficients by
    column and value. A binomial model has `coefficients` and `intercept`, which are the positive class's. A
    multinomial one has `coefficientMatrix` and `interceptVector`.
    """

    @property
    def interceptVector(self) -> Vector:
        """Each class's intercept, or the one intercept of a binomial model."""
        intercepts = self._intercepts.copy()
        return DenseVector(intercepts if len(intercepts) == 1 else self.trained.layout.spread(intercepts))

    @property
    def coefficientMatrix(self) -> Matrix:
        """The coefficients, with a row for each class, or one row for a binomial model."""
        values = self._scorer.coefficients
        if self._scorer.outputs > 1:
            values = self.trained.layout.spread(values, 0.0)
        return self._matrix(values, by_feature=False)

    def _column_titles(self) -> list[str]:
        if self._scorer.outputs == 1:
            return ["coefficient"]
        return [f"coefficient {name}" for name in self.trained.learned]

    def _thresholds(self) -> list[float] | None:
        threshold = self.getOrDefault("threshold")
        thresholds = self.getOrDefault("thresholds")
        is_multinomial = len(self._intercepts) > 1
        if is_multinomial:
            return thresholds
        if thresholds and len(thresholds) == 2 and self.isSet("threshold"):
            agree = abs(thresholds[1] / sum(thresholds) - threshold) < _THRESHOLD_TOLERANCE
            require(agree, f"threshold ({threshold}) and thresholds ({thresholds}) disagree; set only one")
        return thresholds or [1 - threshold, threshold]


@document_params()
class LogisticRegression(_LogisticRegressionParams, _LinearEstimator):
    """Binomial and multinomial logistic regression, with ridge, lasso or elastic-net penalties.

    It takes the place of `pyspark.ml.classification.LogisticRegression`. It also learns from raw columns, and from
    labels of any type. `fit` returns a `LogisticRegressionModel`.

    Examples:
        >>> from sparkps.ml import LogisticRegression
        >>> customers = spark.range(1000).selectExpr("id % 10 as calls", "if(id % 10 > 6, 'churn', 'stay') as outcome")
        >>> model = LogisticRegression(featuresCols=["calls"], labelCol="outcome", regParam=0.01).fit(customers)
        >>> model.predictLabel({"calls": 9})
        'churn'
        >>> model.evaluate(customers).accuracy
        1.0
    """

    model_class = LogisticRegressionModel
    _mllib_class = classification.LogisticRegressionModel

    @property
    def _max_classes(self) -> int:
        return 2 if self.getOrDefault("family") == "binomial" else _MAX_CLASSES

    def _objective(self, raw_columns: bool) -> Objective:
        family = self.getOrDefault("family")
        if self._initial is not None:
            fitted = "multinomial" if self._initial.scorer.outputs > 1 else "binomial"
            require(family in ("auto", fitted), f"the initial model is {fitted}, so family must be too")
            family = fitted
        return replace(super()._objective(raw_columns), multinomial=family == "multinomial")

    def _trainer(self, spec: LabelSpec) -> LinearTrainer:
        bounds = self._given_bounds(spec)
        if bounds is None:
            return super()._trainer(spec)
        name = next(iter(bounds.params))
        self._require_ridge_by_lbfgs(name)
        trainer = super()._trainer(replace(spec, needs_positive=spec.needs_positive or name))
        return replace(trainer, objective=replace(trainer.objective, bounds=bounds))


class _LinearRegressionParams(_LinearParams):
    solver = Option(
        "auto", solver_name, "auto, normal, lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set"
    )
    loss = Option("squaredError", choice("squaredError", "huber"), "squaredError, or huber, which resists wild labels")
    epsilon = Option(1.35, number(1, above=True), "under huber, errors beyond so many times the scale count linearly")


@document_params()
class LinearRegressionModel(_LinearRegressionParams, _LinearModel):
    """A fitted `LinearRegression`.

    `transform` adds each row's prediction. `coefficients` and `intercept` are in the columns' own units, and
    `coefficientTable()` lists the coefficients by column and value.
    """

    @property
    def scale(self) -> float:
        """The size of the usual errors, which the Huber loss fits with the coefficients. Otherwise 1, as in MLlib."""
        return self._learned_scorer.scale


@document_params()
class LinearRegression(_LinearRegressionParams, _LinearEstimator):
    """Least squares with ridge, lasso or elastic-net penalties, or Huber's robust regression.

    It takes the place of `pyspark.ml.regression.LinearRegression`, and also learns from raw columns. `fit` returns a
    `LinearRegressionModel`.

    Examples:
        >>> from sparkps.ml import LinearRegression
        >>> sales = spark.range(1000).selectExpr("id % 100 as visitors", "50 + 12 * (id % 100) as takings")
        >>> model = LinearRegression(featuresCols=["visitors"], labelCol="takings").fit(sales)
        >>> round(model.intercept), round(model.predict({"visitors": 10}))
        (50, 170)
    """

    model_class = LinearRegressionModel
    _mllib_class = regression.LinearRegressionModel
    _step_sizes: ClassVar[dict[str, float]] = {**STEP_SIZES, "sgd": 0.05}

    def _solver(self) -> Solver:
        name = self.getOrDefault("solver")
        if self.getOrDefault("loss") == "huber":
            self._require_ridge_by_lbfgs("loss='huber'")
        elif name in ("auto", "normal"):
            return NormalEquations(self._lbfgs(), required=name == "normal")
        return super()._solver()

    def _objective(self, raw_columns: bool) -> Objective:
        objective = super()._objective(raw_columns)
        if self.getOrDefault("loss") == "huber":
            return replace(objective, epsilon=self.getOrDefault("epsilon"))
        return replace(objective, normal_equations=self.getOrDefault("solver") != "l-bfgs")
