"""Replacing `pyspark` by `sparkps` in an import."""

from importlib import import_module

import pyspark.ml
import pytest

import sparkps.ml
from sparkps.ml import classification, regression
from sparkps.ml.catalog import public_classes
from sparkps.ml.mirrors import UNCHANGED
from sparkps.ml.summaries import Evaluation, LinearSummary
from tests.support import sparkless

pytestmark = pytest.mark.oldest


def star_import(module):
    names = {}
    exec(f"from {module} import *", names)
    return names


@pytest.mark.parametrize("name", ["classification", "regression", "feature", "recommendation"])
def test_a_module_has_our_classes_and_otherwise_sparks(name):
    ours, theirs = star_import(f"sparkps.ml.{name}"), star_import(f"pyspark.ml.{name}")
    assert ours.keys() == theirs.keys()
    implemented = public_classes()
    for key in theirs:
        if not key.endswith("Summary"):
            assert ours[key] is implemented.get(key, theirs[key])
    assert getattr(sparkps.ml, name).JavaMLReadable is pyspark.ml.util.JavaMLReadable
    with pytest.raises(AttributeError, match=f"'sparkps.ml.{name}' has no attribute 'Nothing'"):
        _ = getattr(sparkps.ml, name).Nothing


@pytest.mark.parametrize("name", ["ml", "ml.evaluation", "ml.tuning"])
def test_a_module_with_names_of_its_own_has_sparks_too(name):
    assert star_import(f"sparkps.{name}").keys() >= star_import(f"pyspark.{name}").keys()


def test_the_package_leads_to_our_modules_and_to_sparks_own():
    names = star_import("sparkps.ml")
    assert names["Pipeline"] is pyspark.ml.Pipeline
    assert names["classification"].LogisticRegression is names["LogisticRegression"]
    assert names["evaluation"].RegressionEvaluator.__module__ == "sparkps.ml.evaluation"
    assert names["tuning"].CrossValidator is pyspark.ml.tuning.CrossValidator
    for name in UNCHANGED:
        assert import_module(f"sparkps.ml.{name}") is import_module(f"pyspark.ml.{name}")


def test_a_summary_is_an_instance_of_the_classes_that_mllibs_is():
    x, margin, y = sparkless.problem(60, 2)

    def kinds(estimator, labels, summary_class):
        predictor, _ = sparkless.fit(estimator, x, labels)
        summary = summary_class.__new__(summary_class)
        Evaluation.__init__(summary, estimator.model_class.from_predictor(predictor, "model"), None)
        named = {name: getattr(module, name) for module in (classification, regression) for name in module.__all__}
        return {name.removesuffix("Summary") for name, kind in named.items() if isinstance(summary, kind)}

    logistic = classification.LogisticRegression(maxIter=1)
    assert kinds(logistic, y, Evaluation) == {"LogisticRegression", "BinaryLogisticRegression"}
    assert kinds(logistic, y + (margin > 1), LinearSummary) == {"LogisticRegression", "LogisticRegressionTraining"}
    assert kinds(regression.LinearRegression(), y, LinearSummary) == {"LinearRegression", "LinearRegressionTraining"}
    assert regression.GeneralizedLinearRegressionTrainingSummary.__module__.startswith("sparkps.")
    assert not isinstance(logistic, classification.FMClassificationSummary)
