"""Where one client's time and bytes went."""

import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from threading import get_ident
from time import perf_counter_ns
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.store.generation import MAX_SPANS

_UNTIMED = nullcontext()
_BUILT_IN_PHASES = ("compute", "encode", "push", "wait")
_COMPUTE, _ENCODE, _PUSH, _WAIT = range(len(_BUILT_IN_PHASES))
_MAX_LOG = 8192


class Spans(NamedTuple):
    """The first `MAX_SPANS` stretches of time.

    Span i is in `names[phases[i]]`, from `ends[i - 1]` to `ends[i]`.
    """

    names: list[str]
    phases: Array
    ends: Array  # nanoseconds since the first span began


class Timings:
    """One client's times, by phase, and its counts.

    Every moment belongs to exactly one phase, the innermost, so the phases add up to the wall time. That is
    the time of the thread that made the client: work in the background overlaps it, and isn't counted.

    A step may take well under a millisecond, so a switch of phase only appends to a log, which is added up in
    bulk.
    """

    def __init__(self, timed: bool) -> None:
        self.counts: defaultdict[str, int] = defaultdict(int)
        self.origin = perf_counter_ns()
        self._log = [self.origin]  # a moment, then for each span its phase's number and its end
        self._open = [_COMPUTE]  # the innermost last
        self._phases = {name: self._new_phase(number) for number, name in enumerate(_BUILT_IN_PHASES)}
        self._totals = np.zeros(0, np.int64)  # by number, without the log
        self._spans: list[Array] = []  # rows of a number and an end
        self._spans_left = MAX_SPANS
        self._adding = threading.Lock()
        self._thread = get_ident() if timed else None

    def phase(self, name: str) -> AbstractContextManager[None]:
        """Return a context manager whose time counts under this name.

        It may be entered any number of times.
        """
        if get_ident() != self._thread:
            return _UNTIMED
        return self._phases.get(name) or self._phases.setdefault(name, self._new_phase(len(self._phases)))

    def pushed(self, started: int, encoded: int) -> None:
        """Count the time between these moments as "encode", and that since as "push". No phase may open in it."""
        if get_ident() == self._thread:
            self._log += self._open[-1], started, _ENCODE, encoded, _PUSH, perf_counter_ns()
            if len(self._log) > _MAX_LOG:
                self._add_up()

    def round_trip(self, sent: int, held: int) -> None:
        """Count the open phase up to the moment `sent` as "push", and the `held` nanoseconds after it as "wait"."""
        if get_ident() == self._thread:
            now = perf_counter_ns()
            since = self._log[-1]
            # A shard may start on a request before the call that sends it has returned.
            if sent > now - held:
                sent = now - held
            if sent >= since:
                self._log += _PUSH, sent, _WAIT, sent + held
            else:
                self._log += _WAIT, min(now, since + held)

    def nanoseconds(self) -> dict[str, int]:
        """Return each phase's total so far."""
        since, totals = self._add_up()
        totals[self._open[-1]] += perf_counter_ns() - since
        return dict(zip(list(self._phases), totals, strict=False))

    def spans(self) -> Spans:
        """Return the stretches of time so far, for the timeline."""
        self._add_up()
        numbers, ends = np.concatenate(self._spans).T
        return Spans(list(self._phases), numbers.astype(np.int32), ends - self.origin)

    def _new_phase(self, number: int) -> "_Phase":
        return _Phase(number, self._log, self._open, self._add_up)

    def _add_up(self) -> tuple[int, list[int]]:
        """Empty the log. Return its last moment, and the totals until then."""
        with self._adding:
            log = np.array(self._log[:], np.int64)
            del self._log[: len(log) - 1]
            numbers = log[1::2]
            lengths = np.diff(log[::2])
            totals = np.bincount(numbers, lengths, len(self._phases)).astype(np.int64)
            totals[: len(self._totals)] += self._totals
            self._totals = totals
            if self._spans_left:
                self._spans.append(log[1:].reshape(-1, 2)[: self._spans_left])
                self._spans_left -= len(self._spans[-1])
            return int(log[-1]), totals.tolist()


class _Phase:
    """The context manager of one phase. It works on the lists of its `Timings` in place."""

    __slots__ = ("_add_up", "_log", "_number", "_open")

    def __init__(self, number: int, log: list[int], open_phases: list[int], add_up: Callable[[], object]) -> None:
        self._number = number
        self._log = log
        self._open = open_phases
        self._add_up = add_up

    def __enter__(self) -> None:
        self._log += self._open[-1], perf_counter_ns()
        self._open.append(self._number)

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._log += self._open.pop(), perf_counter_ns()
        if len(self._log) > _MAX_LOG:
            self._add_up()
