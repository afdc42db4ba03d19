"""What editors and type checkers see of the public classes."""

import re
import runpy
import subprocess
import sys

import pytest

from tests.support.paths import ROOT

STUBS = runpy.run_path(str(ROOT / "tools" / "stubs.py"))

# mypy must accept every line, except that it must report each one that ends in the name of an error.
PROGRAM = """
from pathlib import Path

from pyspark.ml import Pipeline
from pyspark.ml.param import Param
from pyspark.ml.tuning import CrossValidator, ParamGridBuilder
from pyspark.sql import DataFrame
from typing_extensions import assert_type

import sparkps as ps
import sparkps.ml
from sparkps.ml import GBTClassificationModel, GBTClassifier, LogisticRegression, LogisticRegressionModel, Word2Vec
from sparkps.ml import LogisticRegresion  # attr-defined
from sparkps.ml import classification
from sparkps.ml.evaluation import BinaryClassificationEvaluator
from sparkps.ml.linalg import DenseVector, Vectors
from sparkps.ml.param.shared import HasInputCol
from sparkps.ml.tuning import HoldoutValidator


def estimators(rows: DataFrame) -> None:
    trees = GBTClassifier(featuresCols=["hour"], maxIter=20, stepSize=0.5, checkpointDir=Path("shared"))
    GBTClassifier(maxIters=20)  # call-arg
    GBTClassifier(maxIter="20")  # arg-type
    GBTClassifier(featuresCols="hour")  # arg-type
    assert_type(trees.setMaxIter(5).setLabelCol("late"), GBTClassifier)
    assert_type(trees.setParams(maxDepth=3), GBTClassifier)
    assert_type(trees.getMaxIter(), int)
    assert_type(trees.getNumWorkers(), int | None)
    assert_type(trees.getOrDefault(trees.stepSize), float)
    trees.setParams(maxDeep=3)  # call-arg
    trees.setMaxIters(5)  # attr-defined
    trees.setMaxIter(0.5)  # arg-type
    trees.maxDeep  # attr-defined
    depth: Param[int] = trees.maxDepth
    rate: Param[str] = trees.stepSize  # assignment

    model = trees.fit(rows)
    assert_type(model, GBTClassificationModel)
    assert_type(model, sparkps.ml.GBTClassifierModel)
    assert_type(trees.fit(rows, [{depth: 2}, {depth: 3}]), list[GBTClassificationModel])
    assert_type(model.setPredictionCol("guess").transform(rows), DataFrame)
    assert_type(model.importances, dict[str, float])
    assert_type(model.summary.accuracy, float)
    assert_type(GBTClassificationModel.load("saved"), GBTClassificationModel)
    model.coefficients  # attr-defined

    linear = LogisticRegression().fit(rows)
    assert_type(LogisticRegression(initialModel=linear).setInitialModel(linear).fit(rows), LogisticRegressionModel)
    assert_type(linear.summary.regParam, float)
    LogisticRegression(initialModel=7)  # arg-type
    assert_type(Word2Vec(inputCol="words").fit(rows).findSynonymsArray("tea", 2), list[tuple[str, float]])

    evaluator = BinaryClassificationEvaluator(positiveLabel="late").setMetricName("areaUnderPR")
    assert_type(evaluator.evaluate(rows), float)
    BinaryClassificationEvaluator(metric="areaUnderPR")  # call-arg
    grid = ParamGridBuilder().addGrid(trees.maxDepth, [2, 4]).build()
    CrossValidator(estimator=Pipeline(stages=[trees]), estimatorParamMaps=grid, evaluator=evaluator)
    tuning = HoldoutValidator(estimator=trees, estimatorParamMaps=grid, validationIndicatorCol="recent")
    assert_type(tuning.setEvaluator(evaluator).fit(rows).validationMetrics, list[float])
    HoldoutValidator(trainRatio=0.5)  # call-arg

    assert_type(model.calibrate(rows, "sigmoid"), GBTClassificationModel)
    assert_type(classification.GBTClassifier(featuresCols=["hour"]), GBTClassifier)
    classification.NaiveBayes(featuresCols=["hour"])  # call-arg
    assert_type(sparkps.ml.Pipeline(), Pipeline)
    assert_type(Vectors.dense([1.0]), DenseVector)
    assert_type(HasInputCol().getInputCol(), str)


def tables(store: ps.ParameterStore, worker: ps.Worker) -> None:
    assert_type(store.table("weights"), ps.Table)
    assert_type(store.keyed_table("words"), ps.KeyedTable)
    assert_type(worker.table("weights"), ps.Table)
    assert_type(worker.keyed_table("words"), ps.KeyedTable)
    store.table("weights").pul()  # attr-defined
"""


@pytest.mark.parametrize("module", STUBS["MODULES"])
def test_the_stubs_are_current(module):
    stub = STUBS["stub_of"](module)
    assert stub.path.read_text(encoding="utf-8") == stub.text(), "run `make stubs`"


@pytest.mark.slow
def test_mypy_checks_a_users_program(tmp_path):
    pytest.importorskip("mypy")
    program = tmp_path / "program.py"
    program.write_text(PROGRAM)
    # As for an installed package, mypy reports only on the program. It shares the cache of `make lint`.
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", str(program)]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    reported = set(re.findall(r"program\.py:(\d+): error: .*\[([\w-]+)\]$", checked.stdout, re.MULTILINE))
    lines = enumerate(PROGRAM.splitlines(), 1)
    expected = {(str(number), line.partition("  # ")[2]) for number, line in lines if "  # " in line}
    assert reported == expected, checked.stdout + checked.stderr
