"""What saved models and streams record for further learning keeps opening. These folders are never written again."""

import json
import shutil

import numpy as np
import pytest

import sparkps as ps
from sparkps.ml import LogisticRegression
from tests.support.saved_models import SAVED
from tests.support.streams import Stream, clicks

FOLDER = SAVED / "records-1"
RECORDED = json.loads((FOLDER / "scores.json").read_text())


@pytest.mark.parametrize(
    ("kind", "record"), [("linear", "curvature"), ("factors", "curvature"), ("glm", "seen"), ("trees", "seen")]
)
def test_a_model_opens_with_the_record_of_its_rows(kind, record):
    model = ps.load(FOLDER / kind)
    np.testing.assert_allclose(model.margins(RECORDED["rows"]), RECORDED["scores"][kind], atol=1e-9)
    assert getattr(model.scorer, record) is not None


def test_a_recommender_opens_with_the_record_of_its_ratings():
    model = ps.load(FOLDER / "als")
    np.testing.assert_allclose(model.predict(RECORDED["pairs"]), RECORDED["scores"]["als"], atol=1e-6)
    assert "seen" in model.to_data().tables["users"].schema.names


def test_a_stream_goes_on_from_its_checkpoint(tmp_path):
    rows = clicks(50, 3, (5,))
    stream = Stream(LogisticRegression(), shutil.copytree(FOLDER / "stream", tmp_path / "stream"), rows)
    np.testing.assert_allclose(stream.model().margins(RECORDED["rows"]), RECORDED["scores"]["stream"], atol=1e-9)
    assert [batch["batchId"] for batch in stream.learn(rows).history] == [0, 1, 2]
    assert stream.model().scorer.curvature.seen.rows == 350
