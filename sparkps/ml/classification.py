"""All of `pyspark.ml.classification`, with sparkps's classes in place of those that it implements."""

# Editors read classification.pyi, which `make stubs` writes.
from sparkps.ml.mirrors import mirror
from sparkps.ml.replacements import replacements

mirror(globals(), replacements())
