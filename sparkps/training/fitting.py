"""One call of `ps.train` or its PyTorch front: check the options, run the loop as a fit, and wrap the result."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

from sparkps.errors import UnreachableError, require, require_count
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
from sparkps.spark.fit import Fit, Partitioner, ResumeMatch
from sparkps.spark.parameter_store import ParameterStore
from sparkps.spark.run.result_limits import check_returnable
from sparkps.spark.run.sizing import PlacementOptions
from sparkps.store.clock import BSP
from sparkps.training.preparing import TrainingData, marked, prepared


@dataclass(frozen=True)
class TrainResult:
    """What `ps.train` and `sparkps.torch.train` return.

    Attributes:
        model: The trained model: a dict of arrays, or a module.
        history: A list with a number for each epoch, under "loss" and under "validation <name>" for each score.
        best_epoch: Under early stopping, the epoch of `model`, counted from 1. Otherwise None.
        summary: The fit's workers, shards, timings and recoveries.
    """

    model: Any = field(repr=False)
    history: dict[str, list[float]]
    best_epoch: int | None
    summary: TrainingSummary = field(repr=False)

    @property
    def metrics(self) -> Metrics:
        """The fit's timings, as `summary.metrics` has them."""
        return self.summary.metrics


def fit(name: str, model: Trainable, rows: Any, options: Mapping[str, Any]) -> TrainResult:
    """Train a model on the rows. `options` has every keyword argument of `ps.train`, and `name` is for Spark's UI."""
    started = time.perf_counter_ns()
    plan = _plan_of(options)
    where = _placement_of(options)._replace(suits_workers=plan.lockstep and not model.has_keyed_tables)
    data = TrainingData.of(rows, options)
    require(data.validation is not None or not plan.early_stopping, "early_stopping needs validation rows to watch")
    spark = rows.sparkSession if is_frame(rows) else None
    if where.store:
        require_context(spark, "store=", "leave it out")
        require(
            (where.store.launcher.spark is None) == (spark is None),
            "a DataFrame needs a store with a session, and arrays need a store without one",
        )
    if spark is not None:
        check_returnable(spark, sum(values.nbytes for values in model.parameters.values()), "the model")

    with prepared(data, marked(model.input_types, options)) as (selected, inputs):
        fitting = Fit(name, selected, where, options["checkpoint_dir"])

        def run(inputs: Inputs, mix: bool) -> tuple[RunRecord, Any]:
            def for_its_workers() -> tuple[Trainer, Partitioner]:
                partitioner = _array_partitioner(plan, mix) if spark is None else _frame_partitioner(plan, fitting, mix)
                return LoopTrainer(model, inputs, plan, fitting.workers), partitioner

            with _borrowed(where.store, model) if where.store else contextlib.nullcontext():
                return fitting.run(for_its_workers, plan.consistency, ResumeMatch.WORK)

        # Without a scheme the rows stay where they are, unless the workers find that theirs aren't alike.
        may_mix = plan.scheme is None and plan.shuffle and fitting.workers > 1
        record, collected = run(inputs._replace(must_be_alike=may_mix), mix=False)
        if collected is None:
            record, collected = run(inputs, mix=True)
    trained, history, best_epoch = collected
    summary = summarize(history, record, time.perf_counter_ns() - started)
    return TrainResult(trained, history, best_epoch, summary)


def _plan_of(options: Mapping[str, Any]) -> Plan:
    given = {option.name: options[option.name] for option in fields(Plan)}
    if given["consistency"] is None:
        given["consistency"] = BSP()
    return Plan(**given)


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
