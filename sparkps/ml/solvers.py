"""The Params that linear models and factorization machines share, and the solver that they choose."""

import warnings
from typing import Any, ClassVar

from pyspark.ml.param import Param
from pyspark.sql import DataFrame

from sparkps.errors import require
from sparkps.learn.data.continuing import continued
from sparkps.learn.data.paths import matching
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.linear.box import BOUND_PARAMS
from sparkps.learn.linear.lbfgs import LBFGS
from sparkps.learn.linear.objective import Objective
from sparkps.learn.linear.rekeying import can_reorder, rekeyed
from sparkps.learn.linear.solver import Solver
from sparkps.learn.linear.stochastic import Stochastic
from sparkps.learn.linear.trainer import LinearTrainer
from sparkps.learn.predictor import Predictor
from sparkps.ml import mllib_starts
from sparkps.ml.converters import choice, flag, integer, number
from sparkps.ml.model import SupervisedModel
from sparkps.ml.params import Option, SupervisedParams
from sparkps.ml.stream import StreamEstimator
from sparkps.ml.summaries import LinearSummary
from sparkps.report.summary import TrainingSummary
from sparkps.spark_internals import param_name
from sparkps.store.clock import ASP, BSP, SSP, Consistency

STOCHASTIC = ("adagrad", "ftrl", "adam", "sgd")
BATCH_PARAMS = ("batchSize", "consistency", "staleness", "gradientBits")  # Only the STOCHASTIC solvers use these.
STEP_SIZES = {"adagrad": 0.1, "ftrl": 0.1, "adam": 0.03, "sgd": 0.5}  # the defaults, unless an estimator has others
_STEP_PARAMS = ("stepSize", *BATCH_PARAMS)
_MLLIB_SOLVERS = {"auto": "lbfgs", "normal": "lbfgs", "l-bfgs": "lbfgs", "adamW": "adam", "gd": "sgd"}
_DEFAULT_EPOCHS = 10
solver_name = choice("lbfgs", *STOCHASTIC, *_MLLIB_SOLVERS)


class SolverParams(SupervisedParams):
    """The Params that choose and configure a solver."""

    solver = Option("lbfgs", solver_name, "lbfgs, adagrad, ftrl, adam or sgd; adagrad if only a step's Params are set")
    maxIter = Option(100, integer(0), "iterations of lbfgs, or epochs of another solver, which has 10 by default")
    tol = Option(1e-6, number(), "stop when the objective's gradient, or its progress, is below this fraction of it")
    regParam = Option(0.0, number(), "the strength of the penalty")
    fitIntercept = Option(True, flag, "whether to fit an intercept")
    stepSize = Option(None, number(above=True), "a stochastic solver's learning rate; by default each has its own")
    batchSize = Option(None, integer(1), "rows in a step, over all workers; by default 1/128 of the rows, capped")
    consistency = Option("bsp", choice("bsp", "ssp", "asp"), "bsp, ssp or asp; only bsp repeats bit for bit")
    staleness = Option(2, integer(0), "under ssp, how many steps a worker may run ahead of the slowest")
    gradientBits = Option(None, choice(2, 4, 8, 16, 24, 32), "quantize pushed gradients to this many bits")

    def getOrDefault(self, param: "str | Param[Any]") -> Any:
        """Return a Param's value, or its default. The defaults of `solver` and `maxIter` depend on other Params."""
        name = param_name(self, param)
        if not self.isSet(name):
            if name == "solver" and any(map(self.isSet, _STEP_PARAMS)):
                return self._default_stochastic_solver()
            if name == "maxIter" and self._solver_name() in STOCHASTIC:
                return _DEFAULT_EPOCHS
        return super().getOrDefault(param)

    def _automatic(self) -> list[str]:
        return ["maxIter"] if self._solver_name() in STOCHASTIC else []

    def _default_stochastic_solver(self) -> str:
        """Return the default solver when a Param is set that only a stochastic one uses."""
        return "adagrad"

    def _solver_name(self) -> str:
        """Return the solver in force, with MLlib's names translated."""
        solver = self.getOrDefault("solver")
        return _MLLIB_SOLVERS.get(solver, solver)


