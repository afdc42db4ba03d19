# `make stubs` writes this file from the declarations of the Params. Don't edit it.
# fmt: off
# ruff: noqa
# mypy: disable-error-code="misc, override"
from pyspark.ml.wrapper import *
