"""The evaluators' saved form."""

import json

import pytest

from sparkps.ml import evaluation

OURS = [name for name in evaluation.__all__ if name not in ("ClusteringEvaluator", "Evaluator")]


@pytest.mark.parametrize("name", OURS)
def test_an_evaluator_is_saved_under_its_public_name(spark, tmp_path, name):
    cls = getattr(evaluation, name)
    cls(labelCol="truth").save(str(tmp_path / "saved"))
    (metadata,) = (tmp_path / "saved" / "metadata").glob("part-*")
    assert json.loads(metadata.read_text())["class"] == f"sparkps.ml.evaluation.{name}"
    assert cls.load(str(tmp_path / "saved")).getLabelCol() == "truth"
