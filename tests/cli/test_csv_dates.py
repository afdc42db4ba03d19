"""A CSV's dates are read as dates in their usual spellings, or the command says what it can't tell."""

from datetime import date, datetime, timedelta

import pandas as pd
import pytest

import sparkps as ps
from sparkps.cli.train import training_rows
from sparkps.ml import GBTClassifier

pytestmark = pytest.mark.cluster

DAYS = [date(2024, 3, 7), date(1999, 12, 25), None]
TIMES = [datetime(2024, 3, 7, 0, 5), datetime(1999, 12, 25, 13, 30, 15, 500_000), None]
SPELLINGS = {
    "iso": (["2024-03-07", "1999-12-25", ""], DAYS),
    "year first": (["2024/3/7", "1999.12.25", "NA"], DAYS),
    "dots": (["7.3.2024", "25.12.99", ""], DAYS),
    "day first": (["07/03/2024", "25-12-1999", ""], DAYS),
    "month first": (["3/7/24", "12/25/1999", ""], DAYS),
    "named": (["07-MAR-24", "Saturday, December 25th, 1999", ""], DAYS),
    "named too": (["7 March 2024", "1999-Dec-25", ""], DAYS),
    "clock": (["2024-03-07 0:05", "1999-12-25T13:30:15.5", ""], TIMES),
    "twelve hours": (["3/7/2024 12:05 AM", "12/25/1999, 1:30:15.500 p.m.", ""], TIMES),
}


def csv_of(**columns):
    return pd.DataFrame(columns).assign(sold=lambda frame: frame.index % 2).to_csv(index=False)


@pytest.fixture
def read(plain_spark, saved_input):
    return lambda content, flags="": training_rows(plain_spark, *saved_input(content, flags), GBTClassifier())


def test_the_usual_spellings_give_the_same_dates(read):
    instants = ["2024-03-07T02:05:00+02:00", "Sat, 25 Dec 1999 13:30:15.5 GMT", ""]
    columns = {name: cells for name, (cells, _) in SPELLINGS.items()}
    rows = read(csv_of(**columns, instants=instants, version=["1.2.10", "1.3.10", "x"]), "--text version")
    found = rows.selectExpr("*", "unix_micros(instants) as micros").collect()
    assert {name: [row[name] for row in found] for name in SPELLINGS} == {
        name: own for name, (_, own) in SPELLINGS.items()
    }
    assert [row.micros for row in found] == [time and pd.Timestamp(time).value // 1000 for time in TIMES]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1/2/2024", "3/4/2024", ""], "like '1/2/2024', where the day or the month may come first; add --day-first"),
        (["13/2/2024", "2/13/2024", ""], "the day first in '13/2/2024', and the month first in '2/13/2024'"),
        (
            ["2024-02-30", "2024-01-01", ""],
            "has the value '2024-02-30'. If that means missing, add --option nullValue=",
        ),
        (["2024-01-02", "2024-01-01", "soon"], "holds dates, but has the value 'soon'"),
    ],
)
def test_what_is_ambiguous_or_no_date_is_refused(read, cells, message):
    with pytest.raises(ps.DataError, match=f"column 'day' .*{message}"):
        read(csv_of(day=cells))


def test_a_model_of_dates_prose_and_ids_scores_a_file_in_other_spellings(sparkps, tmp_path):
    days = [date(2024, 1, 1) + timedelta(number) for number in range(140)]
    frame = pd.DataFrame({"day": days, "note": ["Big sale", "No sale."] * 70, "shop": [2**62 + 1, 2**62] * 70})
    frame.assign(label=[5 * (day.weekday() == 6) for day in days]).to_csv(tmp_path / "days.csv", index=False)
    marks = "--param", "textCols=note", "--param", "categoricalCols=shop"
    printed = sparkps("train", "LinearRegression", tmp_path / "days.csv", tmp_path / "model", *marks)
    assert "Dates: day\nProse: note\nIds: shop\n" in printed
    (tmp_path / "new.csv").write_text("day;note;shop\n2/6/2024;12;\n3/6/2024;;7\n")
    sparkps("predict", tmp_path / "model", tmp_path / "new.csv", tmp_path / "scored", "--day-first")
    assert pd.read_parquet(tmp_path / "scored").prediction.tolist() == pytest.approx([5, 0], abs=0.5)
