"""Turning a categorical feature's values into codes: their places among its categories, or else the next number."""

import numpy as np
import pyarrow as pa

from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex
from sparkps.learn.data.decoding import text_keys


def index_of_strings(categories: list[str]) -> KeyIndex:
    """Return what `text_codes` needs of a feature's categories. Strings go by their keys, as they do in training."""
    return KeyIndex.of(text_keys(pa.array(categories, pa.large_string()), 0))


def text_codes(text: pa.Array, categories: KeyIndex) -> Array:
    """Return each string's code, and NaN for a null."""
    places = categories.find(text_keys(text, 0))
    codes = np.where(places < 0, categories.size, places).astype(np.float32)
    if text.null_count:
        codes[text.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return codes


def number_codes(values: Array, categories: Array) -> Array:
    """Return each number's code among the ascending `categories`, and NaN for NaN."""
    places = np.searchsorted(categories, values)
    listed = categories.take(places, mode="clip") == values if len(categories) else False
    return np.where(np.isnan(values), np.nan, np.where(listed, places, len(categories)))
