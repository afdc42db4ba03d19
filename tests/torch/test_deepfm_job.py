"""jobs/deepfm.py."""

import re
import runpy
import sys

import pytest

from tests.support.guides import ROOT

JOB = str(ROOT / "jobs" / "deepfm.py")


@pytest.mark.cluster
def test_the_deepfm_beats_the_logistic_regression(spark, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [JOB, "--rows", "150000", "--epochs", "2", "--workers", "2"])
    runpy.run_path(JOB, run_name="__main__")
    spark.catalog.clearCache()
    scores = re.findall(r"log loss (\d\.\d+), AUC (\d\.\d+)", capsys.readouterr().out)
    (linear_loss, linear_auc), (loss, auc) = (map(float, pair) for pair in scores)
    assert loss < linear_loss - 0.003
    assert auc > linear_auc > 0.7


@pytest.mark.cluster
def test_every_kind_of_column_becomes_a_field_with_ids_of_its_own(spark):
    as_fields = runpy.run_path(JOB)["as_fields"]
    rows = spark.range(6).selectExpr(
        "id % 2 as `a.b`",
        "id % 2 as twin",
        "element_at(array(null, double('nan'), 1D, 1D, 2D, 3D), int(id) + 1) as price",
        "double(null) as nothing",
        "array(string(id % 2), null) as tags",
        "id > 2 as label",
    )
    ids, twins, prices, nothing, tags, labels = zip(*as_fields(rows).collect(), strict=True)
    assert len({*ids, *twins}) == 4
    assert [prices.index(price) for price in prices] == [0, 0, 2, 2, 4, 5]
    assert len(set(nothing)) == 1
    assert len({tag for listed in tags for tag in listed}) == 3
    assert labels == (0, 0, 0, 1, 1, 1)
    with pytest.raises(SystemExit, match="'day' holds date"):
        as_fields(rows.selectExpr("current_date() as day", "label"))
