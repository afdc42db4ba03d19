"""One call of `ps.train` or its PyTorch front: check the options, run the loop as a fit, and wrap the result."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import numpy as np

from sparkps.errors import LimitError, UnreachableError, require, require_count
from sparkps.learn.loop import resuming
from sparkps.learn.loop.collecting import Trained
from sparkps.learn.loop.columns import POSITION
from sparkps.learn.loop.examples import split_among_workers
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.trainable import Trainable
from sparkps.learn.loop.trainer import PREFIX, Inputs, LoopTrainer
from sparkps.learn.trainer import Trainer
from sparkps.report.metrics import Metrics
from sparkps.report.run_record import RunRecord
from sparkps.report.summary import TrainingSummary, summarize
from sparkps.spark.cluster.sessions import is_frame, require_context
from sparkps.spark.data.partitioning import for_workers
from sparkps.spark.fit import Fit, Partitioner, ResumeMatch, settings_for
from sparkps.spark.parameter_store import ParameterStore
from sparkps.spark.run.result_limits import check_returnable, returnable_bytes
from sparkps.spark.run.sizing import PlacementOptions
from sparkps.store.clock import BSP
from sparkps.training.callbacks import Callbacks, checked_callbacks
from sparkps.training.preparing import TrainingData, marked, prepared


@dataclass(frozen=True)
class TrainResult:
    """What `ps.train` and `sparkps.torch.train` return.

    Attributes:
        model: The trained model: a dict of arrays, or a module.
        history: A list with a number for each epoch, under "loss" and under "validation <name>" for each score.
        best_epoch: Under early stopping, the epoch of `model`, counted from 1. Otherwise None.
        summary: The fit's workers, shards, timings and recoveries. A result that was loaded from files has none.
        state: What `resume=` goes on from, such as the optimizer's state. It is None if that was too large to keep.
    """

    model: Any = field(repr=False)
    history: dict[str, list[float]]
    best_epoch: int | None
    summary: TrainingSummary = field(repr=False)
    state: dict[str, Any] | None = field(default=None, repr=False)

    @property
    def metrics(self) -> Metrics:
        """The fit's timings, as `summary.metrics` has them."""
        return self.summary.metrics


def fit(name: str, model: Trainable, rows: Any, options: Mapping[str, Any]) -> TrainResult:
    """Train a model on the rows. `options` has every keyword argument of `ps.train`, and `name` is for Spark's UI."""
    started = time.perf_counter_ns()
    plan = plan_of(options)
    where = _placement_of(options)._replace(suits_workers=plan.lockstep and not model.keyed_names)
    data = TrainingData.of(rows, options)
    require(data.validation is not None or not plan.early_stopping, "early_stopping needs validation rows to watch")
    spark = rows.sparkSession if is_frame(rows) else None
    _check_store(where.store, spark)
    _check_parameters(model, plan, spark)
    earlier = earlier_state(options["resume"])
    if earlier is not None:
        resuming.check(earlier, model, plan, where.store)
    callbacks = Callbacks(checked_callbacks(options["callbacks"], spark), model, settings_for(spark, where))

    with prepared(data, marked(model.input_types, options)) as (selected, inputs):
        fitting = Fit(name, selected, where, options["checkpoint_dir"], callbacks.poll)

        def run(inputs: Inputs, mix: bool) -> tuple[RunRecord, Trained | None]:
            def for_its_workers() -> tuple[Trainer, Partitioner]:
                partitioner = _array_partitioner(plan, mix) if spark is None else _frame_partitioner(plan, fitting, mix)
                return LoopTrainer(model, inputs, plan, fitting.workers, earlier, reporter), partitioner

            borrowed = _borrowed(where.store, model) if where.store else contextlib.nullcontext()
            with borrowed, callbacks.listening(spark) as reporter:
                return fitting.run(for_its_workers, plan.consistency, ResumeMatch.WORK)

        # Without a scheme the rows stay where they are, unless the workers find that theirs aren't alike.
        may_mix = plan.scheme is None and plan.shuffle and fitting.workers > 1
        record, trained = run(inputs._replace(must_be_alike=may_mix), mix=False)
        if trained is None:
            record, trained = run(inputs, mix=True)
    assert trained is not None
    summary = summarize(trained.history, record, time.perf_counter_ns() - started)
    return TrainResult(trained.model, trained.history, trained.best_epoch, summary, trained.state)


