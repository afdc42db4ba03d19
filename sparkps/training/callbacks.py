"""Calling the user's callbacks on the driver, while the workers wait."""

from __future__ import annotations

import contextlib
import secrets
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from sparkps.errors import require
from sparkps.learn.loop.setup import EpochReport, Reporter
from sparkps.learn.loop.trainable import Trainable
from sparkps.settings import Settings
from sparkps.spark.cluster.sessions import require_context
from sparkps.spark.run.placement import serving_on_driver
from sparkps.training.reports import ReportService, send

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


class Epoch:
    """An epoch that has just ended, as a callback of `ps.train` or `sparkps.torch.train` gets it.

    Attributes:
        number: The epoch's number, from 1. With `resume`, it goes on from the earlier epochs.
        scores: The epoch's entries of `result.history`, such as "loss" and "validation loss".
        stopped: Whether a callback has called `stop`.

    Examples:
        >>> import numpy as np
        >>> import sparkps as ps
        >>> def gradient(model, x, y):
        ...     return (model["w"] - 1) ** 2, {"w": 2 * (model["w"] - 1)}
        >>> def stop_when_good(epoch):
        ...     if epoch.scores["loss"] < 0.1:
        ...         epoch.stop()
        >>> options = {"optimizer": ps.optim.SGD(0.25), "epochs": 9, "callbacks": [stop_when_good]}
        >>> ps.train((np.ones(1), None), {"w": np.array(0.0)}, gradient, **options).history
        {'loss': [1.0, 0.25, 0.0625]}
    """

    def __init__(self, report: EpochReport, trainable: Trainable, is_over: threading.Event) -> None:
        self.number = report.epoch
        self.scores = report.scores
        self.stopped = False
        self._report = report
        self._trainable = trainable
        self._is_over = is_over

    def __repr__(self) -> str:
        return f"Epoch(number={self.number}, scores={self.scores})"

    @cached_property
    def model(self) -> Any:
        """A copy of the model after this epoch.

        Sharded embeddings change with the next step, so a module that has them must be asked for within the callback.
        It then holds their rows. With `store=` it reads the live tables instead, until the callback returns.
        """
        return self._trainable.copy_with(self._report.parameters, self._report.buffers, self._is_over)

    def stop(self) -> None:
        """End the training after this epoch."""
        self.stopped = True


Callback = Callable[[Epoch], object]


def checked_callbacks(given: Any, spark: SparkSession | None) -> list[Callback]:
    """Return the option `callbacks` as a list."""
    are_functions = isinstance(given, Sequence) and all(map(callable, given))
    require(are_functions, f"callbacks must be a list of functions that take a ps.Epoch, not {given!r:.80}")
    if given:
        require_context(spark, "callbacks=", "train an epoch at a time with resume=, and call them in between")
    return list(given)


class Callbacks:
    """A fit's callbacks. They run on the thread that called `train`, so its MLflow run and its Ctrl-C apply."""

    def __init__(self, functions: list[Callback], trainable: Trainable, settings: Settings) -> None:
        self._functions = functions
        self._trainable = trainable
        self._service = ReportService(settings)
        self._error: Exception | None = None

    @contextlib.contextmanager
    def listening(self, spark: SparkSession | None) -> Iterator[Reporter | None]:
        """Yield the function by which workers report, if there are callbacks. Afterwards, raise a callback's error."""
        if not self._functions:
            yield None
            return
        with serving_on_driver(spark, self._service, secrets.token_bytes(32)) as address:
            yield partial(send, address)
        if self._error is not None:
            raise self._error

    def poll(self) -> None:
        """Call the callbacks for any epoch that has been reported."""
        self._service.deliver(self._call)

    def _call(self, report: EpochReport) -> bool:
        is_over = threading.Event()
        epoch = Epoch(report, self._trainable, is_over)
        try:
            for function in self._functions:
                function(epoch)
        except Exception as error:  # Raised within the run, it could be taken for a lost worker or shard.
            self._error = error
            return True
        finally:
            is_over.set()
        return epoch.stopped
