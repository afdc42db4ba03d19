"""Our exponentials and logarithms, against decimal arithmetic and numpy."""

import math
from decimal import Decimal, localcontext

import numpy as np
import pytest

from sparkps.kernels import elementary

_DRAW = np.random.default_rng(0)
_SMALL = _DRAW.choice([-1, 1], 300) * 10 ** _DRAW.uniform(-30, 0, 300)
_EXPONENTS = np.concatenate([_DRAW.uniform(-745, 709.7, 500), _DRAW.uniform(-2, 2, 1500), _SMALL])
_POSITIVE = np.concatenate([10 ** _DRAW.uniform(-323, 308, 500), _DRAW.uniform(0.3, 3, 1500), 1 + _SMALL])
_EDGES = [0.0, 5e-324, -5e-324, 1.0, -1.0, -2.0, 709.78, 709.79, -745.1, -745.2, 1e308, -1e308, np.inf, -np.inf, np.nan]


@pytest.mark.parametrize(
    ("name", "exact", "values"),
    [
        ("exp", Decimal.exp, _EXPONENTS),
        ("expm1", lambda x: x.exp() - 1, _EXPONENTS),
        ("log", Decimal.ln, _POSITIVE),
        ("log1p", lambda x: (1 + x).ln(), np.concatenate([_DRAW.uniform(-1, 3, 1500), _SMALL, [1e17, 1e300]])),
    ],
)
def test_the_error_is_about_a_unit_in_the_last_place(name, exact, values):
    results = getattr(elementary, name)(values)
    with localcontext() as context:
        context.prec = 60
        errors = [
            abs(Decimal(result) - exact(Decimal(value))) / Decimal(math.ulp(result))
            for value, result in zip(values.tolist(), results.tolist(), strict=True)
        ]
    assert max(errors) < 1.5


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_the_ends_of_the_range_are_numpys(name):
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(_EDGES)
    np.testing.assert_allclose(getattr(elementary, name)(_EDGES), expected, rtol=5e-16)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p"])
def test_a_vectorized_loop_gives_the_bits_of_single_calls(name):
    values = _DRAW.uniform(0, 5, 200)
    one_by_one = [getattr(elementary, f"scalar_{name}")(value) for value in values]
    assert getattr(elementary, name)(values).tolist() == one_by_one


def test_the_result_has_the_shape_of_the_values():
    strided = np.arange(12, dtype=np.float32).reshape(3, 4).T[::2]
    np.testing.assert_allclose(elementary.exp(strided), np.exp(strided.astype(float)), rtol=5e-16)
    assert isinstance(elementary.log(2), float)
    assert elementary.log(np.empty((0, 3))).shape == (0, 3)


def test_softplus_does_not_overflow():
    values = np.append(_EXPONENTS, [-1e300, 1e300])
    np.testing.assert_allclose(elementary.softplus(values), np.logaddexp(0, values), rtol=1e-15, atol=1e-323)


def test_powers_are_numpys():
    bases = np.array([0, 1e-3, 0.999, 1, 7, 1e6])[:, None]
    exponents = np.array([0, 0.75, 1, 3])
    np.testing.assert_allclose(elementary.power(bases, exponents), bases**exponents, rtol=1e-14)
    one_by_one = [[elementary.scalar_power(base, exponent) for exponent in exponents] for base in bases[:, 0]]
    assert elementary.power(bases, exponents).tolist() == one_by_one


def test_the_cosine_takes_turns():
    turns = np.linspace(-1, 1, 401)
    results = [elementary.scalar_cos_turns(turn) for turn in turns]
    np.testing.assert_allclose(results, np.cos(2 * np.pi * turns), atol=1e-15)
    assert elementary.scalar_cos_turns(1e9 + 0.25) == 0
