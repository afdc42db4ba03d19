"""The steps of a chain of fits, without a JVM."""

import sparkps as ps
from sparkps.io.directory import Directory
from sparkps.learn import formats
from tests.support.sparkless import fit


def continued(estimator, initial, *rows, **options):
    """Return the predictor of a fit that continues from the predictor `initial`."""
    model = estimator.model_class.from_predictor(initial, "initial")
    return fit(estimator.copy().setParams(initialModel=model), *rows, **options)[0]


def reloaded(predictor, folder):
    """Return a predictor as it is after a save and a load."""
    formats.write(Directory(folder), formats.Saved({"model": predictor}, None), overwrite=True)
    return ps.load(folder)
