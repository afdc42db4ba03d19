import math

import pytest

from tests.support.guides import run_examples


@pytest.mark.cluster
def test_the_examples_run_and_a_restart_without_new_rows_has_the_model(spark, tmp_path):
    names = run_examples("docs/streaming.md", spark, {name: tmp_path / name for name in ("views", "clicks-checkpoint")})
    losses = [batch["loss"] for batch in names["online"].history]
    assert losses == [pytest.approx(math.log(2)), pytest.approx(0.55, abs=0.04), pytest.approx(0.55, abs=0.04)]
    assert names["online"].latestModel().coefficientTable().equals(names["model"].coefficientTable())
