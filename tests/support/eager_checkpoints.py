"""Checkpoints at known steps, and a driver that ends after one."""

import threading

import numpy as np

import sparkps as ps
from sparkps.spark.run.checkpoint_manager import CheckpointManager


class Ended(BaseException):
    """What stands for the end of the driver."""


def checkpoint_eagerly(monkeypatch):
    """Checkpoint whenever the driver looks, and make the workers wait for that at every third step.

    Return a function that sets the step at which the driver ends.
    """
    steps = []
    tick = CheckpointManager.tick
    clock = ps.Worker.clock
    changed = threading.Condition()

    def eager(manager, run, at):
        manager._schedule.is_due = lambda: True
        tick(manager, run, at)
        with changed:
            steps.append(min(at))
            changed.notify_all()
        if min(at) >= eager.end:
            eager.end = np.inf
            raise Ended

    def patient(worker, *pulls):
        if worker._client.step % 3 == 0 and 0 < worker._client.step < 10:
            with changed:
                changed.wait_for(lambda: max(steps, default=0) >= worker._client.step, 1)
        return clock(worker, *pulls)

    def end_at(step):
        steps.clear()
        eager.end = step

    eager.end = np.inf
    monkeypatch.setattr(CheckpointManager, "tick", eager)
    monkeypatch.setattr(ps.Worker, "clock", patient)
    return end_at
