"""A time zone as a table of its offsets, which a model carries so that no machine's own tables can change a result."""

import re
from bisect import bisect_right
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.jit import Array

NO_TIME = -(2**63)  # a null among microseconds, as numpy's NaT is
SECOND = 1_000_000  # microseconds
HOUR = 3600 * SECOND
DAY = 24 * HOUR
_YEARS = (1900, 2100)  # Outside them, the offset at the nearer one's start holds.
_FIXED = re.compile(r"(?:UTC|GMT|UT)?([+-])(\d\d?):?(\d\d)?:?(\d\d)?|Z|UT")  # Spark's spellings of an offset
# The commonest of Java's own abbreviations
_SHORT_NAMES = {"PST": "America/Los_Angeles", "CST": "America/Chicago", "IST": "Asia/Kolkata", "JST": "Asia/Tokyo"}


class TimeZone(NamedTuple):
    """A time zone. Offset i + 1 holds from the instant `changes[i]` on. Both are in seconds."""

    name: str
    changes: tuple[int, ...] = ()
    offsets: tuple[int, ...] = (0,)

    def clock_times(self, instants: Array) -> Array:
        """Return what the zone's clocks show at these instants. Both are microseconds since 1970, or NO_TIME."""
        places = np.searchsorted(np.array(self.changes, np.int64), instants // SECOND, side="right")
        return np.where(instants == NO_TIME, NO_TIME, instants + SECOND * np.array(self.offsets)[places])

    def clock_time(self, instant: int) -> int:
        """Return `clock_times` for one instant."""
        return instant + SECOND * self.offsets[bisect_right(self.changes, instant // SECOND)]

    @staticmethod
    def from_json(field: dict[str, Any]) -> "TimeZone":
        """Return the zone whose `_asdict` was saved."""
        return TimeZone(field["name"], tuple(field["changes"]), tuple(field["offsets"]))


UTC = TimeZone("UTC")


@cache
def time_zone(name: str) -> TimeZone:
    """Return the zone that `spark.sql.session.timeZone` names: a region, or an offset such as +05:30."""
    rules = _rules_of(name)

    def offset_at(second: int) -> int:
        return (datetime.fromtimestamp(second, rules).utcoffset() or timedelta()) // timedelta(seconds=1)

    first, last = (int(datetime(year, 1, 1, tzinfo=timezone.utc).timestamp()) for year in _YEARS)
    step = DAY // SECOND
    changes = []
    offsets = [offset_at(first)]
    for start in range(first, last, step):
        if offset_at(start + step) != offsets[-1]:
            seconds = range(start, start + step + 1)
            changes.append(start + bisect_right(seconds, False, key=lambda second: offset_at(second) != offsets[-1]))
            offsets.append(offset_at(start + step))
    return TimeZone(name, tuple(changes), tuple(offsets))


def _rules_of(name: str) -> tzinfo:
    if fixed := _FIXED.fullmatch(name):
        sign, *parts = fixed.groups("0")
        hours, minutes, seconds = map(int, parts)
        return timezone((-1 if sign == "-" else 1) * timedelta(hours=hours, minutes=minutes, seconds=seconds))
    try:
        return ZoneInfo(_SHORT_NAMES.get(name, name))
    except (ZoneInfoNotFoundError, ValueError):
        raise ArgumentError(
            f"Python doesn't know the time zone {name!r}; set spark.sql.session.timeZone to a region, such as "
            "America/Los_Angeles, or to an offset, such as -08:00"
        ) from None
