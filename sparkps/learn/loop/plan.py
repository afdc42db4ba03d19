"""The loop's options."""

import copy
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from sparkps.errors import require, require_count, require_positive
from sparkps.store.clock import BSP, Consistency
from sparkps.store.codec import Codec
from sparkps.store.optim import FTRL, Optimizer

SCHEMES = ("contiguous", "round_robin", "random", "overlap")


@dataclass(frozen=True)
class Plan:
    """The options that decide what the loop computes, checked. `ps.train` describes each."""

    optimizer: Optimizer
    epochs: int
    batch_size: int
    consistency: Consistency
    frequency: str | int
    model_averaging: bool
    reduce: str
    scheme: str | None
    shuffle: bool
    codec: Codec | None
    early_stopping: int | None
    monitor: str
    monitor_mode: str | None
    max_grad_norm: float | None
    seed: int
    earlier_epochs: int  # those of a result that training goes on from

    def __post_init__(self) -> None:
        kind = f"{type(self.optimizer).__module__}.{type(self.optimizer).__name__}"
        require(
            isinstance(self.optimizer, Optimizer),
            f"optimizer must come from ps.optim, as in ps.optim.Adam(lr=0.001), since shards run it; this is a {kind}",
        )
        require_count("epochs", self.epochs)
        require_count("batch_size", self.batch_size)
        require_count("seed", self.seed, 0)
        if self.early_stopping is not None:
            require_count("early_stopping", self.early_stopping)
        if self.max_grad_norm is not None:
            require_positive("max_grad_norm", self.max_grad_norm)
        self._check_monitor()
        require(
            isinstance(self.consistency, Consistency),
            f"consistency must be ps.BSP(), ps.SSP(k) or ps.ASP(), not {self.consistency!r}",
        )
        is_count = isinstance(self.frequency, Integral) and self.frequency is not True and int(self.frequency) > 0
        require(
            is_count or self.frequency in ("batch", "epoch"),
            f'frequency must be "batch", "epoch" or a number of batches, not {self.frequency!r}',
        )
        require(self.reduce in ("mean", "sum"), f'reduce must be "mean" or "sum", not {self.reduce!r}')
        require(self.scheme in (None, *SCHEMES), f"scheme must be None or one of {SCHEMES}, not {self.scheme!r}")
        for name in ("model_averaging", "shuffle"):
            value = getattr(self, name)
            require(isinstance(value, bool | np.bool_), f"{name} must be True or False, not {value!r}")
        require(
            self.synchronous or not self.model_averaging,
            f"model_averaging needs consistency=ps.BSP(), not {self.consistency!r}: it averages the models of one step",
        )

    def _check_monitor(self) -> None:
        require(isinstance(self.monitor, str), f"monitor must name one of evaluate's scores, not {self.monitor!r}")
        mode = self.monitor_mode
        require(mode in (None, "min", "max"), f'monitor_mode must be "min" or "max", not {mode!r}')
        require(
            mode or self.monitor == "loss" or not self.early_stopping,
            f'early_stopping on "{self.monitor}" needs monitor_mode: "max" if higher is better, and otherwise "min"',
        )

    @property
    def synchronous(self) -> bool:
        """Whether the consistency mode is BSP, with or without backups."""
        return isinstance(self.consistency, BSP)

    @property
    def backup(self) -> int:
        """The number of workers that a step doesn't wait for under BSP."""
        return self.consistency.backup if isinstance(self.consistency, BSP) else 0

    @property
    def lockstep(self) -> bool:
        """Whether every step waits for every worker."""
        return self.synchronous and not self.backup

    @property
    def joins_batches(self) -> bool:
        """Whether each step is one update for all workers' batches joined."""
        return self.lockstep and self.window == 1 and not self.model_averaging

    @property
    def window(self) -> int | None:
        """The batches between exchanges, or None for an epoch's."""
        if self.frequency == "epoch":
            return None
        return 1 if self.frequency == "batch" else int(self.frequency)

    def table_optimizer(self, workers: int) -> Optimizer | None:
        """Return the optimizer of the parameters' tables. Under model averaging they have none, and add up pushes.

        Under SSP and ASP it runs on each worker's part of a step, so it takes that part of the decay and the clipping.
        """
        if self.model_averaging:
            return None
        if self.synchronous:
            return self.optimizer
        optimizer = copy.copy(self.optimizer)
        if optimizer.clip_gradient is not None:
            optimizer.clip_gradient /= workers
        # FTRL's penalty is set against the sum of all gradients, and doesn't add up.
        if not isinstance(optimizer, FTRL):
            optimizer.weight_decay /= workers
        return optimizer