class SolverEstimator(SolverParams, StreamEstimator):
    """An estimator whose trainer takes a solver."""

    _step_sizes: ClassVar[dict[str, float]] = STEP_SIZES
    _mllib_class: ClassVar[type]  # of MLlib's models that can be a start

    def _summarize(self, summary: TrainingSummary, model: SupervisedModel, dataset: DataFrame) -> LinearSummary:
        has_old_rows = self.getOrDefault("initialModel") is not None and self.getOrDefault("decay") > 0
        return LinearSummary(summary, model, dataset, has_old_rows)

    def _fit(self, dataset: DataFrame) -> Any:
        if isinstance(self.getOrDefault("initialModel"), str) or (columns := self._columns_in_place()) is None:
            return super()._fit(dataset)
        return self.copy().setParams(featuresCols=columns).fit(dataset)

    def _columns_in_place(self) -> list[str] | None:
        """Return `featuresCols` with the initial model's first, if they aren't so and its keys can't follow them."""
        given = self.getOrDefault("featuresCols")
        initial = self._initial
        if given is None or initial is None or initial.features.vector:
            return None
        first = [name for old in initial.features.column_names for name in matching(old, given)]
        columns = list(dict.fromkeys(first + given))
        has_bounds = any(self.hasParam(name) and self.isSet(name) for name in BOUND_PARAMS)  # Those go by position.
        if columns == given or has_bounds or can_reorder(initial.scorer, initial.features):
            return None
        return columns

    def _converted(self, model: Any) -> Predictor | None:
        return mllib_starts.as_predictor(model) if isinstance(model, self._mllib_class) else None

    def _consistency(self) -> Consistency:
        name = self.getOrDefault("consistency")
        if name == "bsp" or self._solver_name() not in STOCHASTIC:
            return BSP()
        return SSP(self.getOrDefault("staleness")) if name == "ssp" else ASP()

    def _linear_trainer(self, spec: LabelSpec, objective: Objective) -> LinearTrainer:
        """Return the trainer, which reads the rows as any initial model does."""
        get = self.getOrDefault
        initial = self._initial
        scorer = None
        if initial is not None:
            spec, positions = continued(initial.features, initial.learned, spec)
            scorer = initial.scorer
            if positions is not None:
                scorer = rekeyed(scorer, initial.features, spec.features, positions)
        stopping = self._early_stopping()
        return LinearTrainer(
            spec, self._solver(), objective, get("seed"), scorer, stopping=stopping, decay=get("decay")
        )

    def _solver(self) -> Solver:
        if self._solver_name() in STOCHASTIC:
            return self._stochastic_solver()
        require(self.getOrDefault("solver") != "normal", "only LinearRegression has solver='normal'; use 'lbfgs'")
        return self._lbfgs()

    def _lbfgs(self) -> LBFGS:
        self._warn_of_unused(_STEP_PARAMS)
        return LBFGS(self.getOrDefault("maxIter"), self.getOrDefault("tol"))

    def _stochastic_solver(self) -> Stochastic:
        get = self.getOrDefault
        name = self._solver_name()
        synchronous = get("consistency") == "bsp"
        require(
            synchronous or not get("validationIndicatorCol"),
            f"validationIndicatorCol needs consistency='bsp', since under {get('consistency')!r} the workers share "
            "no model of an epoch",
        )
        return Stochastic(
            name,
            epochs=get("maxIter"),
            step_size=get("stepSize") or self._step_sizes[name],
            batch_size=get("batchSize"),
            batch_fraction=1.0,
            tolerance=get("tol") if synchronous else 0.0,
            gradient_bits=get("gradientBits"),
            seed=get("seed"),
            synchronous=synchronous,
            repeats_few_rows=not (self.isSet("maxIter") or self.isSet("batchSize")),
        )

    def _warn_of_unused(self, names: tuple[str, ...]) -> None:
        """Warn of those among these Params that aren't at their defaults, since the solver ignores them."""
        unused = [name for name in names if self.getOrDefault(name) != getattr(self, name).default]
        if unused:
            warnings.warn(f"solver={self.getOrDefault('solver')!r} doesn't use {', '.join(unused)}", stacklevel=2)
