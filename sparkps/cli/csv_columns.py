"""What a CSV's columns hold, and the errors for cells that would be learned as something that they don't mean.

Spark's own inference can't serve: it knows no decimal comma, takes the seat "12F" for the number 12, and turns a column
of numbers into text over one "n/a".
"""

import math
import shlex
import unicodedata
from collections.abc import Collection, Sequence

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F

from sparkps.cli import csv_dates
from sparkps.errors import DataError
from sparkps.spark.data.frame_columns import column

EXACT_INTEGERS = 2**53  # From here on, a double skips integers.

_NUMBERS = ("whole", "padded", "grouped", "number")
_ABSENT = ("empty", "missing", "placeholder")
_FORMATTED = ("decimal comma", "formatted")  # These read as numbers to people, but not as they stand to Spark.
_MISSING = r"na|n/a|#n/a|<na>|nan|null|\\N"
_THOUSANDS = {",": r"[.'’\h]", ".": r"[,'’\h]"}  # the marks between them, by the decimal mark
_MAX_CATEGORIES = 1000  # In a column with more, such as names or tokens, values that differ only in case are usual.
_RARE = 1 / 20  # of a column's cells
_SHOWN = 200  # characters of a value, in a message


def _patterns(decimal: str | None) -> dict[str, str]:
    """Return the pattern of each kind of cell. A cell is of the first kind that matches it whole, or else "text"."""
    point = "," if decimal == "," else r"\."
    digits = rf"(\d+|[1-9]\d{{0,2}}({_THOUSANDS[decimal]}\d{{3}})+)" if decimal else r"\d+"
    currency = r"(\p{L}{0,2}\p{Sc}|(?-i:[A-Z]{3})\h|(kr|fr|rs)\.?\h)"
    unit = r"((\h*[%\p{Sc}°\p{L}/²³]{1,4}|\h+((sq|cu|fl)\.?\h)?[\p{L}/²³]+)\.?)"
    amount = r"[+\-−]?[.,]?\p{Nd}[\p{Nd}.,．'’\h]*(e[+-]?\d+)?"
    return {
        "whole": rf"[+\-−]?(?!0\d){digits}",
        "padded": r"\d+",  # 007
        "grouped": r"[+\-−]?[1-9]\d{0,2}\.\d{3}" if decimal is None else "(?!)",  # 1.234: one, or a thousand?
        "number": rf"[+\-−]?(({digits}({point}\d*)?|{point}\d+)(e[+-]?\d+)?|inf|infinity)",
        "boolean": "true|false",
        "missing": _MISSING,
        "placeholder": r"none|nil|missing|n\.a\.?|\?|[-–—]+|\.|#[\w/]+[!?]|##+",
        "date": csv_dates.DATE,
        "version": r"\d\d?\.\d\d?\.\d\d",
        "decimal comma": r"[+\-−]?(?![1-9]\d{0,2},\d{3}\z)\d[\d.]*,\d+",  # 1,5 and 1.234,5, but not 1,234
        "formatted": rf"[(+\-−<>~]?\h*{currency}?\h*{amount}{unit}?[)\-]?",  # 1,234.5  CHF 12  7 %  (3)  12 kg  <5
        "total": r"((\S+ ){0,2}(sub-?)?totals?|total[ei]|totaal|sum|summe|somme|gesamt\w*|average|mean):?",
    }


