"""A command's input rows, with a class for each format that needs checks of its own."""

import argparse
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from sparkps.cli.csv_cells import CsvCells
from sparkps.cli.csv_columns import EXACT_INTEGERS, CsvColumns, shown_row
from sparkps.cli.paths import InputFiles
from sparkps.errors import DataError, require
from sparkps.spark.data.frame_columns import column, field_of, is_text, libsvm_size, values_of


@dataclass(frozen=True)
class Expected:
    """What a command knows of its input's columns before it reads them."""

    names: Sequence[str] = ()  # columns that the input has
    text: Sequence[str] = ()  # CSV columns to take as text
    # CSV columns that must be numbers; the rest then stay as they are written. With None, each is typed by its cells.
    numbers: Sequence[str] | None = None
    optional_numbers: Sequence[str] = ()  # the same, where the input has them
    times: Sequence[str] = ()  # CSV columns that must be dates or timestamps
    width: int | None = None  # the least size of LIBSVM's vectors


def read(spark: SparkSession, files: InputFiles, args: argparse.Namespace, expected: Expected) -> "InputRows":
    """Return the rows of some files, read as the command's flags say."""
    kind = args.format or files.format()
    if kind == "csv":
        return CsvRows(spark, files, args, expected)
    require(
        not (args.decimal or args.skip_rows or args.skip_footer or args.lowercase or args.date_order),
        f"{files.path} is {kind}; the flags for decimals, dates, skipped rows and letter case are for CSV",
    )
    reader = spark.read.format(kind).options(**dict(args.option))
    frame = reader.load(files.pattern)
    if kind != "libsvm":
        return InputRows(frame)
    if expected.width and (libsvm_size(frame.schema["features"]) or 0) < expected.width:
        frame = reader.option("numFeatures", expected.width).load(files.pattern)
    return LibsvmRows(frame)


def is_missing(field: T.StructField) -> Column:
    """Return whether a column's value is null or NaN."""
    values = values_of(field)
    if isinstance(field.dataType, T.FloatType | T.DoubleType):
        return values.isNull() | F.isnan(values)
    return values.isNull()


class InputRows:
    """The rows of files that declare their columns' types, and so can't be misread."""

    def __init__(self, frame: DataFrame) -> None:
        self.frame = frame

    def field(self, name: str, role: str) -> T.StructField:
        """Return the column of this name. `role` says in an error what asked for it."""
        return field_of(self.frame, name, role)

    def check_named(self, names: Sequence[str]) -> None:
        """Refuse columns that the file leaves without a name."""

    def check_labelled(self, label: str, args: argparse.Namespace, learned: Sequence[str] = ()) -> None:
        """Refuse rows that aren't examples, and a label or `learned` columns that a fit would misread."""

    def check_exact_classes(self, label: str) -> None:
        """Refuse class labels that were rounded as they were read."""

    def read_dates(self, names: Sequence[str]) -> None:
        """Turn those of the named columns whose text spells dates into dates or timestamps."""

    def lower(self, names: Sequence[str]) -> None:
        """Put in lower case those of the named columns that hold text."""
        fields = [self.field(name, "--lowercase") for name in names]
        if lowered := {field.name: F.lower(column(field.name)) for field in fields if is_text(field)}:
            self.frame = self.frame.withColumns(lowered)

    def labelled(self, label: str, args: argparse.Namespace) -> DataFrame:
        """Return the rows, and with --skip-unlabelled only those that have a label."""
        if not args.skip_unlabelled:
            return self.frame
        return self.frame.filter(~is_missing(self.field(label, "labelCol")))

    def with_words(self, name: str) -> DataFrame:
        """Return the rows with a column of text split at white space. One of lists stays as it is."""
        field = self.field(name, "the column of sentences")
        words = F.regexp_extract_all(column(field.name), F.lit(r"(?U)\S+"), 0)
        return self.frame.withColumn(field.name, words) if is_text(field) else self.frame

    def _has_rounded(self, name: str) -> bool:
        if not isinstance(self.frame.schema[name].dataType, T.DoubleType):
            return False
        large = (F.abs(column(name)) >= EXACT_INTEGERS) & ~F.isnan(column(name))
        return not self.frame.filter(large).isEmpty()


