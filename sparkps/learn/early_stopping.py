"""When the validation rows end a fit, and which round's model it keeps."""

import math
from dataclasses import dataclass

from sparkps.errors import DataError
from sparkps.learn import metrics

BEST_ROUND = "best round"  # its name among the curves that a trainer collects; the list has just that number


@dataclass(frozen=True)
class EarlyStopping:
    """The rule by which a fit stops."""

    patience: int  # rounds without a better figure
    metric: str | None = None  # one of `metrics`; None for the fit's own loss
    tolerance: float = 0.0  # the fraction of the figure by which a better one must differ
    lenient_rounds: int = 0  # the first rounds, in which `tolerance` doesn't apply
    keeps_best: bool = True  # whether the model is that of the best round, or else that of the last

    @property
    def curve(self) -> str:
        """The name of the validation rows' figures among a fit's curves."""
        return f"validation {self.metric or 'loss'}"


class BestRound:
    """Follows the validation figure of each round. For the tolerance, a figure counts as at least `floor`."""

    def __init__(self, rule: EarlyStopping, floor: float = 0.0) -> None:
        self.number = 0  # from 1
        self._rule = rule
        self._floor = floor
        self._sign = -1 if rule.metric and metrics.greater_is_better(rule.metric) else 1
        self._rounds = 0
        self._best = math.inf

    @property
    def is_latest(self) -> bool:
        """Whether the latest round is the best."""
        return self.number == self._rounds

    @property
    def ends_fit(self) -> bool:
        """Whether so many rounds have passed since the best that the fit must stop."""
        return self._rounds - self.number >= self._rule.patience

    def add(self, figure: float) -> None:
        """Take the next round's figure."""
        rule = self._rule
        if not (self._rounds or math.isfinite(figure)):
            raise DataError(
                f"the {rule.curve} is {figure}, so no round can be chosen; look for a wild value or label "
                "in the rows where validationIndicatorCol is true"
            )
        self._rounds += 1
        is_strict = rule.tolerance and self._rounds > rule.lenient_rounds
        least_gain = rule.tolerance * max(abs(figure), self._floor) if is_strict else 0.0
        if self._rounds == 1 or self._best - self._sign * figure > least_gain:
            self._best = self._sign * figure
            self.number = self._rounds
