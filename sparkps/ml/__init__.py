"""Drop-in pyspark.ml estimators that train through the parameter store.

This package also has the other names and modules of `pyspark.ml`, so `sparkps` can replace `pyspark` in an import.
"""

# The classes are those that `sparkps.learn.registry` leads to. Editors read __init__.pyi, which `make stubs` writes.
from sparkps.ml import classification, evaluation, feature, recommendation, regression, tuning
from sparkps.ml.catalog import load, public_classes
from sparkps.ml.evaluator_guard import guard_evaluators
from sparkps.ml.mirrors import alias_unchanged_modules, mirror

globals().update(public_classes())
__all__ = ["classification", "evaluation", "feature", "load", "recommendation", "regression", "tuning"]
__all__ += sorted(public_classes())

alias_unchanged_modules()
mirror(globals())
guard_evaluators()
