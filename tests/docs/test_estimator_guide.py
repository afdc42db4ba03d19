import numpy as np
import pandas as pd
import pytest

import sparkps as ps
import sparkps.ml
from tests.support.guides import run_examples
from tests.support.paths import TESTS


@pytest.mark.parametrize("page", ["README.md", "docs/estimators.md"])
def test_the_examples_run(spark, page, tmp_path):
    run_examples(page, spark, {"trips-model": tmp_path / "model"})
    assert list(ps.load(tmp_path / "model").predict({"hour": [8, 18], "line": ["line 1"] * 2})) == ["on time", "late"]


def test_the_example_on_columns_finds_the_hour(spark):
    table = run_examples("docs/columns.md", spark)["model"].coefficientTable()
    assert table.nlargest(1, "coefficient").iloc[0].tolist() == ["placed", "hour=7", pytest.approx(30, abs=2)]


def test_the_examples_on_serving_agree(spark, tmp_path):
    paths = {name: tmp_path / name for name in ("trips-model", "trips.onnx", "trips.txt")}
    names = run_examples("docs/serving.md", spark, paths)
    assert names["labels"][0] == names["predictor"].predict_one(names["trip"]) == "late"
    np.testing.assert_allclose(names["chances"], names["predictor"].predict_proba(names["frame"])[:, 1])


def test_the_linear_examples_run(spark, capsys):
    assert run_examples("docs/linear.md", spark)["model"].predict(["shop 1", 40]) == pytest.approx(780, abs=1)
    assert capsys.readouterr().out.endswith("\n1.0\n")


def test_the_example_on_labels_runs(spark, capsys):
    run_examples("docs/labels.md", spark)
    assert capsys.readouterr().out.endswith("['stay', 'churn'] churn\n")


def test_the_mllib_example_runs(spark):
    assert run_examples("docs/from-mllib.md", spark)["best"].getRegParam() == 0.01


def test_the_example_of_a_custom_loss_predicts_the_expectile(spark):
    assert run_examples("docs/trees.md", spark)["model"].predict({"shop": 1}) == pytest.approx(19, abs=0.05)


def test_the_claims_example_finds_the_yearly_rate(spark):
    assert run_examples("docs/claims.md", spark)["yearly"] == pytest.approx(0.15, abs=0.02)


def test_the_ranking_example_orders_every_query(spark, capsys):
    run_examples("docs/ranking.md", spark)
    assert float(capsys.readouterr().out) == pytest.approx(1)


def test_the_xgboost_example_stops_early(spark):
    assert 3 < run_examples("docs/from-xgboost.md", spark)["model"].best_iteration < 90


@pytest.mark.parametrize("kind", ["linear", "trees"])
def test_models_of_format_1_still_open(spark, kind):
    """These folders are never written again: each later release must score them as the one that saved them did."""
    folder = TESTS / "saved" / "format-1"
    rows = pd.read_json(folder / "rows.json", precise_float=True)
    for predictor in (ps.load(folder / kind), sparkps.ml.load(folder / kind).predictor()):
        np.testing.assert_allclose(predictor.margins(rows)[:, 0], rows[kind], atol=1e-9)
