"""The kinds of columns that hold dates and timestamps.

A batch has int64 microseconds since 1970, with NO_TIME for a null: as the part `instant` if they count in UTC, or as
the part `clock` if they are what a clock shows. A model reads all as clock times in its own time zone.
"""

import contextlib
from collections.abc import Mapping
from datetime import date, datetime, timedelta, timezone
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sparkps.errors import DataError
from sparkps.jit import Array
from sparkps.learn.data.decoding import first_object
from sparkps.learn.data.kinds.strings import TEXT
from sparkps.learn.data.layout import ColumnKind, ColumnSpec, FeatureSpec, Form, Matrix
from sparkps.learn.data.steps import CalendarPart, Days
from sparkps.learn.data.time_zones import DAY, HOUR, NO_TIME

INSTANT = "instant"
CLOCK = "clock"
EPOCH = datetime(1970, 1, 1)
_EPOCH_IN_UTC = EPOCH.replace(tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
_TREND_START = 18_262  # 2020-01-01, in days
_MONTH_OF_DAY = np.arange(_DAYS_IN_400_YEARS).astype("M8[D]").astype("M8[M]").view(np.int64) % 12
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)

_TREND = FeatureSpec(Form.NUMBER, (Days(),))
_HOUR = FeatureSpec(Form.CATEGORY, (CalendarPart(HOUR, bytes(range(24)), tuple(map(str, range(24)))),), "hour")
_WEEKDAY = FeatureSpec(Form.CATEGORY, (CalendarPart(DAY, bytes([3, 4, 5, 6, 0, 1, 2]), _WEEKDAYS),), "weekday")
_MONTH = FeatureSpec(Form.CATEGORY, (CalendarPart(DAY, _MONTH_OF_DAY.astype(np.uint8).tobytes(), _MONTHS),), "month")


class TimeKind(ColumnKind):
    """Times, which give their trend and the calendar's parts. A model that learned one kind of them takes any."""

    features: tuple[FeatureSpec, ...] = (_TREND, _HOUR, _WEEKDAY, _MONTH)
    holds = ("dates", "timestamps")
    dtype = np.dtype(np.float32)
    unit = 1  # the microseconds to which a time is rounded down

    def accepts(self, given: pa.DataType) -> bool:
        """Accept dates and timestamps."""
        return bool(pa.types.is_date(given) or pa.types.is_timestamp(given))

    def as_arrow(self, values: Any, column: ColumnSpec) -> pa.Array:
        """Take objects of several types one by one. Arrow would read all as the first."""
        if isinstance(first_object(values), np.datetime64):
            values = np.array(list(values), "M8[us]")
        elif isinstance(first_object(values), date):
            forms = {
                (type(value), getattr(value, "tzinfo", None) is None) for value in values if isinstance(value, date)
            }
            if len(forms) > 1:
                values = np.array([self.read_one(value, column) for value in values]).view("M8[us]")
        return super().as_arrow(values, column)

    def convert(self, values: pa.Array, column: ColumnSpec) -> dict[str, pa.Array]:
        """Convert times of any unit, or their text in ISO 8601, as JSON has them."""
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if values.null_count == len(values):
            values = pa.nulls(len(values), pa.date32())
        if TEXT.recognizes(values.type):
            values = _parsed(values, column)
        if not self.accepts(values.type):
            raise self.mismatch(values.type, column)
        zone = getattr(values.type, "tz", None)
        micros = values.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64())
        return {column.alias(INSTANT if zone else CLOCK): micros.fill_null(NO_TIME)}

    def read(self, batch: pa.RecordBatch, column: ColumnSpec) -> Array:
        """Return the clock times."""
        if column.alias(CLOCK) in batch.schema.names:
            times = batch.column(column.alias(CLOCK)).to_numpy()
        else:
            times = column.zone.clock_times(batch.column(column.alias(INSTANT)).to_numpy())
        return times if self.unit == 1 else np.where(times == NO_TIME, NO_TIME, times - times % self.unit)

    def read_one(self, value: Any, column: ColumnSpec) -> Any:
        """Return the clock time."""
        if type(value) is date:
            return (value - EPOCH.date()).days * DAY
        if type(value) is not datetime:
            return super().read_one(value, column)
        if value.tzinfo is None:
            time = (value - EPOCH) // _MICROSECOND
        else:
            time = column.zone.clock_time((value - _EPOCH_IN_UTC) // _MICROSECOND)
        return time - time % self.unit

    def to_matrix(self, batch: pa.RecordBatch, column: ColumnSpec) -> Matrix:
        """Return the years since 2020, and then each of the calendar's parts one-hot. A null has only zeros."""
        times = self.read(batch, column)
        years = (Days().batch(times) - _TREND_START) * 400 / _DAYS_IN_400_YEARS
        one_hot = [np.eye(len(part.names), dtype=self.dtype)[part.places(times)] for part in self._parts]
        matrix = np.column_stack([years.astype(self.dtype), *one_hot])
        matrix[times == NO_TIME] = 0
        return matrix

    def row_shape(self, metadata: Mapping[str, Any]) -> tuple[int]:
        """Return the number of `to_matrix`'s columns."""
        return (1 + sum(len(part.names) for part in self._parts),)

    @property
    def _parts(self) -> list[CalendarPart]:
        return [step for spec in self.features for step in spec.steps if isinstance(step, CalendarPart)]


class DateKind(TimeKind):
    """Dates, which have no hour."""

    name = "dates"
    features = (_TREND, _WEEKDAY, _MONTH)
    unit = DAY

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize dates."""
        return bool(pa.types.is_date(given))


class TimestampKind(TimeKind):
    """Instants, as Spark's timestamps are."""

    name = "timestamps"

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize timestamps that have a time zone."""
        return bool(pa.types.is_timestamp(given) and given.tz)


class LocalTimestampKind(TimeKind):
    """Clock times, as Spark's `timestamp_ntz` are."""

    name = "local timestamps"

    def recognizes(self, given: pa.DataType) -> bool:
        """Recognize timestamps without a time zone."""
        return bool(pa.types.is_timestamp(given) and not given.tz)


def _parsed(text: pa.Array, column: ColumnSpec) -> pa.Array:
    text = pc.replace_substring_regex(
        text.cast(pa.large_string()), r"(\.\d{6})\d+", r"\1"
    )  # Arrow refuses nanoseconds.
    for zone in (None, "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            return text.cast(pa.timestamp("us", zone))
    raise DataError(
        f"{column.what} has strings, but the model learned it as {column.kind.name}; give it times, or their text as "
        "2025-07-01 or 2025-07-01T08:30:00, with an offset such as +02:00 in all rows or in none"
    )


DATE = DateKind()
TIMESTAMP = TimestampKind()
LOCAL_TIMESTAMP = LocalTimestampKind()
