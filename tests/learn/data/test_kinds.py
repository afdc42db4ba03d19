"""Each kind of column, from a local table to a model's features."""

import json
from dataclasses import replace
from datetime import date, datetime, timezone
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sparkps as ps
from sparkps.learn.data import kinds
from sparkps.learn.data.features import Features, Slots
from sparkps.learn.data.kinds.times import DATE, TIMESTAMP
from sparkps.learn.data.one_row import RowEncoder
from sparkps.learn.data.steps import SEPARATORS
from sparkps.learn.data.time_zones import SECOND, time_zone
from tests.support import raw_tables, sparkless

pytestmark = pytest.mark.oldest


def features_of(kind, values, **fields):
    """Return each row's features of one column, once it is checked that a batch and a single row give the same."""
    features = replace(Features.of_columns(["x"], [kind]), **fields)
    chunk = sparkless.only_chunk(pd.DataFrame({"x": values}) if isinstance(values, list) else {"x": values}, features)
    rows = [{} for _ in range(len(values))]
    for number, row in enumerate(rows):
        for position in range(chunk.width):
            if position in chunk.terms:
                terms = chunk.terms[position]
                own = slice(*terms.offsets[number : number + 2])
                row[position] = list(
                    zip(terms.names.take(terms.codes[own]).to_pylist(), terms.values[own], strict=True)
                )
            else:
                row[position] = (
                    chunk.text[position][number].as_py() if position in chunk.text else chunk.matrix[number, position]
                )
    singles = values.to_pylist() if isinstance(values, pa.Array) else values
    np.testing.assert_equal([RowEncoder(features).features_of({"x": value}) for value in singles], rows)
    return [row[0] if len(row) == 1 else list(row.values()) for row in rows]


def test_a_columns_further_features_follow_those_of_all_columns():
    features = Features.of_columns(["day", "shop"], [DATE, kinds.TEXT])
    assert features.names == {0: "day", 1: "shop", 2: "day.weekday", 3: "day.month"}
    assert (features.column_names, features.owners, features.reported) == (["day", "shop"], [0, 1, 0, 0], 2)
    assert features.with_column_names(["a", "b"]).names[3] == "a.month"


def test_the_description_survives_json_and_a_reader_that_lacks_a_kind_refuses_it():
    saved = json.loads(json.dumps(raw_tables.FEATURES.to_json()))
    assert Features.from_json(saved) == raw_tables.FEATURES
    saved["kinds"][0][1] = "pictures"
    with pytest.raises(ps.DataError, match="reads a column as 'pictures', which this version of sparkps can't"):
        Features.from_json(saved)


@pytest.mark.parametrize(
    "values",
    [
        [datetime(2024, 7, 1, 11, 30, tzinfo=timezone.utc), None],
        [datetime(2024, 7, 1, 20, 30, tzinfo=ZoneInfo("Asia/Tokyo")), None],
        [datetime(2024, 7, 1, 7, 30), None],
        [pd.Timestamp("2024-07-01 07:30"), pd.NaT],
        np.array(["2024-07-01T07:30", "NaT"], "M8[ns]"),
        pa.array([1719833400, None], pa.timestamp("s", "Europe/Oslo")),
        ["2024-07-01T07:30:00", None],
        ["2024-07-01T11:30:00.000000999Z", None],
        ["2024-07-01 13:30:00+02:00", None],
    ],
)
def test_a_timestamp_is_read_on_the_clocks_of_the_models_zone(values):
    found = features_of(TIMESTAMP, values, zone=time_zone("America/New_York"))
    np.testing.assert_equal(found, [[19905.3125, "7", "Monday", "July"], [np.nan, None, None, None]])


def test_a_list_may_mix_dates_and_times_with_and_without_a_zone():
    mixed = [date(2025, 1, 1), datetime(2025, 1, 1, 12, tzinfo=timezone.utc), datetime(2025, 1, 1, 7), None]
    found = features_of(TIMESTAMP, mixed, zone=time_zone("America/New_York"))
    assert [hour for _, hour, _, _ in found] == ["0", "7", "7", None]


def test_a_date_is_the_same_as_any_time_of_its_day():
    expected = [[-1.0, "Wednesday", "December"], [2932896.0, "Friday", "December"]]
    assert features_of(DATE, [date(1969, 12, 31), date(9999, 12, 31)]) == expected
    assert features_of(DATE, np.array(["1969-12-31"], "M8[D]")) == expected[:1]
    assert features_of(DATE, [datetime(1969, 12, 31, 23, 59)]) == expected[:1]


@pytest.mark.parametrize("name", ["Europe/London", "Australia/Lord_Howe", "Africa/Casablanca", "Pacific/Apia"])
def test_a_zones_table_has_its_offsets_to_the_second(name):
    zone = time_zone(name)
    drawn = np.random.default_rng(0).integers(-(10**9), 4 * 10**9, 500)
    seconds = np.concatenate([zone.changes, np.subtract(zone.changes, 1), drawn])
    offsets = [
        datetime.fromtimestamp(second, ZoneInfo(name)).utcoffset().total_seconds() for second in seconds.tolist()
    ]
    np.testing.assert_array_equal(zone.clock_times(seconds * SECOND), (seconds + offsets) * SECOND)


