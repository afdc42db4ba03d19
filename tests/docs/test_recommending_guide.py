import pytest

from tests.support.guides import run_examples


@pytest.mark.cluster
def test_the_examples_run_and_find_the_users_tastes(spark, tmp_path):
    names = run_examples("docs/recommending.md", spark, {"films-model": tmp_path / "model"})
    assert names["rmse"] < 0.5
    assert [{each["film"] % 2 for each in row["recommendations"]} for row in names["best"]] == [{1}, {0}]
