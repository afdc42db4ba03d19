import numpy as np
import pytest

from tests.support.guides import run_examples


@pytest.mark.cluster
def test_the_examples_run_and_calibration_undoes_the_class_weights(spark):
    names = run_examples("docs/trusting.md", spark)
    sample = names["sample"]
    before, after = (names[name].predictor().predict_proba(sample)[:, 1] for name in ("model", "calibrated"))
    assert np.mean(before) > 0.4
    assert np.mean(after) == pytest.approx(sample.churn.mean(), abs=0.002)
