"""The margins of linear models and factorization machines, as operators. `learn.linear.entries` has their keys."""

from collections.abc import Iterator
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.export.models import inexpressible
from sparkps.export.onnx.columns import Columns
from sparkps.export.onnx.graph import ONNX, Tensor
from sparkps.export.onnx.values import Strings, Terms, sums_by_row
from sparkps.jit import Array
from sparkps.learn.data.decoding import text_key, text_keys
from sparkps.learn.data.terms import MISSING_SUFFIX
from sparkps.learn.linear.entries import code_key
from sparkps.learn.linear.names import CODES
from sparkps.learn.linear.scorer import LinearScorer


class _Sums(NamedTuple):
    """For each row, some entries' values times their keys' coefficients."""

    terms: Tensor  # their sum
    squares: Tensor | None = None  # the sum of their squares, where a row may have several


def margins(scorer: LinearScorer, columns: Columns) -> Tensor:
    """Return the margins, (rows, outputs)."""
    groups = _of_vector(scorer, columns.vector) if columns.vector else _of_raw_columns(scorer, columns)
    factors = np.arange(scorer.outputs, scorer.rows.width)
    zeros = columns.graph.op("Expand", 0.0, columns.count.then([scorer.rows.width]))
    total = pairs = zeros
    for terms, squares in groups:
        pairs += terms * total  # Each group pairs with those before it, so that no large value is squared.
        total += terms
        if squares is not None:
            pairs += (terms * terms - squares) * 0.5
    linear = total.columns(np.arange(scorer.outputs)) + scorer.intercepts
    return linear + pairs.columns(factors).sum() if len(factors) else linear


def _of_vector(scorer: LinearScorer, vector: Tensor) -> Iterator[_Sums]:
    """Yield the slot whose terms are the largest, which may be far larger than their spread, and then the others."""
    keys = scorer.keys
    sizes = np.abs(scorer.baseline.at(keys, np.zeros(len(keys)))) * np.abs(scorer.coefficients[:, 1:]).sum(axis=1)
    is_largest = (sizes > 0) & (np.arange(len(keys)) == sizes.argmax()) if len(keys) else np.empty(0, bool)
    for own in filter(len, (keys[is_largest], keys[~is_largest])):
        values = vector.columns(own) - scorer.centres.at(own, np.zeros(len(own)))
        rows = scorer.rows_of(own)
        yield _Sums(values.op("MatMul", rows), (values * values).op("MatMul", rows * rows) if len(own) > 1 else None)


def _of_raw_columns(scorer: LinearScorer, columns: Columns) -> Iterator[_Sums]:
    width = len(columns.raw)
    is_hashed = (scorer.keys < 0) | (scorer.keys >= (2 + CODES) * width)
    if not np.isin(scorer.keys[is_hashed], scorer.names["key"].to_numpy()).all():
        raise inexpressible(ONNX, "a model that was saved without the strings behind its keys", "fit it again")
    for feature, values in columns.raw.items():
        known = scorer.names.filter(pc.field("column") == feature)["value"].drop_null().to_pylist()
        if isinstance(values, Strings):
            null = scorer.rows_of(np.array([text_key(None, feature)]))
            yield _Sums(values.codes(known).rows_in(np.vstack([_rows_of_strings(scorer, known, feature), null])))
        elif isinstance(values, Terms):
            yield _of_terms(scorer, values, known, feature, columns.count)
        else:
            yield _of_number(scorer, values, feature, width)
            if scorer.codes:
                origin = columns.features.origins.get(feature, 0)
                whole = [*map(float, range(CODES)), *(float(Decimal(text) - origin) for text in known)]
                rows = scorer.rows_of(np.array([code_key(value, feature, width) for value in whole]))
                codes = (values + 0.0).looked_up({value: code for code, value in enumerate(whole)}, len(whole))
                yield _Sums(codes.rows_in(np.pad(rows, ((0, 1), (0, 0)))))


def _of_number(scorer: LinearScorer, values: Tensor, feature: int, width: int) -> _Sums:
    number, missing = scorer.rows_of(np.array([feature, width + feature]))
    values = (values - float(scorer.centres.at(np.array(feature), 0.0))).column()
    return _Sums(values.is_nan().choose(missing, values * number))


def _of_terms(scorer: LinearScorer, terms: Terms, known: list[str], feature: int, count: Tensor) -> _Sums:
    known = list(filter(None, known))
    if terms.values is not None:
        known = list(dict.fromkeys(name.removesuffix(MISSING_SUFFIX) for name in known))
    rows, codes, values = terms.coded(known)
    products = codes.rows_in(_rows_of_strings(scorer, known, feature)) * values.column()
    if terms.values is not None:
        missing = _rows_of_strings(scorer, [name + MISSING_SUFFIX for name in known], feature)
        products = values.column().is_nan().choose(codes.rows_in(missing), products)
    return _Sums(*(sums_by_row(rows, own, count, scorer.rows.width) for own in (products, products * products)))


def _rows_of_strings(scorer: LinearScorer, strings: list[str], feature: int) -> Array:
    """Return the coefficients of a feature's strings, and then zeros for any other."""
    return np.pad(scorer.rows_of(text_keys(pa.array(strings, pa.large_string()), feature)), ((0, 1), (0, 0)))
