"""The guide's examples, and the job that it points to."""

import re
import runpy
import sys

import numpy as np
import pandas as pd
import pytest

from sparkps.settings import PREFIX, PROPERTIES
from tests.support.guides import ROOT, run_examples


def test_the_examples_in_the_guide_run(spark):
    assert "store" in run_examples("docs/tables.md", spark)


def test_every_setting_is_documented():
    documented = re.findall(rf"^\| `{PREFIX}(\w+)`", (ROOT / "docs" / "settings.md").read_text(), re.MULTILINE)
    assert sorted(documented) == sorted(PROPERTIES)


@pytest.mark.cluster
def test_factorize_comes_near_the_noise(spark, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["factorize.py", "--ratings", "50000", "--output", str(tmp_path)])
    runpy.run_path(str(ROOT / "jobs" / "factorize.py"), run_name="__main__")
    spark.catalog.clearCache()
    error, deviation = map(float, re.findall(r"\d\.\d+", capsys.readouterr().out))
    assert 0.1 < error < 0.15 < 0.6 < deviation  # The ratings' noise is 0.1.
    users = pd.read_parquet(tmp_path / "users")
    assert sorted(users.user) == list(range(500))
    assert np.stack(users.factors).shape == (500, 8)
