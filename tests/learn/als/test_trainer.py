"""ALS's fits, on threads."""

import threading
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import sparkps as ps
from sparkps.learn.als import blocks, ids
from sparkps.learn.als.equations import Equations
from tests.support import ratings, services
from tests.support.ratings import fit, rmse

RATED = ratings.table(4000)


def by_the_book(start, rated, iterations, reg, alpha):
    """Return the users' and the items' factors, after iterations on dense matrices that begin at the same users."""
    users, items = ratings.factors(start)
    sides = [np.array(list(side.values())) for side in (users, items)]
    at = [np.searchsorted(list(side), rated[name]) for side, name in ((users, "user"), (items, "item"))]
    values = rated["rating"].to_numpy().astype(float)
    for side in [1, 0] * iterations:
        other = sides[1 - side]
        for number in range(len(sides[side])):
            y, r = other[at[1 - side][at[side] == number]], values[at[side] == number]
            matrix, target, count = y.T @ y, r @ y, len(r)
            if alpha is not None:
                confidences = alpha * abs(r)
                matrix = other.T @ other + (y.T * confidences) @ y
                target, count = (1 + confidences) * (r > 0) @ y, (r > 0).sum()
            sides[side][number] = np.linalg.solve(matrix + reg * count * np.eye(len(matrix)), target)
    return sides


@pytest.mark.parametrize("alpha", [None, 3.0], ids=["explicit", "implicit"])
def test_a_fit_is_the_textbooks_even_with_split_ids(monkeypatch, alpha):
    monkeypatch.setattr(blocks, "_PIECE_ROWS", 50)
    rated = RATED.set_column(2, "rating", pa.array(np.round(RATED["rating"].to_numpy() - 2.5)))  # with 0 and below
    params = {"implicitPrefs": alpha is not None, "alpha": alpha or 1, "regParam": 0.2}
    start, _ = fit(rated, maxIter=0)
    model, losses = fit(rated, 3, **params)
    users, items = by_the_book(start, rated, 3, 0.2, alpha)
    for found, expected in zip(ratings.factors(model), (users, items), strict=True):
        np.testing.assert_allclose(list(found.values()), expected, atol=2e-5)
    predictions, r = model.predict(rated).astype(float), rated["rating"].to_numpy()
    loss = np.sum((predictions - r) ** 2)
    if alpha:
        rated_terms = (1 + alpha * abs(r)) * (predictions - (r > 0)) ** 2 - predictions**2
        loss = rated_terms.sum() + np.sum((users @ items.T) ** 2)
    assert losses[-1] == pytest.approx(loss / len(rated), rel=1e-4)


@pytest.mark.parametrize(
    ("workers", "store"),
    [
        (3, {"num_shards": 2}),
        (2, {"num_shards": 3, "settings": {"workerMemory": "100k"}}),
        (5, {"placement": "workers", "settings": {"workerMemory": "100k"}}),
    ],
)
def test_the_model_depends_on_no_order_placement_or_memory(monkeypatch, workers, store):
    monkeypatch.setattr(blocks, "_PIECE_ROWS", 50)
    rated = ratings.with_strings(RATED)
    shuffled = pa.Table.from_batches(rated.take(np.random.default_rng(0).permutation(len(rated))).to_batches(300))
    memories = []
    model, _ = fit(shuffled, workers, store=store, spy=lambda worker: memories.append(worker.memory))
    assert model.to_data().tables == fit(rated)[0].to_data().tables
    assert all(bool(memory.spilled_bytes) == ("settings" in store) for memory in memories)


def test_the_seed_decides_the_model():
    first, again, other = (fit(RATED, 2, implicitPrefs=True, seed=seed)[0].user_factors for seed in (-1, -1, 2))
    assert first == again != other


def test_nonnegative_factors_fit_nearly_as_well():
    model, _ = fit(RATED, nonnegative=True, maxIter=10)
    assert min(row.min() for side in ratings.factors(model) for row in side.values()) == 0
    assert rmse(model, RATED) < 1.1 * rmse(fit(RATED, maxIter=10)[0], RATED)


