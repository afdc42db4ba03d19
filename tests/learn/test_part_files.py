"""Partitioned models without Spark, held to the same models collected. A small limit makes a small model too large."""

import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.fs
import pytest
import scipy.sparse

import sparkps as ps
import sparkps.ml
from sparkps.io import row_files
from sparkps.io.directory import Directory
from sparkps.learn import formats
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit
from sparkps.learn.trainer import Resources
from sparkps.ml import FMClassifier, FMRegressor, LinearRegression, LogisticRegression, Word2Vec
from sparkps.spark.run.snapshot_schedule import SnapshotSchedule
from sparkps.store.lending import Lending
from tests.support.large_models import (
    LABELS,
    STEPS,
    TABLE,
    TEXT,
    WORDS,
    assert_same_synonyms,
    make_parts_small,
    rows_of,
)
from tests.support.paths import ROOT
from tests.support.sparkless import fit

SAVED = ROOT / "tests" / "saved" / "format-2"
NEW = rows_of(400, 1, range(500))[0]
NEW.loc[::7, "hour"] = np.nan  # It never was in training.
SENTENCES = [*TEXT[:60], [], None, ["unheard", None, "w1"]]


@pytest.fixture(autouse=True)
def _small_parts(monkeypatch):
    make_parts_small(monkeypatch)


def fit_with(model_limit, estimator, x, y, shards=3, placement="driver"):
    def limited_trainer(label_spec):
        trainer = estimator._trainer(label_spec)
        return SimpleNamespace(start=lambda store, _: trainer.start(store, Resources(model_limit=model_limit)))

    limited = estimator.copy()
    limited._trainer = limited_trainer
    return fit(limited, x, y, workers=2, shards=shards, placement=placement)[0]


def fit_words(model_limit, shards=3):
    with ps.ParameterStore(num_shards=shards) as store:
        training = Word2Vec(**WORDS)._trainer().start(store, Resources(model_limit=model_limit))
        return training.collect(store.run(pa.table({"words": TEXT}), training.work, 2))[0]


def into(folder):
    return ModelLimit(100, Directory(folder), True)


