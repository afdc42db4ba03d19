"""What `help()` shows of the estimators, their models and the evaluators."""

import doctest
import inspect
import pkgutil
import pydoc
from importlib import import_module

import pytest
from pyspark.ml import Estimator, Model

import sparkps.ml
from sparkps.errors import ArgumentError
from sparkps.ml import LogisticRegression, evaluation, tuning
from sparkps.ml.params import DeclaredParams

EXPORTED = [getattr(package, name) for package in (sparkps.ml, evaluation, tuning) for name in package.__all__]
CLASSES = list(dict.fromkeys(cls for cls in EXPORTED if isinstance(cls, type) and issubclass(cls, DeclaredParams)))
MODELS = [cls for cls in CLASSES if issubclass(cls, Model)]
CONSTRUCTED = [cls for cls in CLASSES if cls not in MODELS]


def each(classes):
    return pytest.mark.parametrize("cls", classes, ids=lambda cls: cls.__name__)


def all_doctests():
    names = [module.name for module in pkgutil.walk_packages(sparkps.ml.__path__, "sparkps.ml.")]
    modules = [sparkps.ml, *map(import_module, names)]
    return [test for module in modules for test in doctest.DocTestFinder().find(module, globs={}) if test.examples]


DOCTESTS = all_doctests()


def listed_defaults(function):
    parameters = inspect.signature(function).parameters
    assert {parameter.kind for parameter in parameters.values()} == {inspect.Parameter.KEYWORD_ONLY}
    return {name: parameter.default for name, parameter in parameters.items()}


def declared_defaults(instance):
    return {param.name: param.default for param in instance.params}


def test_every_estimator_has_a_model_and_there_are_evaluators():
    estimators = [cls for cls in CLASSES if issubclass(cls, Estimator)]
    assert {cls.model_class for cls in estimators} == set(MODELS)
    assert sparkps.ml.GBTClassifierModel is sparkps.ml.GBTClassifier.model_class
    assert len(estimators) >= 7
    assert evaluation.RankingEvaluator in CONSTRUCTED


@each(CONSTRUCTED)
def test_a_constructor_lists_and_describes_every_param(cls):
    assert listed_defaults(cls) == declared_defaults(cls())
    described = " ".join(cls.__doc__.partition("\nArgs:\n")[2].partition("\nExamples:\n")[0].split())
    assert [param.name for param in cls().params if f"{param.name}: {param.doc}." not in described] == []


@each(CLASSES)
def test_set_params_lists_every_param(cls):
    assert listed_defaults(cls().setParams) == declared_defaults(cls())


@each(CLASSES)
def test_getters_and_setters_have_names_signatures_and_docstrings(cls):
    instance = cls()
    for param in instance.params:
        title = param.name[0].upper() + param.name[1:]
        for name, parameters in ((f"get{title}", []), (f"set{title}", ["value"])):
            method = getattr(instance, name)
            assert method.__name__ == name
            assert list(inspect.signature(method).parameters) == parameters
            assert param.doc in method.__doc__


@each(CLASSES)
def test_a_class_and_all_that_sparkps_gives_it_have_docstrings(cls):
    assert vars(cls)["__doc__"]
    ours = [base for base in cls.__mro__ if base.__module__.startswith("sparkps.")]
    members = {name: value for base in reversed(ours) for name, value in vars(base).items()}
    public = [name for name, value in members.items() if name[0] != "_" and hasattr(value, "__get__")]
    assert [name for name in public if not inspect.getdoc(getattr(cls, name))] == []


def test_help_shows_types_and_defaults():
    shown = pydoc.render_doc(LogisticRegression, renderer=pydoc.plaintext)
    assert "maxIter: int = 100" in shown
    assert "featuresCols: list[str] | None = None" in shown
    assert "initialModel: a model to continue from" in shown
    assert "setRegParam(self, value: float)" in shown
    assert "lambda" not in shown


def test_the_listed_defaults_are_not_set():
    estimator = LogisticRegression(maxIter=3).setParams(tol=0.1)
    assert [param.name for param in estimator.params if estimator.isSet(param)] == ["maxIter", "tol"]
    with pytest.raises(ArgumentError, match="no Param 'maxIters'; did you mean 'maxIter'"):
        LogisticRegression(maxIters=3)


@each(CONSTRUCTED)
def test_every_estimator_and_evaluator_has_an_example_that_is_run(cls):
    (test,) = [test for test in DOCTESTS if test.name == f"{cls.__module__}.{cls.__name__}"]
    assert any(f"{cls.__name__}(" in example.source for example in test.examples)


@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name)
def test_the_examples_run(spark, test):
    test.globs = {"spark": spark}
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed, "".join(report)
