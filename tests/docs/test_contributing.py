"""CONTRIBUTING.md's example of a loss, and the files that it and the architecture page name."""

import re

import numpy as np
import pytest

from sparkps.learn.trees.losses import base
from sparkps.ml import GBTRegressor
from sparkps.ml.converters import choice
from sparkps.ml.params import Option
from tests.support.guides import run_examples
from tests.support.paths import ROOT
from tests.support.sparkless import fit


class ProportionRegressor(GBTRegressor):
    lossType = Option("proportion", choice("proportion"), "the loss")


def test_the_example_loss_learns_the_mean_proportions(monkeypatch):
    monkeypatch.setattr(base, "LOSSES", dict(base.LOSSES))
    monkeypatch.setattr(base, "LINKS", dict(base.LINKS))
    run_examples("CONTRIBUTING.md", None)
    x = np.arange(1000.0)[:, None] % 2
    predictor, _ = fit(ProportionRegressor(maxIter=30, stepSize=0.5), x, 0.1 + 0.4 * x[:, 0])
    np.testing.assert_allclose(predictor.predict(x[:2]), [0.1, 0.5], rtol=1e-3)


@pytest.mark.parametrize("page", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_files_that_are_named_exist(page):
    named = re.findall(r"`(\w+/[\w/]+\.py)`", (ROOT / page).read_text())
    assert named
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "sparkps" / path).exists())] == []
