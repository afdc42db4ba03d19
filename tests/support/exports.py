"""Scoring exported models as their servers would, by the conventions that docs/serving.md states."""

import lightgbm
import numpy as np
import onnx
import onnxruntime
import pyarrow as pa

import sparkps.export
from sparkps.learn.data.local_frames import column_of

_NULLS = {"tensor(double)": np.nan, "tensor(string)": "", "tensor(int64)": np.iinfo(np.int64).min}
_TYPES = {"tensor(double)": np.float64, "tensor(string)": object, "tensor(int64)": np.int64}


def onnx_session(model, folder):
    path = folder / "model.onnx"
    sparkps.export.to_onnx(model, path)
    onnx.checker.check_model(path, full_check=True)
    assert {node.domain for node in onnx.load(path).graph.node} <= {"", "ai.onnx.ml"}
    return onnxruntime.InferenceSession(path)


def onnx_outputs(session, table):
    """Return the outputs by name, for an Arrow table or a matrix."""
    if isinstance(table, np.ndarray):
        feed = {session.get_inputs()[0].name: table.astype(np.float64)}
    else:
        feed = {given.name: _input(table, given) for given in session.get_inputs()}
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, feed), strict=True))


def _input(table, given):
    column = column_of(table, given.name.removesuffix(".values"))
    if pa.types.is_temporal(column.type):
        column = column.cast(pa.timestamp("us", getattr(column.type, "tz", None))).cast(pa.int64())
    null = _NULLS[given.type]
    rows = column.to_pylist()
    if len(given.shape) == 1:
        return np.array([null if value is None else value for value in rows], _TYPES[given.type])
    if pa.types.is_map(column.type):
        rows = [[pair[given.name.endswith(".values")] for pair in row or ()] for row in rows]
    is_vector = isinstance(given.shape[1], int)
    width = given.shape[1] if is_vector else max((len(row or ()) for row in rows), default=0)
    padded = np.full((len(rows), width), 0 if is_vector else null, _TYPES[given.type])
    for cells, row in zip(padded, rows, strict=True):
        cells[: len(row or ())] = [null if value is None else value for value in row or ()]
    return padded


def assert_onnx_agrees(predictor, table, folder, model=None):
    session = onnx_session(model or predictor, folder)
    found = onnx_outputs(session, table)
    expected = predictor.output_columns(table)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[name], values, rtol=1e-8, atol=1e-8)
        else:
            np.testing.assert_array_equal(found[name], values)
    return session


def assert_lightgbm_agrees(predictor, frame, folder, categorical=(), model=None):
    """Check a pandas frame or a matrix. Return the booster, and what it was given."""
    sparkps.export.to_lightgbm(model or predictor, folder / "model.txt")
    booster = lightgbm.Booster(model_file=folder / "model.txt")
    given = frame
    if not isinstance(frame, np.ndarray):
        given = frame.astype(dict.fromkeys([*frame.select_dtypes(object), *categorical], "category"))
    np.testing.assert_allclose(booster.predict(given, raw_score=True), predictor.margins(frame).squeeze(), atol=1e-9)
    expected = predictor.predict_proba(frame) if predictor.learned else predictor.predict(frame)
    if predictor.learned and predictor.scorer.outputs == 1:
        expected = expected[:, predictor.layout.pair[1]]
    np.testing.assert_allclose(booster.predict(given), expected, rtol=1e-9, atol=1e-12)
    return booster, given
