"""The scores after each epoch, the best model so far, and when to stop."""

import math
from collections.abc import Mapping
from typing import Any

from sparkps.errors import ArgumentError, DivergedError, require
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.trainable import Arrays

_SMALL_STATE = ("scores", "best_epoch", "best_score", "improvements", "misses", "stopped", "rows_hash")


class Validation:
    """The validation scores so far, and the best model.

    One worker has it, and scores all validation rows at once, so that any kind of score is exact.
    """

    def __init__(self, plan: Plan) -> None:
        self.scores: list[dict[str, float]] = []  # by epoch of this call; empty dicts if there are no validation rows
        self.best: tuple[Arrays, Arrays] | None = None  # parameters and buffers; kept only for early stopping
        self.best_epoch = 0  # from 1, with the epochs of a result that training goes on from
        self.best_score = math.nan
        self.improvements = 0  # how often `best` has been replaced
        self.misses = 0  # evaluations since the best one
        self.stopped = False  # by a callback
        self.rows_hash = ""  # of the validation rows, since scores on other rows can't be compared
        self._plan = plan

    @property
    def exhausted(self) -> bool:
        """Whether early stopping has run out of patience."""
        return self._plan.early_stopping is not None and self.misses >= self._plan.early_stopping

    @property
    def has_ended(self) -> bool:
        """Whether early stopping or a callback has ended the training."""
        return self.exhausted or self.stopped

    @property
    def watched(self) -> str:
        """What `best_score` is a score of."""
        return f"{self._plan.monitor} {self._plan.monitor_mode} {self.rows_hash}"

    def worker_state(self, with_best: bool) -> dict[str, Any]:
        """Return what to remember for `resume`. The best model is large, so it is included only when it is new."""
        state: dict[str, Any] = {"validation": {name: getattr(self, name) for name in _SMALL_STATE}}
        if with_best:
            state["best"] = self.best
        return state

    def resume(self, committed: dict[str, Any]) -> None:
        """Go on from the committed worker state."""
        vars(self).update(committed.get("validation", {}))
        self.best = committed.get("best", self.best)

    def get_state(self) -> dict[str, Any] | None:
        """Return what a later call needs to go on with early stopping. If that has run out, it starts anew there."""
        if self.best is None:
            return None
        misses = 0 if self.exhausted else self.misses
        numbers = {"epoch": self.best_epoch, "score": self.best_score, "misses": misses}
        return {**numbers, "watched": self.watched, "model": list(self.best)}

    def set_state(self, state: dict[str, Any]) -> None:
        """Take an earlier call's best model, if its score can be compared with those of this call."""
        if state["watched"] == self.watched:
            self.best = tuple(state["model"])
            self.best_epoch = state["epoch"]
            self.best_score = state["score"]
            self.misses = min(state["misses"], (self._plan.early_stopping or 1) - 1)

    def record(self, answer: Any, model: Arrays, buffers: Arrays, epoch: int) -> bool:
        """Take what `evaluate` returned after `epoch` of this call. Return whether its model is kept as the best.

        Epochs that ended unseen since the last call repeat these scores, but use up no patience.
        """
        plan = self._plan
        number = plan.earlier_epochs + epoch
        scores = _checked_scores(answer)
        first = self.scores[0] if self.scores else scores
        require(
            set(scores) == set(first), f"evaluate gave {list(first)} at first, but {list(scores)} in epoch {number}"
        )
        if math.isnan(scores.get("loss", 0.0)):
            raise DivergedError(
                f"the validation loss is NaN after epoch {number}; if training diverged, lower the optimizer's lr"
            )
        self.scores += [scores] * (epoch - len(self.scores))
        if plan.early_stopping is None:
            return False
        score = self.monitored("early_stopping")
        is_better = score > self.best_score if plan.monitor_mode == "max" else score < self.best_score
        if self.best is not None and not is_better:
            self.misses += 1
            return False
        self.misses = 0
        self.improvements += 1
        self.best = ({name: values.copy() for name, values in model.items()}, buffers)
        self.best_epoch = number
        self.best_score = score
        return True

    def record_unscored(self, epoch: int) -> None:
        """Note that so many epochs have ended, where there are no validation rows."""
        self.scores += [{}] * (epoch - len(self.scores))

    def monitored(self, watcher: str) -> float:
        """Return the last epoch's value of the plan's `monitor`. Messages say that `watcher` needs it."""
        name = self._plan.monitor
        scores = self.scores[-1]
        require(name in scores, f'{watcher} watches "{name}", but evaluate returned only {list(scores)}; set monitor')
        if math.isnan(scores[name]):
            number = self._plan.earlier_epochs + len(self.scores)
            raise DivergedError(f'{watcher} watches "{name}", which is NaN after epoch {number}')
        return scores[name]


def _checked_scores(answer: Any) -> dict[str, float]:
    problem = f'evaluate must return a dict of numbers, as in {{"loss": 0.3}}, not {answer!r:.80}'
    require(isinstance(answer, Mapping) and answer, problem)
    try:
        return {str(name): float(value) for name, value in answer.items()}
    except (TypeError, ValueError):
        raise ArgumentError(problem) from None
