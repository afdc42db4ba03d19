"""Spark's evaluators, for labels of any type: strings, booleans, long ids, and numbers such as 1 and 2.

A classifier's `transform` records its classes in the metadata of its columns. These evaluators turn labels and
predictions into positions among those classes, and Spark's own evaluators then compute the figure.
"""

# Editors read __init__.pyi, which `make stubs` writes.
from sparkps.ml.evaluation.classification import BinaryClassificationEvaluator, MulticlassClassificationEvaluator
from sparkps.ml.evaluation.lists import MultilabelClassificationEvaluator, RankingEvaluator
from sparkps.ml.evaluation.ranking import NDCGEvaluator
from sparkps.ml.evaluation.regression import RegressionEvaluator
from sparkps.ml.mirrors import mirror

__all__ = [
    "BinaryClassificationEvaluator",
    "MulticlassClassificationEvaluator",
    "MultilabelClassificationEvaluator",
    "NDCGEvaluator",
    "RankingEvaluator",
    "RegressionEvaluator",
]

# PySpark saves an evaluator under the name of its module, which must be this public one.
for _name in __all__:
    globals()[_name].__module__ = __name__
mirror(globals())
