import pytest

import sparkps as ps
from tests.support.guides import run_examples


@pytest.mark.slow
def test_the_examples_run_and_each_day_counts_once(spark, tmp_path):
    paths = {name: tmp_path / name for name in ("clicks-model", "clicks-served")}
    names = run_examples("docs/retraining.md", spark, paths)
    assert names["model"].predictor().scorer.curvature.seen.rows == 12_000
    served = ps.load(paths["clicks-served"])
    assert served.scorer.curvature is None
    rows = {"user": ["user 1"] * 2, "ad": ["ad 1", "ad 19"], "title_length": [4, 5]}
    assert served.predict(rows).tolist() == [0, 1]
