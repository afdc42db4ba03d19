"""When a run's next checkpoint or snapshot is due."""

import time

_SPACING = 20  # times the last one's duration, before the next


class SnapshotSchedule:
    """The schedule of one run's snapshots, which never take more than a twentieth of the time.

    They come sooner at first, so that no loss costs much more than half of the work so far, and then `interval` apart.
    """

    def __init__(self, interval: float) -> None:
        self._interval = interval
        self._began = self._last = time.monotonic()
        self._seconds = 0.0  # that the last one took

    def is_due(self, expected_seconds: float = 0.0) -> bool:
        """Say whether it is time for one that is expected to take at least so long."""
        usual = min(self._interval, max(1.0, self._last - self._began))
        return time.monotonic() >= self._last + max(usual, _SPACING * max(self._seconds, expected_seconds))

    def taken(self, seconds: float) -> None:
        """Record that one has just ended, after so long."""
        self._last = time.monotonic()
        self._seconds = seconds
