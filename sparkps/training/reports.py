"""The line on which a worker reports each epoch to the driver's callbacks, and learns whether to stop."""

import contextlib
import queue
import secrets
import threading
from collections.abc import Callable, Sequence
from typing import Any

from sparkps.errors import SparkPSError
from sparkps.learn.loop.setup import EpochReport
from sparkps.net.link import Address, SocketLink
from sparkps.settings import Settings


def send(address: Address, report: EpochReport) -> bool:
    """Wait for the driver to take a report, and return whether to stop."""
    with contextlib.closing(SocketLink(address, 0, secrets.token_hex(8))) as link:
        operation: Any = ("report", *report)
        while True:  # The driver answers in time even while a callback runs, so a silent one is noticed.
            link.send([operation])
            reply = link.receive(())
            if isinstance(reply, SparkPSError):
                raise reply
            if reply[0] is not None:
                return bool(reply[0])
            operation = ("await", report.epoch)


class ReportService:
    """Takes the reports on a server's threads, and holds each until the thread that calls `deliver` has answered it.

    An epoch is delivered once. If it ends again after a recovery, it gets the same answer.
    """

    index = 0

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self._waiting: queue.SimpleQueue[EpochReport] = queue.SimpleQueue()
        self._answers: dict[int, bool] = {}  # by epoch
        self._answered = threading.Condition()
        self._closed = False

    def deliver(self, answer: Callable[[EpochReport], bool]) -> None:
        """Give each waiting report to a function that says whether to stop."""
        while not self._waiting.empty():
            report = self._waiting.get()
            if report.epoch not in self._answers:
                stop = answer(report)
                with self._answered:
                    self._answers[report.epoch] = stop
                    self._answered.notify_all()

    def handle(self, client_id: str, operations: Sequence[Any]) -> list[Any]:
        """Return the answer for an epoch, or None if there is none yet after a while."""
        ((name, epoch, *rest),) = operations
        if name == "report":
            self._waiting.put(EpochReport(epoch, *rest))
        with self._answered:
            self._answered.wait_for(lambda: self._closed or epoch in self._answers, self.settings.timeout / 2)
            return [self._answers.get(epoch, self._closed or None)]

    def disconnect(self, client_id: str) -> None:
        """Do nothing, since a lost worker's successor reports again."""

    def close(self) -> None:
        """Tell whoever waits to stop."""
        with self._answered:
            self._closed = True
            self._answered.notify_all()
