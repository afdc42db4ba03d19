"""All of `pyspark.ml.tuning`, and `HoldoutValidator`, which tunes on the rows that a column marks."""

# Editors read tuning.pyi, which `make stubs` writes.
from sparkps.ml.holdout import HoldoutValidator, HoldoutValidatorModel
from sparkps.ml.mirrors import mirror

__all__ = ["HoldoutValidator", "HoldoutValidatorModel"]

# PySpark saves a stage under the name of its module, which must be this public one.
HoldoutValidator.__module__ = HoldoutValidatorModel.__module__ = __name__
mirror(globals())
