"""The guides' examples, and the jobs that they point to."""

import re
import runpy
import sys

import pytest

from tests.support.guides import ROOT, run_examples


@pytest.mark.cluster
@pytest.mark.parametrize("guide", ["training-loop.md", *sorted(page.name for page in ROOT.glob("docs/pytorch*.md"))])
def test_the_examples_run(spark, guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert {"result", "trained"} & set(run_examples(f"docs/{guide}", spark))


@pytest.mark.cluster
@pytest.mark.parametrize("job", ["network_numpy.py", "network_torch.py"])
def test_the_jobs_learn_what_no_linear_model_can(spark, job, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [job, "--rows", "20000", "--workers", "2"])
    runpy.run_path(str(ROOT / "jobs" / job), run_name="__main__")
    spark.catalog.clearCache()
    assert float(re.search(r"accuracy (\d\.\d+)", capsys.readouterr().out)[1]) > 0.9


@pytest.mark.cluster
@pytest.mark.parametrize("job", ["network_numpy.py", "network_torch.py"])
def test_the_jobs_refuse_labels_that_they_would_misread(spark, job, tmp_path, monkeypatch, capsys):
    path = str(tmp_path / "rows")
    spark.range(20).selectExpr("id as ad", "array(1.0) as features", "id % 2 * 2 - 1 as label").write.parquet(path)
    monkeypatch.setattr(sys, "argv", [job, path])
    with pytest.raises(SystemExit):
        runpy.run_path(str(ROOT / "jobs" / job), run_name="__main__")
    spark.catalog.clearCache()
    assert "not [-1, 1]" in capsys.readouterr().err