class CsvColumns:
    """The types of a CSV's columns, from statistics on each kind of cell in each.

    `decimal` is the mark that the user named, if any. `text` has the columns to take as they are, and `numbers` those
    that must be numbers, since a model learned them so.
    """

    def __init__(
        self, cells: DataFrame, separator: str, decimal: str | None, text: Collection[str], numbers: Collection[str]
    ) -> None:
        self._cells = cells
        self._separator = separator
        self._decimal = decimal
        self._text = text
        self._numbers = numbers
        self._kinds = self._statistics()
        if self._shows_decimal_commas():
            self._decimal = ","
            self._kinds = self._statistics()
            print("Numbers have decimal commas")
        self.rows = sum(kind.cells for kind in self._kinds[cells.columns[0]].values())

    def is_empty(self, name: str) -> bool:
        """Say whether a column has no value at all."""
        return self._kinds[name].keys() <= {"empty"}

    def typed(self, name: str) -> Column:
        """Return a column as strings, booleans, longs or doubles."""
        sql_type = self._type(name)
        cell = column(name)
        if sql_type == "string":
            return cell
        if "missing" in self._kinds[name]:
            cell = F.when(~cell.rlike(rf"(?i)\A(?:{_MISSING})\z"), cell)
        if sql_type != "boolean":
            cell = self._digits(cell)
        return cell.cast(sql_type).alias(name)

    def holds_dates(self, name: str) -> bool:
        """Say whether most of a column's values are dates, and the user hasn't asked for text."""
        return name not in self._text and 2 * self._count(name, "date") > self.rows - self._count(name, *_ABSENT)

    def dates(self, name: str, order: str | None) -> Column:
        """Return a column as dates or timestamps, or refuse a cell that is neither."""
        return csv_dates.as_dates(self._cells, name, _MISSING, order)

    def check_numbers(self, name: str) -> None:
        """Refuse a column that stayed text though it is mostly numbers or must be, and ambiguous numbers."""
        if name in self._text:
            return
        if self._type(name) != "string":
            self._check_doubles(name)
            self._check_points(name)
            return
        filled = self.rows - self._count(name, *_ABSENT)
        mostly_numbers = 2 * self._count(name, *_NUMBERS, *_FORMATTED) > filled
        if name in self._numbers or (mostly_numbers and not self._holds_ids(name)):
            raise self._not_numbers(name)

    def check_spellings(self, names: Sequence[str]) -> None:
        """Refuse categories that differ only in letter case, a last full stop, or the way that Unicode writes them."""
        names = [name for name in names if self._type(name) == "string" and name not in self._text]
        names = [name for name in names if self._total(name, "distinct") <= _MAX_CATEGORIES]
        names = [name for name in names if not self.holds_dates(name)]
        if not names:
            return
        seen: dict[tuple[int, str], str] = {}
        words = self._values(names).filter(~F.col("value").rlike(r"\A[+\-−\d.,]+\z"))
        for position, value in sorted(words.distinct().collect()):
            folded = " ".join(unicodedata.normalize("NFKC", value).casefold().rstrip(".").split())
            other = seen.setdefault((position, folded), value)
            if other != value:
                raise _two_spellings(names[position], other, value)

    def check_classes(self, label: str) -> None:
        """Refuse a label that has a word for missing among its classes."""
        if self._type(label) != "string" or label in self._text:
            return
        kinds = self._kinds[label]
        found = kinds.get("missing")
        # "None" and "-" are often classes, and seldom rare ones.
        if found is None and self._count(label, "placeholder") <= _RARE * self.rows:
            found = kinds.get("placeholder")
        if found:
            raise DataError(
                f"the label {label!r} has the value {found.example!r}. If that means missing, add --option nullValue="
                f"{shlex.quote(found.example)} --skip-unlabelled; if it is a class, add --text {shlex.quote(label)}"
            )

    def check_totals(self) -> None:
        """Refuse a row that calls itself a total, and a last row that holds the sum of a column."""
        found = self._named_total() or self._summed_total()
        if found:
            raise DataError(
                f"the row {shown_row(found)} looks like totals. Remove it, or if it is the last, add --skip-footer 1; "
                "if it is data, add --no-totals"
            )

    def _shows_decimal_commas(self) -> bool:
        """Say whether some column has numbers like 1,5, and none has 1.5. With a model, only its columns count."""
        if self._decimal or self._separator == ",":
            return False
        names = self._numbers or [name for name in self._kinds if name not in self._text]
        columns = [self._kinds[name].keys() for name in names]
        numeric = [kinds for kinds in columns if kinds <= {*_NUMBERS, *_FORMATTED, *_ABSENT}]
        return any("decimal comma" in kinds for kinds in numeric) and not any("number" in kinds for kinds in numeric)

    def _not_numbers(self, name: str) -> DataError:
        kinds = self._kinds[name]
        kind = next(
            kind
            for kind in (*_FORMATTED, "text", "total", "date", "version", "placeholder", "boolean")
            if kind in kinds
        )
        value = kinds[kind].example[:_SHOWN]
        if kind in _FORMATTED:
            fix = f"it has values like {value!r}. Numbers need plain digits, with no unit or brackets; "
            fix += "--decimal-comma reads 1.234,5, and --decimal-point reads 1,234.5"
        else:
            fix = f"it has the value {value!r}. If that means missing, add --option nullValue={shlex.quote(value)}; "
            fix += "if it's in a row of units or notes, remove that row"
        if name not in self._numbers:
            fix += f". If the column holds categories, add --text {shlex.quote(name)}"
        return DataError(f"column {name!r} was read as text, not as numbers: {fix}")

    def _check_points(self, name: str) -> None:
        """Refuse a column whose points may all mark thousands."""
        kinds = self._kinds[name]
        # Where commas separate cells, the decimal mark is the point, unless 980 stands beside 1.250.
        doubtful = self._separator != "," or "whole" in kinds
        if doubtful and "grouped" in kinds and "number" not in kinds:
            raise DataError(
                f"column {name!r} has numbers like {kinds['grouped'].example!r}, where the point may mark decimals "
                "or thousands; add --decimal-point or --decimal-comma"
            )

    def _check_doubles(self, name: str) -> None:
        """Refuse numbers that are too large for a double, and large ones that it can't tell apart."""
        largest = max((kind.largest or 0 for kind in self._kinds[name].values()), default=0)
        if self._type(name) != "double" or largest < EXACT_INTEGERS:
            return
        cell = column(name)
        cells = self._cells.select(cell.alias("cell"), self._digits(cell).alias("digits"), self.typed(name).alias("x"))
        large = cells.filter((F.abs("x") >= EXACT_INTEGERS) & F.col("cell").rlike(r"\d"))
        exact = F.expr("try_cast(digits AS decimal(38, 0))")
        groups = large.groupBy("x").agg(F.min("cell"), F.max("cell"), F.count_distinct(exact).alias("values"))
        found = groups.filter((F.col("values") > 1) | (F.abs("x") == math.inf)).first()
        if found is None:
            return
        double, first, last, _ = found
        if math.isfinite(double):
            fault = f"{first} and {last}, which a double would merge; only plain 64-bit integers stay exact"
        else:
            fault = f"the number {first}, which is too large for a double"
        advice = "" if name in self._numbers else f". If they are ids, add --text {shlex.quote(name)}"
        raise DataError(f"column {name!r} has {fault}{advice}")

    def _holds_ids(self, name: str) -> bool:
        """Say whether a column holds hexadecimal ids, some of which look like numbers: 00123456, 12345e10, 1234567f."""
        kinds = [facts for kind, facts in self._kinds[name].items() if kind not in _ABSENT]
        if name in self._numbers or not kinds or any(kind.hexadecimal < kind.cells for kind in kinds):
            return False
        if sum(kind.lettered for kind in kinds) < _RARE * sum(kind.cells for kind in kinds):  # So few may be slips.
            return False
        longest = max(kind.longest for kind in kinds)
        if "text" in self._kinds[name]:  # Some can be nothing else, as 68fd1e64.
            return longest >= 6
        return longest >= 8 and all(kind.shortest == longest for kind in kinds)

    def _statistics(self) -> dict[str, dict[str, Row]]:
        """Return facts on the cells, by column and by kind of cell."""
        value = F.col("value")
        kind = F.when(value.isNull(), "empty")
        for name, pattern in _patterns(self._decimal).items():
            kind = kind.when(value.rlike(rf"(?i)\A(?:{pattern})\z"), name)
        names = self._cells.columns
        cells = self._values(names).withColumns({"kind": kind.otherwise("text"), "digits": self._digits(value)})

        number = F.when(F.col("kind").isin(*_NUMBERS), F.col("digits").cast("double"))
        beyond_long = F.col("kind").isin("whole", "padded") & F.expr("try_cast(digits AS long)").isNull()
        facts = {  # each cell's, and how they add up
            "cells": (F.lit(1), F.sum),
            "sum": (number, F.sum),
            "nonzero": ((number != 0).cast("int"), F.sum),
            "largest": (F.abs(number), F.max),
            "beyond_long": (beyond_long, F.max),
            "hexadecimal": (value.rlike(r"(?i)\A(0x)?[0-9a-f]+\z").cast("int"), F.sum),
            "lettered": (value.rlike("(?i)[a-fx]").cast("int"), F.sum),
            "shortest": (F.length(value), F.min),
            "longest": (F.length(value), F.max),
        }
        word = F.when(~F.col("kind").isin("whole", "padded", "number"), value).alias("word")
        cells = cells.select("position", "kind", word, *(fact.alias(name) for name, (fact, _) in facts.items()))
        totals = [total(name).alias(name) for name, (_, total) in facts.items()]
        # In two steps, since Spark would sort all the cells for the least of a group's strings.
        words = cells.groupBy("position", "kind", "word").agg(*totals).groupBy("position", "kind")

        kinds: dict[str, dict[str, Row]] = {name: {} for name in names}
        for row in words.agg(F.min("word").alias("example"), F.count("word").alias("distinct"), *totals).collect():
            kinds[names[row.position]][row.kind] = row
        return kinds

    def _named_total(self) -> Row | None:
        for name, kinds in self._kinds.items():
            words = kinds.get("total")
            if words is None or 5 * words.cells > self.rows:  # So common a word is a category.
                continue
            if words.cells == 1 or "total" in words.example.lower():
                return self._cells.filter(column(name) == words.example).first()
        return None

    def _summed_total(self) -> Row | None:
        names = [name for name in self._kinds if self._type(name) in ("long", "double")]
        row, *values = self._cells.select(F.struct("*"), *map(self.typed, names)).tail(1)[0]
        for name, value in zip(names, values, strict=True):
            # Among small or few numbers, one may be the sum of the others by chance.
            if value is None or abs(value) <= 10 or self._total(name, "nonzero") <= 5:
                continue
            if math.isclose(value, self._total(name, "sum") - value, rel_tol=1e-4):  # A sheet rounds its sums.
                return row
        return None

    def _type(self, name: str) -> str:
        if name in self._text or self._holds_ids(name):
            return "string"
        kinds = self._kinds[name].keys() - {"empty", "missing"}
        if kinds == {"boolean"}:
            return "boolean"
        if not kinds <= set(_NUMBERS):
            return "string"
        whole = kinds and kinds <= {"whole", "padded"}
        return "long" if whole and not self._total(name, "beyond_long") else "double"

    def _count(self, name: str, *kinds: str) -> int:
        return sum(facts.cells for kind, facts in self._kinds[name].items() if kind in kinds)

    def _total(self, name: str, fact: str) -> float:
        return sum(kind[fact] or 0 for kind in self._kinds[name].values())

    def _digits(self, cell: Column) -> Column:
        """Return a number's text as Spark can cast it."""
        if self._decimal:
            cell = F.regexp_replace(cell, _THOUSANDS[self._decimal], "")
        return F.replace(F.replace(cell, F.lit(","), F.lit(".")), F.lit("−"), F.lit("-"))

    def _values(self, names: Sequence[str]) -> DataFrame:
        """Return a row for each cell, so that a query's size doesn't grow with the number of columns."""
        return self._cells.select(F.posexplode(F.array(*map(column, names))).alias("position", "value"))


def shown_row(row: Sequence[object]) -> str:
    """Return the start of a row, for a message."""
    return repr(", ".join("" if cell is None else str(cell) for cell in row)[:_SHOWN])


def _two_spellings(name: str, first: str, second: str) -> DataError:
    flag = shlex.quote(name)
    if first.lower() == second.lower():
        both = f"{first[:_SHOWN]!r} and {second[:_SHOWN]!r}"
        fix = f"add --lowercase {flag}"
    else:
        both = f"{first[:_SHOWN]!a} and {second[:_SHOWN]!a}"  # Without escapes they may look the same.
        fix = "spell them alike"
    return DataError(f"column {name!r} has both {both}. If they mean the same, {fix}; if not, add --text {flag}")
