"""Factorization machines: a linear model, plus a low-rank weight for every pair of features."""

from dataclasses import replace
from typing import ClassVar

from pyspark.ml import classification, regression
from pyspark.ml.linalg import Matrix, Vector

from sparkps.errors import require
from sparkps.kernels.keys import seed_of
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.linear.descent import Descent
from sparkps.learn.linear.objective import Factors, Objective
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.stochastic import Stochastic
from sparkps.learn.linear.trainer import LinearTrainer
from sparkps.ml.coefficients import KeyedModel
from sparkps.ml.converters import flag, integer, number
from sparkps.ml.model import ClassifierModel
from sparkps.ml.params import ClassifierParams, Option
from sparkps.ml.signatures import document_params
from sparkps.ml.solvers import BATCH_PARAMS, SolverEstimator, SolverParams, solver_name
from sparkps.ml.summaries import LinearSummary

__all__ = ["FMClassificationModel", "FMClassifier", "FMRegressionModel", "FMRegressor"]

_DESCENTS = ("adamW", "gd")  # MLlib's solvers
_STEP_SIZES = {"adagrad": 0.05, "ftrl": 0.05, "adam": 0.02, "sgd": 0.5}  # the defaults
_NOT_IN_MLLIB = (*BATCH_PARAMS, "factorPrior")


class _FMParams(SolverParams):
    solver = Option(
        "adagrad",
        solver_name,
        "adagrad, ftrl, adam, sgd, lbfgs, or MLlib's adamW or gd; adamW if stepSize alone is set",
    )
    maxIter = Option(100, integer(0), "passes over the rows; adagrad, ftrl, adam and sgd take 10 by default")
    regParam = Option(
        0.0, number(), "a weight decay for each pass of adagrad or adamW, else an L2 penalty, as in MLlib"
    )
    factorSize = Option(8, integer(1, 1024), "the factors of each feature")
    fitLinear = Option(True, flag, "whether to fit the linear term")
    initStd = Option(0.01, number(above=True), "the standard deviation of the initial factors")
    factorPrior = Option(0.1, number(), "the strength of an L2 penalty that fades as rows are added; 0 turns it off")
    miniBatchFraction = Option(
        1.0, number(0, 1, above=True), "the fraction of the rows in a step of adamW or gd; for others, the most"
    )

    def _default_stochastic_solver(self) -> str:
        """Return MLlib's solver, unless a Param that MLlib lacks shows that the program was written for sparkps."""
        return "adagrad" if any(map(self.isSet, _NOT_IN_MLLIB)) else "adamW"

    def _solver_name(self) -> str:
        solver = self.getOrDefault("solver")
        return solver if solver in _DESCENTS else super()._solver_name()


class _FMModel(KeyedModel):
    summary: LinearSummary

    @property
    def intercept(self) -> float:
        """The intercept."""
        return float(self._intercepts[0])

    @property
    def linear(self) -> Vector:
        """Each feature's linear coefficient, in a sparse vector when most are 0."""
        return self._vector()

    @property
    def factors(self) -> Matrix:
        """The factors, with a row for each feature. The matrix is sparse when most features never occurred."""
        return self._matrix(self._scorer.coefficients[:, 1:], by_feature=True)

    def _column_titles(self) -> list[str]:
        factor_count = self._scorer.coefficients.shape[1] - 1
        return ["linear", *(f"factor {index}" for index in range(factor_count))]


