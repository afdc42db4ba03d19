"""Parts of the suite: logistic regression and factorization machines, beside MLlib and Vowpal Wabbit."""

from argparse import Namespace
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import race
import vowpalwabbit
import workloads
from pyarrow import csv
from pyspark.ml import classification as mllib
from pyspark.sql import DataFrame, SparkSession
from race import NOTHING, READING
from results import Comparison, Entry

from sparkps.ml import FMClassifier, LogisticRegression

SETTINGS = {"maxIter": 20, "regParam": 2e-5, "standardization": False}
WABBIT = "Vowpal Wabbit, from its cache"


def clicks(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    train, test = workloads.both(spark, "clicks", args.rows, args.folder)
    adagrad = LogisticRegression(solver="adagrad", maxIter=2)
    wabbit, wabbit_quality = _vowpal_wabbit(args)
    estimators = {
        "AdaGrad": adagrad,
        "8 bits": adagrad.copy({adagrad.gradientBits: 8}),
        "L-BFGS": LogisticRegression(**SETTINGS),
        "MLlib": mllib.LogisticRegression(**SETTINGS),
    }
    seconds, models, entry = _fits(estimators, train, test, args, {WABBIT: wabbit})
    limit = race.limit(READING, seconds)
    peer = Entry(WABBIT, seconds[WABBIT], wabbit_quality, 1)
    yield Comparison("AdaGrad, clicks", entry("AdaGrad", exchanges=0.25), [entry("MLlib", 55), peer, limit])
    yield Comparison("L-BFGS, clicks", entry("L-BFGS"), [entry("MLlib", 28)])
    quantized, exact = (_with_bytes(entry(name), models[name]) for name in ("8 bits", "AdaGrad"))
    yield Comparison("AdaGrad at 8 bits, clicks", quantized, [exact._replace(name="32 bits", is_peer=False)])


def clicks_transform(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    train = workloads.load(spark, "clicks", args.rows, 1, args.folder)
    ours, theirs = (kind(**SETTINGS).fit(train) for kind in (LogisticRegression, mllib.LogisticRegression))
    yield from _transform("Linear transform, clicks", ours, theirs, train, args)


def folded(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    estimators = {
        "AdaGrad": LogisticRegression(solver="adagrad", maxIter=2),
        "L-BFGS": LogisticRegression(**SETTINGS),
        "MLlib": mllib.LogisticRegression(**SETTINGS),
    }
    seconds, _, entry = _fits(estimators, *workloads.both(spark, "folded", args.rows, args.folder), args)
    yield Comparison("AdaGrad, folded clicks", entry("AdaGrad"), [entry("MLlib", 3.5), race.limit(READING, seconds)])
    yield Comparison("L-BFGS, folded clicks", entry("L-BFGS"), [entry("MLlib", 1)])


def dense(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    train, test = workloads.both(spark, "dense", args.rows, args.folder)
    estimators = {"L-BFGS": LogisticRegression(**SETTINGS), "MLlib": mllib.LogisticRegression(**SETTINGS)}
    seconds, models, entry = _fits(estimators, train, test, args)
    yield Comparison("L-BFGS, dense", entry("L-BFGS"), [entry("MLlib", 1), race.limit(READING, seconds)])
    yield from _transform("Linear transform, dense", models["L-BFGS"], models["MLlib"], train, args)


def factors(spark: SparkSession, args: Namespace) -> Iterator[Comparison]:
    estimators = {"ours": FMClassifier(maxIter=1), "MLlib": mllib.FMClassifier(maxIter=5, stepSize=0.01)}
    seconds, _, entry = _fits(estimators, *workloads.both(spark, "folded", args.rows, args.folder), args)
    others = [entry("MLlib", 18), race.limit(READING, seconds)]
    yield Comparison("Factorization machine, folded clicks", entry("ours", exchanges=0.25), others)


def _fits(estimators: dict, train: DataFrame, test: DataFrame, args: Namespace, more: dict | None = None) -> tuple:
    """Return the seconds and the models by name, and a function that makes a name's entry. The first is ours."""
    calls = {name: race.warm_fit(estimator, train) for name, estimator in estimators.items()}
    reading = race.warm_read(next(iter(estimators.values())), train)
    seconds, models = race.take_turns({READING: reading, **(more or {}), **calls}, args.repeats)
    notes = {name: race.quality(models[name], test) for name in estimators}

    def entry(name: str, target: float | None = None, exchanges: float | None = None) -> Entry:
        note = notes[name] + (f"; {calls[name].exchanges(exchanges)}" if exchanges else "")
        count = estimators[name].getMaxIter()
        unit = "iteration" if name in ("MLlib", "L-BFGS") else "epoch"
        rounds = f"1 {unit}" if count == 1 else f"{count} {unit}s"
        return Entry(f"{name if name == 'MLlib' else 'sparkps'}, {rounds}", seconds[name], note, target)

    return seconds, models, entry


def _with_bytes(entry: Entry, model: LogisticRegression) -> Entry:
    return entry._replace(note=f"{entry.note}; workers sent {model.summary.counts['bytes sent'] / 1e6:.0f} MB")


def _transform(work: str, ours: object, theirs: object, rows: DataFrame, args: Namespace) -> Iterator[Comparison]:
    """Spark itself turns an array into the `probability` vector, a cost that the do-nothing UDF doesn't have."""
    calls = {
        "sparkps": race.warm_transform(ours, rows),
        "MLlib": race.warm_transform(theirs, rows),
        "one column": race.warm_transform(ours, rows, ("prediction",)),
        "MLlib's one column": race.warm_transform(theirs, rows, ("prediction",)),
        NOTHING: race.warm_nothing(rows),
    }
    seconds, _ = race.take_turns(calls, 2 * args.repeats + 1)
    limit = race.limit(NOTHING, seconds, 1 / 1.3)
    yield Comparison(work, Entry("sparkps", seconds["sparkps"]), [Entry("MLlib", seconds["MLlib"], target=1), limit])
    others = [Entry("MLlib", seconds["MLlib's one column"]), limit]
    yield Comparison(f"{work}, prediction alone", Entry("sparkps", seconds["one column"]), others)


def _vowpal_wabbit(args: Namespace) -> tuple[Callable[[], None], str]:
    """Return two passes over a cache file that is already written, and their quality."""
    train, test, cache, model, predictions = (
        str(args.folder / f"wabbit.{end}") for end in ("train", "test", "cache", "model", "predictions")
    )

    def run(*options: str) -> None:
        vowpalwabbit.Workspace(arg_list=["--quiet", "--loss_function=logistic", *options]).finish()

    _write_text(train, *workloads.clicks(args.rows, 1))
    columns, labels = workloads.clicks(args.rows // 5, 2)
    _write_text(test, columns, labels)
    passes = ["--bit_precision=24", "--passes=2", "--holdout_off", "--cache_file", cache]
    run(*passes, "--kill_cache", "--data", train, "--final_regressor", model)
    run("--testonly", "--data", test, "--initial_regressor", model, "--predictions", predictions)
    return lambda: run(*passes), race.scores(labels, 1 / (1 + np.exp(-np.loadtxt(predictions))))


def _write_text(path: str, columns: np.ndarray, labels: np.ndarray) -> None:
    """A line is a label of 1 or -1, a bar, and the row's columns."""
    cells = [pa.array(column).cast(pa.string()) for column in (2 * labels.astype(int) - 1, *columns.T)]
    lines = pc.binary_join_element_wise(cells[0], "|", *cells[1:], " ")
    csv.write_csv(pa.table({"line": lines}), path, csv.WriteOptions(include_header=False, quoting_style="none"))