@pytest.mark.parametrize("huge", ["item", "user"])
def test_one_id_with_half_of_the_ratings_is_work_for_all_workers(monkeypatch, huge):
    def count(equations, offsets, *others, accumulate=Equations.accumulate):
        summed[threading.get_ident()] += offsets[-1] - offsets[0]
        accumulate(equations, offsets, *others)

    summed = Counter()
    monkeypatch.setattr(Equations, "accumulate", count)
    everybody = np.tile(np.arange(60_000), 2)
    ids_of_few = np.append(np.zeros(60_000, int), np.random.default_rng(0).integers(1, 3000, 60_000))
    columns = {"user": everybody, "item": everybody, huge: ids_of_few, "rating": np.ones(120_000, np.float32)}
    fit(pa.table(columns), 4, store={"placement": "workers"}, maxIter=1)
    assert len(summed) == 4
    assert sum(summed.values()) == 2 * 120_000
    assert max(summed.values()) < 1.1 * 60_000  # A worker that had the whole id would sum 105,000 ratings.


def test_more_workers_than_rows_and_the_extreme_ids():
    rated = pa.table({"user": [-(2**63), 2**63 - 1], "item": [2**53 + 1, 2**53], "rating": [2.0, 4.0]})
    model, _ = fit(rated, 4, regParam=1e-4)
    np.testing.assert_allclose(model.predict(rated), [2, 4], rtol=1e-3)
    assert model.item_factors["id"].to_pylist() == [2**53, 2**53 + 1]


@pytest.mark.parametrize("scale", [1e-3, 1e9])
def test_ratings_of_any_scale_fit_without_a_penalty(scale):
    rated = RATED.set_column(2, "rating", pa.array(scale * RATED["rating"].to_numpy()))
    assert rmse(fit(rated, regParam=0.0, maxIter=10)[0], rated) < 0.35 * scale


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"user": [1, None]}, ps.DataError, "'user' has a null or NaN id"),
        ({"item": [1.0, np.nan]}, ps.DataError, "'item' has a null or NaN id"),
        ({"item": ["a", None]}, ps.DataError, "'item' has a null or NaN id"),
        ({"item": [1.0, 2.5]}, ps.DataError, "'item' must be whole numbers of 64 bits.*2.5"),
        ({"item": [1.0, 1e19]}, ps.DataError, "'item' must be whole numbers of 64 bits"),
        ({"item": [1.0, 2.0**63]}, ps.DataError, "'item' must be whole numbers of 64 bits"),
        ({"rating": [1.0, None]}, ps.DataError, "'rating' has a rating that is null"),
        ({"rating": [1.0, np.nan]}, ps.DataError, "'rating' has a rating that is null"),
        ({"rating": [1.0, 1e300]}, ps.DataError, "too great for a float"),
        ({"rating": [1.0, 1e30]}, ps.DivergedError, "iteration 1; scale the ratings down"),
    ],
)
def test_bad_rows_are_refused(change, kind, message):
    with pytest.raises(kind, match=message):
        fit(pa.table({"user": [1, 2], "item": [1, 2], "rating": [1.0, 2.0]} | change), 2)


def test_no_rows_are_refused():
    with pytest.raises(ps.DataError, match="no rows"):
        fit(RATED[:0], 2)


@pytest.mark.parametrize("workers", [1, 2])
def test_two_strings_with_one_hash_are_never_taken_for_each_other(monkeypatch, workers):
    for module in ("ids", "factors"):  # The hash is now the first letter's.
        monkeypatch.setattr(
            f"sparkps.learn.als.{module}.text_keys",
            lambda strings, salt, real=ids.text_keys: real(pa.compute.utf8_slice_codeunits(strings, 0, 1), salt),
        )
    rated = pa.table({"user": ["ann", "amy"], "item": [1, 2], "rating": [1.0, 2.0]})
    with pytest.raises(ps.DataError, match="'ann' and 'amy' in column 'user' have the same 64-bit hash"):
        fit(rated, workers)
    first, _ = fit(rated[:1])
    assert np.isnan(first.predict({"user": ["ann", "amy"], "item": [1, 1]})).tolist() == [False, True]
    with pytest.raises(ps.DataError, match="same 64-bit hash"):
        fit(rated[1:], workers, first)


def test_the_error_on_movielens_is_mllibs():
    train, test = ratings.movielens(services.movielens())
    # MLlib's `ALS(rank=10, regParam=0.1)` has 0.916 on these rows.
    assert rmse(fit(train, 2, rank=10, maxIter=10)[0], test) == pytest.approx(0.916, rel=0.01)
