"""The examples in the installed PySpark's docstrings, with `sparkps` in place of `pyspark`."""

import doctest
import re
from importlib import import_module
from pathlib import Path

import pyspark
import pytest
from pyspark.ml import Estimator
from pyspark.ml.evaluation import Evaluator

from sparkps.ml.params import DeclaredParams

_TREE_MARGINS = r"predictRaw|predictProbability|evaluateEachIteration"  # MLlib's trees are first-order.
_FACTORS = r"predictRaw|predictProbability|show\(|\.(intercept|linear|factors)$|getMaxIter"  # It has another solver.
# The statements that must run, but that print what depends on MLlib's engine or on its defaults
PRINT_OTHERWISE = {
    # MLlib's `evaluate` misses a threshold that was just set, and it makes a matrix sparse wherever that is smaller.
    "LogisticRegression": r"evaluate\(|coefficientMatrix",
    "GBTClassifier": f"{_TREE_MARGINS}|test1.*prediction|getValidationTol",
    "GBTRegressor": r"\.predict\(|\.prediction$|evaluateEachIteration|getValidationTol",  # Its first tree isn't shrunk.
    "FMClassifier": _FACTORS,
    "FMRegressor": _FACTORS,
    "Word2Vec": r"show\(|findSynonyms|head\(\)",
    # Ten factors for three items leave all but the rated pairs to the random start. test_als.py starts from MLlib's.
    "ALS": r"^predictions\[|recommendations\.",
}


def replaced_classes():
    for name in ("classification", "regression", "feature", "recommendation", "evaluation"):
        ours, theirs = import_module(f"sparkps.ml.{name}"), import_module(f"pyspark.ml.{name}")
        for cls in (getattr(ours, key) for key in theirs.__all__):
            if issubclass(cls, DeclaredParams) and issubclass(cls, Estimator | Evaluator):
                # One is enough on the oldest stack.
                mark = pytest.mark.slow if cls.__name__ == "LogisticRegression" else pytest.mark.cluster
                yield pytest.param(ours, theirs, cls.__name__, id=cls.__name__, marks=mark)


class AnyOutput(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return want == "anything" or super().check_output(want, got, optionflags)


@pytest.mark.parametrize(("ours", "theirs", "name"), list(replaced_classes()))
def test_the_example_runs_and_prints_what_the_data_decides(spark, tmp_path, ours, theirs, name):
    text = getattr(theirs, name).__doc__.replace("pyspark.ml", "sparkps.ml")
    text = text.replace('"data/', f'"{Path(pyspark.__file__).parent}/data/')
    names = vars(theirs) | {key: getattr(ours, key) for key in ours.__all__}
    names |= {"spark": spark, "sc": spark.sparkContext, "temp_path": f"{tmp_path}/"}
    test = doctest.DocTestParser().get_doctest(text, names, name, None, None)
    test.examples = [example for example in test.examples if "pmml" not in example.source]
    for example in test.examples:
        if name in PRINT_OTHERWISE and re.search(PRINT_OTHERWISE[name], example.source):
            example.want = "anything"

    report = []
    flags = doctest.ELLIPSIS | doctest.IGNORE_EXCEPTION_DETAIL
    failed, attempted = doctest.DocTestRunner(AnyOutput(), verbose=False, optionflags=flags).run(
        test, out=report.append
    )
    assert attempted > 8
    assert not failed, "".join(report)