class LibsvmRows(InputRows):
    """The rows of LIBSVM files, whose labels Spark reads as doubles."""

    def check_exact_classes(self, label: str) -> None:
        """Refuse labels from 2^53 on."""
        if self._has_rounded(label):
            raise DataError(
                f"the labels reach {EXACT_INTEGERS:,}, and Spark reads those of LIBSVM as doubles, which would merge "
                "such classes; number them from 0, or use CSV or Parquet"
            )


class CsvRows(InputRows):
    """The rows of CSV files, with each column in the type that its cells or a model give it."""

    def __init__(self, spark: SparkSession, files: InputFiles, args: argparse.Namespace, expected: Expected) -> None:
        required = [*expected.names, *expected.text, *(expected.numbers or ()), *args.lowercase]
        cells = CsvCells(spark, files, args, required)
        super().__init__(cells.frame)
        self._path = files.path
        self._unnamed = cells.unnamed
        self._date_order = args.date_order
        text = [self.field(name, "the column").name for name in expected.text]
        lowered = [self.field(name, "--lowercase").name for name in args.lowercase]
        numbers = [self.field(name, "the model's column").name for name in expected.numbers or ()]
        optional = [name.lower() for name in expected.optional_numbers]
        numbers += [name for name in self.frame.columns if name.lower() in optional]

        # Only the checks see lower case here, since a model lowers its own columns.
        checked = self.frame.withColumns({name: F.lower(column(name)) for name in lowered}) if lowered else self.frame
        self._columns = columns = CsvColumns(checked, cells.separator, args.decimal, text, numbers)
        for name in numbers:
            columns.check_numbers(name)
        names = [name for name in self.frame.columns if not (name in cells.unnamed and columns.is_empty(name))]
        # When scoring, a column that only passes through stays as it was written: +4930123, 12E3, 007.
        typed = names if expected.numbers is None else numbers
        self.frame = self.frame.select([columns.typed(name) if name in typed else column(name) for name in names])
        self._as_dates([self.field(name, "the model's column").name for name in expected.times])

    def read_dates(self, names: Sequence[str]) -> None:
        """Go by most of a column's cells, and refuse the others."""
        self._as_dates(list(filter(self._columns.holds_dates, names)))

    def _as_dates(self, names: Sequence[str]) -> None:
        if names:
            self.frame = self.frame.withColumns({name: self._columns.dates(name, self._date_order) for name in names})

    def check_named(self, names: Sequence[str]) -> None:
        """Refuse columns that the header leaves blank, such as pandas' row numbers."""
        if unnamed := [name for name in names if name in self._unnamed]:
            raise DataError(
                f"the header gives no name to the column that Spark calls {unnamed[0]}. If it numbers the rows, add "
                f"--drop {unnamed[0]}; else list it in --features"
            )

    def check_labelled(self, label: str, args: argparse.Namespace, learned: Sequence[str] = ()) -> None:
        """Refuse totals, missing labels, numbers that stayed text, and categories that are spelt in two ways."""
        if not self._columns.rows:
            raise DataError(f"{self._path} has no rows below its header")
        if not args.no_totals:
            self._columns.check_totals()
        for name in (label, *learned):
            self._columns.check_numbers(name)
        self._columns.check_classes(label)
        self._columns.check_spellings([label, *learned])
        if not args.skip_unlabelled and (row := self.frame.filter(column(label).isNull()).first()):
            raise DataError(f"the row {shown_row(row)} has no {label!r}. To leave such rows out, add --skip-unlabelled")
        print(f"Read {self._columns.rows:,} rows")

    def check_exact_classes(self, label: str) -> None:
        """Refuse labels that only text would keep apart."""
        if self._has_rounded(label):
            raise DataError(
                f"the label {label!r} has classes that neither a 64-bit integer nor a double holds exactly; "
                f"add --text {shlex.quote(label)}"
            )