class _FMEstimator(_FMParams, SolverEstimator):
    _step_sizes: ClassVar[dict[str, float]] = _STEP_SIZES

    def _solver(self) -> Solver:
        get = self.getOrDefault
        name = self._solver_name()
        if name not in _DESCENTS:
            return super()._solver()
        self._warn_of_unused(_NOT_IN_MLLIB)
        step_size = get("stepSize") or 1.0  # MLlib's default
        return Descent(name, get("maxIter"), step_size, get("regParam"), get("miniBatchFraction"), get("tol"))

    def _stochastic_solver(self) -> Stochastic:
        name = self._solver_name()
        return replace(
            super()._stochastic_solver(),
            batch_fraction=self.getOrDefault("miniBatchFraction"),
            decay=self.getOrDefault("regParam") if name == "adagrad" else 0.0,
            for_long_rows=name in ("adagrad", "ftrl") and not self.isSet("stepSize"),
        )

    def _trainer(self, spec: LabelSpec) -> LinearTrainer:
        get = self.getOrDefault
        name = self._solver_name()
        prior = 0.0 if name in _DESCENTS else get("factorPrior")
        penalizes_in_steps = name in ("adagrad", *_DESCENTS)
        l2 = 0.0 if penalizes_in_steps else get("regParam")
        factors = Factors(get("factorSize"), get("initStd"), prior, get("fitLinear"), seed_of(get("seed")))
        objective = Objective(
            l2, l1_fraction=0.0, standardize=False, fit_intercept=get("fitIntercept"), factors=factors
        )
        if self._initial is not None:
            size = self._initial.scorer.rows.width - 1
            require(size == factors.size, f"the initial model has factorSize={size}, and so must this fit")
        return self._linear_trainer(spec, objective)


@document_params()
class FMClassificationModel(_FMParams, _FMModel, ClassifierModel):
    """A fitted `FMClassifier`.

    `transform` adds each row's prediction, probabilities and margins. The model consists of `intercept`, `linear` and
    `factors`, and `coefficientTable()` lists the last two by column and value.
    """


@document_params()
class FMClassifier(ClassifierParams, _FMEstimator):
    """A factorization machine for two classes: a linear model, plus a low-rank weight for each pair of features.

    It takes the place of `pyspark.ml.classification.FMClassifier`. It also learns from raw columns, and from labels of
    any type. `fit` returns an `FMClassificationModel`.

    Examples:
        Here neither column alone says anything about the label.

        >>> from sparkps.ml import FMClassifier
        >>> views = spark.range(2000).selectExpr(
        ...     "concat('user ', id % 4) as user", "concat('ad ', id % 5) as ad", "(id % 4 < 2) = (id % 5 < 2) as click"
        ... )
        >>> model = FMClassifier(featuresCols=["user", "ad"], labelCol="click").fit(views)
        >>> model.predict({"user": "user 0", "ad": "ad 0"}), model.predict({"user": "user 3", "ad": "ad 0"})
        (1.0, 0.0)
    """

    model_class = FMClassificationModel
    _mllib_class = classification.FMClassificationModel
    _max_classes = 2


@document_params()
class FMRegressionModel(_FMParams, _FMModel):
    """A fitted `FMRegressor`.

    `transform` adds each row's prediction. The model consists of `intercept`, `linear` and `factors`, and
    `coefficientTable()` lists the last two by column and value.
    """


@document_params()
class FMRegressor(_FMEstimator):
    """A factorization machine for the squared error: a linear model, plus a low-rank weight for each pair of features.

    It takes the place of `pyspark.ml.regression.FMRegressor`, and also learns from raw columns. `fit` returns an
    `FMRegressionModel`.

    Examples:
        >>> from sparkps.ml import FMRegressor
        >>> ratings = spark.range(2000).selectExpr(
        ...     "concat('user ', id % 4) as user",
        ...     "concat('film ', id % 5) as film",
        ...     "if((id % 4 < 2) = (id % 5 < 2), 5, 1) as stars",
        ... )
        >>> model = FMRegressor(featuresCols=["user", "film"], labelCol="stars", factorSize=4).fit(ratings)
        >>> round(model.predict({"user": "user 0", "film": "film 1"}))
        5
    """

    model_class = FMRegressionModel
    _mllib_class = regression.FMRegressionModel
    _step_sizes: ClassVar[dict[str, float]] = {**_STEP_SIZES, "sgd": 0.1}
