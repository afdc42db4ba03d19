"""Reading a CSV's dates and times in their usual spellings. SQL rewrites each cell as ISO 8601, and casts that."""

import shlex

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from sparkps.errors import DataError
from sparkps.spark.data.frame_columns import column

DAY_FIRST = "day"
MONTH_FIRST = "month"
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th|\.)?"
_YEAR = r"(\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\h+)?"
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d(?:[.,]\d+)?))?\h*(?:([ap])\.?m\.?)?"
_TIME = rf"(?:(?:T|,?\h+(?:at\h)?){_CLOCK}\h*(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?)?"
_EITHER_ORDER = rf"(\d\d?)[/-](\d\d?)[/-]{_YEAR}"
# Each spelling of a date, and its groups in the order of year, month and day
_SPELLINGS = {
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)": "$1 $2 $3",
    r"(\d\d?)\.\h?(\d\d?)\.\h?(\d{4})": "$3 $2 $1",
    r"(\d\d)\.(\d\d)\.(\d\d)": "$3 $2 $1",  # With fewer digits, it is more likely a version.
    rf"{_DAY}[-/\h]*{_MONTH}[-/,\h]*{_YEAR}": "$3 $2 $1",
    rf"{_MONTH}[-/\h]+{_DAY}[-/,\h]+{_YEAR}": "$3 $1 $2",
    rf"(\d{{4}})[-/\h]{_MONTH}[-/\h](\d\d?)": "$1 $2 $3",
}
DATE = rf"{_WEEKDAY}(?:{'|'.join([*_SPELLINGS, _EITHER_ORDER])}){_TIME}"  # a whole cell
_FIRST_OF_1900S = 69  # among years of two digits, as in POSIX


def as_dates(cells: DataFrame, name: str, missing: str, order: str | None) -> Column:
    """Return a column of text as dates, as timestamps, or as instants if a cell has an offset. It runs a Spark job.

    `missing` is the pattern of the words for a null. `order` is what the user has said of dates such as 7/3/2024.
    """
    cell = F.when(~column(name).rlike(_whole(missing)), column(name))
    first, second = (_group(cell, f"{_WEEKDAY}{_EITHER_ORDER}.*", number).cast("int") for number in (1, 2))
    hour, zone = (_group(cell, rf".*?{_TIME}", number) for number in (1, 5))
    shown = {"day": first > 12, "month": second > 12, "unclear": first != second, "time": hour.isNotNull()}
    shown["zone"] = zone.isNotNull()
    shown |= {
        f"invalid {own}": cell.isNotNull() & _parsed(cell, own, "timestamp").isNull()
        for own in (DAY_FIRST, MONTH_FIRST)
    }
    examples = cells.select([F.min(F.when(test, cell)).alias(fact) for fact, test in shown.items()]).collect()[0]
    order = order or _order_of(name, examples["day"], examples["month"], examples["unclear"])
    if invalid := examples[f"invalid {order}"]:
        raise not_a_date(name, invalid)
    sql_type = "timestamp" if examples["zone"] else "timestamp_ntz" if examples["time"] else "date"
    return _parsed(cell, order, sql_type)


def not_a_date(name: str, value: str) -> DataError:
    """Return the error for a cell among dates that is none."""
    return DataError(
        f"column {name!r} holds dates, but has the value {value!r}. If that means missing, add --option nullValue="
        f"{shlex.quote(value)}; else mend it. To train on it as categories, add --text {shlex.quote(name)}"
    )


def _order_of(name: str, day_first: str | None, month_first: str | None, unclear: str | None) -> str:
    """Return the order that a column's cells show, given an example of each kind that it has."""
    if day_first and month_first:
        raise DataError(
            f"column {name!r} has the day first in {day_first!r}, and the month first in {month_first!r}; "
            "spell them alike"
        )
    if unclear and not (day_first or month_first):
        raise DataError(
            f"column {name!r} has dates like {unclear!r}, where the day or the month may come first; "
            "add --day-first or --month-first"
        )
    return DAY_FIRST if day_first else MONTH_FIRST


def _parsed(cell: Column, order: str, sql_type: str) -> Column:
    """Return the cells in a type of times, with null for one that is no date."""
    fields_text = F.lit(None)
    for spelling, fields in (_SPELLINGS | {_EITHER_ORDER: "$3 $2 $1" if order == DAY_FIRST else "$3 $1 $2"}).items():
        pattern = _whole(f"{_WEEKDAY}{spelling}{_TIME}")
        rewritten = F.regexp_replace(cell, pattern, f"{fields} $4 $5 $6 $7 $8")
        fields_text = F.when(cell.rlike(pattern), rewritten).otherwise(fields_text)
    # A lambda names the fields, so that the patterns run once for each cell.
    iso = F.transform(F.array(F.split(F.lower(fields_text), " ")), _as_iso)[0]
    if sql_type == "timestamp":
        return F.try_to_timestamp(iso)
    return F.when(F.try_to_timestamp(iso).isNotNull(), iso.cast(sql_type))


def _as_iso(fields: Column) -> Column:
    year, month, day, hour, minute, second, half, zone = (fields[number] for number in range(8))
    century = F.when(F.length(year) == 4, "").when(year.cast("int") >= _FIRST_OF_1900S, "19").otherwise("20")
    named = F.call_function("array_position", F.array(*map(F.lit, _MONTHS)), month)
    hours = F.concat(F.lit("0"), hour).cast("int")
    hours = F.when(half == "", hours).when(hours <= 12, hours % 12 + F.when(half == "p", 12).otherwise(0))
    minute, second = (F.when(part == "", "0").otherwise(F.translate(part, ",", ".")) for part in (minute, second))
    month = F.when(named > 0, named.cast("string")).otherwise(month)
    dash, colon = F.lit("-"), F.lit(":")
    return F.concat(
        century, year, dash, month, dash, day, F.lit(" "), hours, colon, minute, colon, second, F.upper(zone)
    )


def _group(cell: Column, pattern: str, number: int) -> Column:
    """Return a group of a pattern that matches a whole cell, or null."""
    return F.nullif(F.regexp_extract(cell, _whole(pattern), number), F.lit(""))


def _whole(pattern: str) -> str:
    return rf"(?i)\A(?:{pattern})\z"