def plan_of(options: Mapping[str, Any]) -> Plan:
    """Return the options that decide what the loop computes, checked."""
    earlier = earlier_state(options["resume"])
    given = {**options, "earlier_epochs": earlier["epochs"] if earlier else 0}
    if isinstance(given["monitor"], str):  # The history's name for a score does too.
        given["monitor"] = given["monitor"].removeprefix("validation ")
    if given["consistency"] is None:
        given["consistency"] = BSP()
    return Plan(**{option.name: given[option.name] for option in fields(Plan)})


def earlier_state(resume: Any) -> resuming.State | None:
    """Return the state of the option `resume`, or None if that isn't given."""
    if resume is None:
        return None
    require(
        isinstance(resume, TrainResult), f"resume takes what an earlier call returned, not a {type(resume).__name__}"
    )
    require(
        resume.state is not None,
        "this result's optimizer state was larger than half of spark.sparkps.maxModelBytes, so it wasn't kept; "
        "train result.model without resume. Embeddings that are trained with store= don't count towards that limit",
    )
    return resume.state


def _check_store(store: ParameterStore | None, spark: Any) -> None:
    if store:
        require_context(spark, "store=", "leave it out")
        require(
            (store.launcher.spark is None) == (spark is None),
            "a DataFrame needs a store with a session, and arrays need a store without one",
        )


def _check_parameters(model: Trainable, plan: Plan, spark: Any) -> None:
    """Refuse first values that can't be trained, and a model that couldn't come back to the driver."""
    for name, values in model.parameters.items():
        require(values.size, f"parameter {name!r} is empty: its shape is {values.shape}")
        require(np.isfinite(values).all(), f"parameter {name!r} starts with NaN or infinity")
    if spark is None:
        return
    size = sum(values.nbytes for values in model.parameters.values())
    check_returnable(spark, size, "the model")
    if model.own_optimizer is not None:  # A worker returns it, with the best epoch's parameters beside it.
        size = model.own_optimizer.state_bytes + (size if plan.early_stopping else 0)
        limit = returnable_bytes(spark)
        if size > limit:
            raise LimitError(
                f"the model and its optimizer's state would take {size:,} bytes, and at most {limit:,} can come back "
                "from a task; raise spark.driver.maxResultSize, or use one of ps.optim"
            )


def _placement_of(options: Mapping[str, Any]) -> PlacementOptions:
    for name in ("num_workers", "num_shards"):
        if options[name] is not None:
            require_count(name, options[name])
    where = PlacementOptions(options["num_workers"], options["num_shards"], options["placement"], options["store"])
    if where.store is not None:
        require(isinstance(where.store, ParameterStore), f"store must be a ParameterStore, not {where.store!r}")
        left_out = where.shards is None and where.placement == "auto"
        require(left_out, "a store has its own num_shards and placement; leave those out")
    return where


def _array_partitioner(plan: Plan, mix: bool) -> Partitioner:
    """Return how the rows of arrays go to the workers. `mix` asks for random parts where the plan has no scheme."""
    return lambda examples, workers: split_among_workers(examples, workers, plan, mix)


def _frame_partitioner(plan: Plan, fitting: Fit, mix: bool) -> Partitioner:
    """Return how a DataFrame's rows go to the workers. `mix` asks for random parts where the plan has no scheme."""
    if mix:
        scheme = "deal"
    elif fitting.workers == 1:
        scheme = "coalesce"
    elif plan.scheme is None and fitting.is_uneven():
        scheme = "deal" if plan.shuffle else "contiguous"
    else:
        scheme = plan.scheme or "keep"
    return partial(for_workers, scheme=scheme, order_column=None if plan.shuffle else POSITION, seed=plan.seed)


@contextlib.contextmanager
def _borrowed(store: ParameterStore, model: Trainable) -> Iterator[None]:
    """Leave none of the loop's own tables in a user's store, nor the model's if training fails."""
    taken = _loop_tables(store)
    require(not taken, f"a store serves one training at a time, and this one has the tables {taken}")
    try:
        yield
    except Exception:
        with contextlib.suppress(UnreachableError):
            model.discard(store)
        raise
    finally:
        with contextlib.suppress(UnreachableError):  # Lost shards have caused an error that says more.
            for name in _loop_tables(store):
                store.drop(name)


def _loop_tables(store: ParameterStore) -> list[str]:
    return [name for name in store.table_names() if name.startswith(PREFIX)]
