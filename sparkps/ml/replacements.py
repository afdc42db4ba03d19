"""The classes of sparkps's that may take the place of PySpark's of the same name."""

from importlib import import_module

from sparkps.learn.registry import estimator_modules
from sparkps.ml import mllib_summaries
from sparkps.ml.catalog import public_classes


def replacements() -> dict[str, type]:
    """Return the estimators and models by name, and the summaries that their modules have."""
    modules = [mllib_summaries, *map(import_module, estimator_modules())]
    summaries = {name: value for module in modules for name, value in vars(module).items() if name.endswith("Summary")}
    return summaries | public_classes()