def assert_same_model(partitioned, whole, rows):
    files = partitioned.parts.files
    assert len(files) > len({file.shard for file in files}) > 1
    stored = pa.Table.from_batches(map(partitioned.parts.read, files)).sort_by("key")
    keys = stored["key"].to_numpy()
    assert np.isin(whole.scorer.keys, keys).all()
    values, curvatures = (row_files.as_matrix(stored[name].combine_chunks()) for name in ("coefficient", "curvature"))
    np.testing.assert_allclose(values, whole.scorer.rows_of(keys), rtol=1e-12, atol=1e-14)
    np.testing.assert_allclose(curvatures, whole.scorer.curvature.rows_of(keys), rtol=1e-6)
    np.testing.assert_allclose(partitioned.margins(rows), whole.margins(rows), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize(
    ("kind", "labels", "params"),
    [
        (LogisticRegression, "two", {"maxIter": 8, "regParam": 0.005, "elasticNetParam": 0.1}),
        (LogisticRegression, "three", {"maxIter": 8}),
        (LogisticRegression, "three", {"solver": "ftrl", "regParam": 0.005, "elasticNetParam": 0.5, **STEPS}),
        (LogisticRegression, "two", {"solver": "adam", "fitIntercept": False, **STEPS}),
        (LinearRegression, "number", {"solver": "sgd", **STEPS}),
        (FMClassifier, "two", {"solver": "lbfgs", "maxIter": 8, "factorSize": 3}),
        (FMRegressor, "number", STEPS),
    ],
)
def test_parts_hold_the_model_that_would_be_collected(kind, labels, params, tmp_path):
    partitioned, whole = (
        fit_with(model_limit, kind(**params), TABLE, LABELS[labels]) for model_limit in (into(tmp_path), NO_LIMIT)
    )
    assert_same_model(partitioned, whole, NEW)


@pytest.mark.parametrize(
    "params", [{"maxIter": 8}, {"solver": "ftrl", "regParam": 0.005, "elasticNetParam": 0.5, **STEPS}]
)
def test_shards_in_the_workers_write_parts_and_send_the_store_no_rows(params, tmp_path, monkeypatch):
    estimator = LogisticRegression(**params)
    whole = fit_with(NO_LIMIT, estimator, TABLE, LABELS["two"], 1, "workers")
    monkeypatch.setattr(SnapshotSchedule, "is_due", lambda *_: False)
    monkeypatch.setattr(Lending, "return_rows", None)
    assert_same_model(fit_with(into(tmp_path), estimator, TABLE, LABELS["two"], 1, "workers"), whole, NEW)


def test_a_model_whose_tables_would_not_fit_the_driver_is_refused_before_training():
    with pytest.raises(ps.LimitError, match=r"^the model would take.*checkpointDir.*maxTableBytes"):
        fit_with(ModelLimit(2**40, None, True, 2000), LogisticRegression(), TABLE, LABELS["two"], 1, "workers")


def test_parts_keep_the_centres_of_columns_that_vary_little_about_large_values(tmp_path):
    times = TABLE.assign(age=1.7e9 + TABLE.age, hour=1.7e9 + TABLE.hour / 7)
    limits = (into(tmp_path / "fit"), NO_LIMIT)
    partitioned, whole = (
        fit_with(model_limit, FMRegressor(**STEPS), times, LABELS["number"]) for model_limit in limits
    )
    assert len(whole.scorer.centres.keys) == 2
    formats.write(Directory(tmp_path / "saved"), formats.Saved({"model": partitioned}, None))
    assert_same_model(ps.load(tmp_path / "saved"), whole, times)
    listed = whole.scorer.with_origins(whole.features, {})
    for predictor in (partitioned, whole):
        np.testing.assert_allclose(predictor.scorer.plain_intercepts(predictor.features), listed.intercepts, rtol=1e-9)


def test_parts_of_vectors_score_sparse_dense_and_empty_rows(tmp_path):
    x = scipy.sparse.random(600, 400, 0.01, random_state=0, format="csr")
    y = LABELS["two"][:600]
    estimator = LogisticRegression(maxIter=5)
    partitioned, whole = (fit_with(model_limit, estimator, x, y) for model_limit in (into(tmp_path), NO_LIMIT))
    for rows in (x, x[:5].toarray(), scipy.sparse.csr_matrix((3, 400))):
        assert_same_model(partitioned, whole, rows)


@pytest.mark.parametrize(("kind", "params"), [(LinearRegression, {"solver": "lbfgs"}), (FMRegressor, STEPS)])
def test_a_fit_in_parts_continues_from_a_model_in_memory_or_in_parts(kind, params, tmp_path):
    def continued(first, model_limit):
        estimator = kind(initialModel=kind.model_class.from_predictor(first, "first"), decay=0.9, **params)
        return fit_with(model_limit, estimator, TABLE, LABELS["number"], shards=2)

    in_parts, in_memory = (
        fit_with(limit, kind(**params), NEW, LABELS["number"][:400]) for limit in (into(tmp_path / "a"), NO_LIMIT)
    )
    formats.write(Directory(tmp_path / "saved"), formats.Saved({"model": in_parts}, None))
    whole = continued(in_memory, NO_LIMIT)
    assert_same_model(continued(in_memory, into(tmp_path / "b")), whole, NEW)
    assert_same_model(continued(ps.load(tmp_path / "saved"), into(tmp_path / "c")), whole, NEW)
    with pytest.raises(ps.LimitError, match="continuing without a checkpointDir"):
        continued(in_parts, NO_LIMIT)
    for _ in range(2):  # The second time, it replaces the files that it reads.
        formats.write(Directory(tmp_path / "served"), formats.Saved({"model": in_parts.for_serving()}, None), True)
        in_parts = ps.load(tmp_path / "served")
        assert in_parts.parts.read(in_parts.parts.files[0]).schema.names == ["key", "coefficient"]
        np.testing.assert_allclose(in_parts.margins(NEW), in_memory.margins(NEW), rtol=1e-12)
    assert_same_model(continued(in_parts, into(tmp_path / "d")), continued(in_memory.for_serving(), NO_LIMIT), NEW)


def test_the_limit_counts_each_key_once_and_refuses_before_any_step(tmp_path):
    x = scipy.sparse.random(600, 400, 0.2, random_state=0, format="csr")
    y = LABELS["two"][:600]
    estimator = LogisticRegression(**STEPS)
    size = 401 * 20  # with the intercept
    assert fit_with(ModelLimit(size + 99, Directory(tmp_path / "a"), True), estimator, x, y).parts is None
    assert fit_with(ModelLimit(size - 1, Directory(tmp_path / "b"), False), estimator, x, y).parts
    assert fit_with(ModelLimit(1, None, False), estimator, x, y).parts is None
    assert os.listdir(tmp_path) == ["b"]
    diverging = LinearRegression(solver="sgd", stepSize=1e9)
    with pytest.raises(ps.DivergedError):
        fit_with(NO_LIMIT, diverging, x, y)
    for attempt in (lambda model_limit: fit_with(model_limit, diverging, x, y), fit_words):
        with pytest.raises(ps.LimitError, match=r"^the model would .*checkpointDir.*spark\.sparkps\.maxModelBytes"):
            attempt(ModelLimit(100, None, True))


def test_a_full_disk_leaves_no_parts(tmp_path, monkeypatch):
    def fill_the_disk(self, name, content, write=Directory.write):
        if name == "part-00001-00001.arrow":
            raise ps.StorageError("No space left on device")
        return write(self, name, content)

    monkeypatch.setattr(Directory, "write", fill_the_disk)
    with pytest.raises(ps.StorageError, match="No space"):
        fit_with(into(tmp_path), FMRegressor(**STEPS), TABLE, LABELS["number"])
    assert not os.listdir(tmp_path)


def test_words_in_parts_answer_as_collected_ones_do(tmp_path):
    partitioned, whole = fit_words(into(tmp_path)), fit_words(NO_LIMIT)
    assert os.listdir(tmp_path) == ["data"]
    assert len(partitioned.parts.files) > 3
    assert (len(partitioned), sorted(partitioned), repr(partitioned)) == (len(whole), sorted(whole), repr(whole))
    assert "unheard" not in partitioned
    np.testing.assert_array_equal([partitioned[word] for word in whole], whole.vectors)
    np.testing.assert_array_equal(partitioned.embed(SENTENCES), whole.embed(SENTENCES))
    for query, count in (("w1", 5), ("w9", 1000), (np.ones(6), 1), (np.zeros(6), 40)):
        assert_same_synonyms(partitioned.synonyms(query, count), whole.synonyms(query, count))
    with pytest.raises(ps.ArgumentError, match="isn't in the vocabulary"):
        partitioned.synonyms("unheard", 1)
    for needs_all in (
        lambda: partitioned.vectors,
        partitioned.to_table,
        lambda: partitioned.save_text(tmp_path / "text"),
    ):
        with pytest.raises(ps.LimitError, match=r"whole model.*getVectors.*maxModelBytes"):
            needs_all()


def test_models_of_format_2_still_open():
    """These folders are never written again: each later release must score them as the one that saved them did."""
    rows = pd.read_json(SAVED / "rows.json", precise_float=True)
    np.testing.assert_allclose(ps.load(SAVED / "factors").margins(rows)[:, 0], rows["factors"], atol=1e-9)
    np.testing.assert_allclose(ps.load(SAVED / "words").embed(rows), rows["words"].tolist(), atol=1e-9)


def test_parts_dir_keeps_the_options_that_reach_it():
    uri = f"{(SAVED / 'words').as_uri()}?use_mmap"
    assert sparkps.ml.Word2VecModel.from_predictor(ps.load(uri), "words").partsDir == uri


def test_a_damaged_or_missing_part_is_refused_by_name(tmp_path):
    folder = shutil.copytree(SAVED / "factors", tmp_path / "model")
    rows = pd.read_json(SAVED / "rows.json")
    part = folder / "data" / "part-00001-00000.arrow"
    content = bytearray(part.read_bytes())
    content[len(content) // 2] ^= 1
    part.write_bytes(content)
    with pytest.raises(ps.DataError, match=r"part-00001-00000\.arrow doesn't match its checksum"):
        ps.load(folder).margins(rows)
    part.unlink()
    with pytest.raises(ps.DataError, match=r"part-00001-00000\.arrow is missing"):
        ps.load(folder)


@pytest.mark.parametrize("executor", [False, True])
def test_remote_parts_are_copied_once(executor, tmp_path, monkeypatch):
    def load_as_remote():
        predictor = ps.load(folder)
        predictor.parts.folder.system.system = pa.fs.SubTreeFileSystem("/", pa.fs.LocalFileSystem())
        predictor.parts.folder.root = str(folder)[1:]
        return predictor

    folder = shutil.copytree(SAVED / "factors", tmp_path / "model")
    rows = pd.read_json(SAVED / "rows.json")
    scratch = tmp_path / ("blockmgr-1" if executor else "temp")
    scratch.mkdir()
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(scratch))
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    first, second = load_as_remote(), load_as_remote()
    expected = first.margins(rows)
    np.testing.assert_allclose(expected[:, 0], rows["factors"], atol=1e-9)
    shutil.rmtree(folder)
    np.testing.assert_array_equal((second if executor else first).margins(rows), expected)
    assert bool(os.listdir(scratch)) == executor