def test_a_zone_may_be_an_offset_in_any_of_sparks_spellings():
    spellings = {"+05:30": 19800, "GMT-8": -28800, "UTC+0100": 3600, "JST": 32400, "Z": 0, "Etc/UTC": 0}
    assert {name: time_zone(name).offsets[-1] for name in spellings} == spellings
    with pytest.raises(ps.ArgumentError, match=r"'NET'; set spark\.sql\.session\.timeZone to a region"):
        time_zone("NET")


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (pd.array([2**63 - 1, None, -(2**63)], "Int64"), [str(2**63 - 1), None, str(-(2**63))]),
        (np.array([2**64 - 1], np.uint64), [str(2**64 - 1)]),
        ([2.0**53 - 1, np.nan, -0.0], [str(2**53 - 1), None, "0"]),
        ([Decimal("12.00"), Decimal("0.00")], ["12", "0"]),
        (["12", None], ["12", None]),
        ([True, False], ["1", "0"]),
    ],
)
def test_an_id_is_its_digits_in_any_type(values, expected):
    assert features_of(kinds.IDS, values) == expected


@pytest.mark.parametrize(
    ("kind", "values", "message"),
    [
        (kinds.IDS, pd.Series([2**53 + 1, None]), "as a float, which may have lost its last digits"),
        (kinds.IDS, np.array([2**24], np.float32), "as a float, which may have lost its last digits"),
        (kinds.ID_TAGS, [[2.0**60, np.nan]], "as a float, which may have lost its last digits"),
        (kinds.IDS, [1.5], "has the value 1.5, but ids must be whole numbers"),
        (kinds.IDS, [Decimal("1.5")], "has a fraction"),
        (TIMESTAMP, [1719833400], "is int64, but the model learned it as timestamps"),
        (DATE, ["1 July"], "has strings, but the model learned it as dates"),
        (kinds.TAGS, ["a,b"], "is string, but the model learned it as tags"),
        (kinds.MAP, [{"a": "many"}], "but the model learned it as maps"),
        (kinds.MAP, [5, {"a": 1}], "has a value that is no map"),
        (kinds.SLOTS, [[1.0, 2.0]], "has a vector of size 2, where 3 is expected"),
    ],
)
def test_what_cant_be_read_exactly_is_refused_in_a_batch_and_in_one_row(kind, values, message):
    features = replace(Features.of_columns(["x"], [kind]), slots={0: Slots(3, {})})
    with pytest.raises(ps.DataError, match=f"column 'x' .*{message}"):
        sparkless.only_chunk(pd.DataFrame({"x": values}), features)
    with pytest.raises(ps.DataError, match=f"column 'x' .*{message}"):
        RowEncoder(features).features_of({"x": values[0]})


def test_tags_are_a_set_and_a_null_is_an_empty_one():
    found = features_of(kinds.TAGS, [["b", "a", "b", None, ""], [], None, {"c"}, np.array(["d"], object)])
    assert found == [[("b", 1), ("a", 1)], [], [], [("c", 1)], [("d", 1)]]
    assert features_of(kinds.ID_TAGS, [[2**62 + 1, 7, 7], [None]]) == [[(str(2**62 + 1), 1), ("7", 1)], []]
    assert features_of(kinds.TAGS, [[], None]) == features_of(kinds.TAGS, [None, None]) == [[], []]


def test_a_map_may_be_a_dict_or_pairs():
    rows = [{"a": 2, "b": None}, {}, None, [("c", 0.5)]]
    expected = [[("a", 2.0), ("b", np.nan)], [], [], [("c", 0.5)]]
    np.testing.assert_equal(features_of(kinds.MAP, rows), expected)
    np.testing.assert_equal(
        features_of(kinds.MAP, pa.array(rows, pa.map_(pa.string(), pa.float32()))[1:]), expected[1:]
    )
    assert features_of(kinds.MAP, [{7: Decimal("0.1")}]) == [[("7", 0.1)]]
    assert features_of(kinds.MAP, [{}, None]) == [[], []]


def test_a_vector_among_columns_has_its_slots_that_arent_zero():
    from pyspark.ml.linalg import Vectors

    expected = [[("1", 2.0)], [], [("0", 1.0), ("2", 3.0)]]
    vectors = [Vectors.sparse(3, {1: 2.0}), None, Vectors.dense(1, 0, 3)]
    assert features_of(kinds.SLOTS, vectors, slots={0: Slots(3, {})}) == expected
    assert features_of(kinds.SLOTS, [[0, 2, 0], None, [1, 0, 3]], slots={0: Slots(3, {})}) == expected


def test_prose_is_the_set_of_its_words_and_their_pairs_in_lower_case():
    found = features_of(kinds.PROSE, ["“Très” BIEN — très!", None, " ... ", "İ"])
    assert [[term for term, _ in row] for row in found] == [["très", "bien", "très bien", "bien très"], [], [], ["i"]]


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.text(SEPARATORS[::5] + "abΣİé", max_size=12), min_size=1, max_size=5))
def test_any_prose_has_the_same_terms_in_a_batch_and_in_one_row(texts):
    assert len(features_of(kinds.PROSE, pa.array(texts, pa.string()))) == len(texts)


@pytest.mark.parametrize(
    "table",
    [
        {"loc": [{"X": 1.5, "other": object()}, None]},
        {"loc.x": [1.5, None]},
        pd.DataFrame({"loc": [{"x": 1.5}, np.nan]}),
        pa.table({"loc": [{"x": 1.5}, None]}),
    ],
)
def test_a_structs_field_is_found_by_its_path(table):
    chunk = sparkless.only_chunk(table, Features.of_columns(["loc.x"], [kinds.NUMBER]))
    np.testing.assert_equal(chunk.matrix, [[1.5], [np.nan]])
    with pytest.raises(ps.DataError, match=r"needs (the field|one column) 'loc\.z'"):
        sparkless.only_chunk(table, Features.of_columns(["loc.z"], [kinds.NUMBER]))
