"""Optimizers: named state and one rule, which a shard runs as one pass over the touched rows.

Give one to a table as `optimizer=`, and a push to that table is a gradient g. In the formulas, w is the
weights, ĝ = clip(rescale_grad · g), and wd is `weight_decay`. Every optimizer takes the arguments of
`Optimizer`.

A lazy update changes only the rows that were pushed. A standard one gives the other rows a zero gradient, so
they decay and coast as in a dense update.

Examples:
    >>> import sparkps as ps
    >>> with ps.ParameterStore() as store:
    ...     weights = store.array("w", 2, init=1, optimizer=ps.optim.SGD(lr=0.25))
    ...     weights.push_pull([1, -2]).tolist()
    [0.75, 1.5]
"""

import json
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from sparkps.errors import ArgumentError, require_number, require_positive
from sparkps.jit import Array, kernel, row_at
from sparkps.kernels.elementary import scalar_power
from sparkps.store.schedules import CosineDecay, InverseSqrtDecay, StepDecay

__all__ = [
    "DCASGD",
    "FTRL",
    "SGD",
    "AdaGrad",
    "Adam",
    "CosineDecay",
    "InverseSqrtDecay",
    "Optimizer",
    "PendingUpdates",
    "StepDecay",
]

Rate = float | Callable[[int], float]
_Common = tuple[float, float, float, float]  # lr, weight decay, rescale, clip
# The slots of a row in `cells`: its weights, then its state in the order of each rule's `state`.
_WEIGHTS = 0
_MOMENTUM = 1  # SGD and DCASGD
_MEAN, _VARIANCE = 1, 2  # Adam
_SQUARES = 1  # AdaGrad
_Z, _N = 1, 2  # FTRL


class PendingUpdates(NamedTuple):
    """Some updates to come, as far as `Optimizer.magnitude_bound` needs to know them.

    Attributes:
        largest: The greatest magnitudes before them: of the weights, then of each array of state.
        gradient: The most that any one cell's `|ĝ|` adds up to, over all of them.
        updates: How many there are.
        lr: The highest rate of any of them.
    """

    largest: list[float]
    gradient: float
    updates: int
    lr: float

    def growth(self, rate: float) -> float:
        """Return (1 + rate)^updates, or infinity if float64 doesn't hold it."""
        exponent = self.updates * math.log1p(rate)
        return math.exp(exponent) if exponent < 709 else math.inf


@dataclass
class Optimizer:
    """The base of all optimizers. For your own, name its `state` and override `update`.

    Each update of your rule is first tried on a copy of its rows, so the rule runs twice, and must depend on
    its arguments alone. Extend `Optimizer` itself: the built-in rules never call `update`.

    The other methods are optional hooks, which the built-in rules override for speed. They work on `cells`,
    an array of shape (rows, 1 + len(state), columns), in which a row's weights and state lie side by side.

    Args:
        lr: The learning rate: a number, or a schedule, which is a function of the update's number t.
        weight_decay: wd in the formulas. A rule of your own finds it in `self.weight_decay`, and applies it
            itself.
        rescale_grad: What each gradient is multiplied by, before it is clipped.
        clip_gradient: The greatest magnitude of a gradient's values. By default they aren't clipped.

    Attributes:
        state: The names of the arrays that the rule keeps beside the weights. Each has their shape.
        lazy: Whether the rule sees only the rows that were pushed. Otherwise the others get a zero gradient.
        state_per_writer: Whether each writer gets its own copy of the last array of state, as `DCASGD` needs.
            Under SSP and ASP, each worker is a writer.

    Examples:
        >>> import numpy as np
        >>> import sparkps as ps
        >>> class Lion(ps.optim.Optimizer):
        ...     state = ("momentum",)
        ...
        ...     def update(self, weights, state, gradient, lr, t):
        ...         weights -= lr * np.sign(0.9 * state["momentum"] + 0.1 * gradient)
        ...         state["momentum"] += 0.01 * (gradient - state["momentum"])
        >>> with ps.ParameterStore() as store:
        ...     store.array("w", 2, optimizer=Lion(lr=0.5)).push_pull([7, -7]).tolist()
        [-0.5, 0.5]
    """

    lr: Rate = 0.01
    _: KW_ONLY
    weight_decay: float = 0.0
    rescale_grad: float = 1.0
    clip_gradient: float | None = None

    state = ()  # type: tuple[str, ...]
    lazy = True
    state_per_writer: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if callable(self.lr):
            self.rate_at(1)
        else:
            require_positive("lr", self.lr)
        require_number("weight_decay", self.weight_decay, 0)
        require_number("rescale_grad", self.rescale_grad)
        if self.clip_gradient is not None:
            require_positive("clip_gradient", self.clip_gradient)

    def update(self, weights: Array, state: dict[str, Array], gradient: Array, lr: float, t: int) -> None:
        """Run the rule on some rows: change `weights` and `state` in place.

        Args:
            weights: The rows' weights, of shape (rows, columns).
            state: By name, an array of the same shape. It starts at zero, unless `init_state` sets it.
            gradient: ĝ, of the same shape: summed over the commit's pushes, rescaled and clipped.
            lr: This update's rate.
            t: This update's number, from 1.
        """
        raise NotImplementedError(f"{type(self).__name__} must define update(weights, state, gradient, lr, t)")

    def init_state(self, cells: Array) -> None:
        """Set the state of new rows in place. By default it stays zero.

        Args:
            cells: The new rows, whose weights `cells[:, 0]` are set and whose state is zero.
        """

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Run one update in place. By default this gathers the rows, calls `update`, and writes them back.

        Args:
            cells: All rows of a partition.
            rows: The indices in `cells` of the rows to update, without repeats.
            gradient: g for each of those rows, neither rescaled nor clipped yet.
            t: This update's number, from 1.
            writer_slot: With `state_per_writer`, this writer's copy of the last state is
                `cells[:, writer_slot]`.
        """
        lr, _, rescale, clip = self._common(t)
        touched = cells[rows]
        state = {name: touched[:, slot] for slot, name in enumerate(self.state, 1)}
        self.update(touched[:, _WEIGHTS], state, np.clip(rescale * gradient, -clip, clip), lr, t)
        for slot, name in enumerate(self.state, 1):
            touched[:, slot] = state[name]
        cells[rows] = touched

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return a bound on the magnitudes of all weights and state during some updates.

        While the bound fits the table's type, a shard applies updates without a look at their results. The
        default is infinity, with which every update is first tried on a copy of its rows.

        Args:
            pending: What is known of those updates.
        """
        return math.inf

    def top_rate(self) -> float:
        """Return a rate that the schedule is unlikely to pass, for `magnitude_bound` to assume.

        Once the schedule does pass it, every update is first tried on a copy of its rows.
        """
        if isinstance(self.lr, StepDecay | InverseSqrtDecay | CosineDecay):
            return 2 * self.lr.lr
        return max(1.0, self.rate_at(1)) if callable(self.lr) else float(self.lr)

    def rate_at(self, t: int) -> float:
        """Return the learning rate of update `t`, which counts from 1.

        Raises:
            ArgumentError: If the schedule raises an error, or gives a rate that is negative or isn't finite.
        """
        if not callable(self.lr):
            return float(self.lr)
        try:
            lr = float(self.lr(t))
        except Exception as error:
            raise ArgumentError(f"the schedule for lr raised {type(error).__name__} at update {t}: {error}") from error
        if not 0 <= lr < math.inf:
            raise ArgumentError(f"the schedule for lr gave a rate of {lr} at update {t}")
        return lr

    def _common(self, t: int) -> _Common:
        clip = float(self.clip_gradient or math.inf)
        return self.rate_at(t), float(self.weight_decay), float(self.rescale_grad), clip


@dataclass
class SavedState(Optimizer):
    """Stands in for an optimizer with a user's own code, which is never saved. It only holds the state."""

    rule: str = ""  # the name of that optimizer's class
    names: str = ""  # of the state, as a list in JSON

    @property
    def state(self) -> tuple[str, ...]:  # type: ignore[override]
        """The names of the state."""
        return tuple(json.loads(self.names or "[]"))

    def update(self, weights: Array, state: dict[str, Array], gradient: Array, lr: float, t: int) -> None:
        """Refuse."""
        raise ArgumentError("this table was saved with your own optimizer or schedule, so it can only be read")


def rule_of(optimizer: Optimizer) -> str:
    """Return the name of the class that gives an optimizer's state its meaning."""
    return optimizer.rule if isinstance(optimizer, SavedState) else type(optimizer).__name__


@kernel
def _clip(x: float, limit: float) -> float:
    return min(max(x, -limit), limit)


@dataclass
class SGD(Optimizer):
    """Stochastic gradient descent, with momentum if asked.

    Its rule is::

        m ← μ·m − lr·(wd·w + ĝ)
        w ← w + m

    It also takes `weight_decay`, `rescale_grad` and `clip_gradient`, which `Optimizer` describes.

    Args:
        lr: The learning rate, or a schedule.
        momentum: μ, in [0, 1). At 0, no state is kept.
        lazy: Whether only the pushed rows change. Otherwise the others get a zero gradient.
    """

    momentum: float = 0.0
    lazy: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("momentum", self.momentum, 0, 1)
        self.state = ("momentum",) if self.momentum else ()

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Run the rule as one kernel."""
        _sgd(cells, rows, gradient, self._common(t), float(self.momentum))

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return the bound of a rule with momentum."""
        return _with_momentum(pending, self.momentum, self.weight_decay)


def _with_momentum(pending: PendingUpdates, momentum: float, feedback: float) -> float:
    """Return the bound of a rule with momentum, in which `feedback` times the weights is added to the gradient.

    With c = 1/(1 − μ), an update adds at most (1 + c)·lr·(feedback·V + |ĝ|) to V = |w| + c·|m|.
    """
    coasting = 1 / (1 - momentum)
    weight, *state = pending.largest
    start = weight + coasting * sum(state)
    rate = (1 + coasting) * pending.lr
    return (start + rate * pending.gradient) * pending.growth(rate * feedback)


@kernel
def _sgd(cells: Array, rows: Array, gradient: Array, common: _Common, momentum: float) -> None:
    lr, decay, rescale, clip = common
    for i in range(len(rows)):
        r = row_at(cells, rows, i)
        for j in range(gradient.shape[1]):
            move = -lr * (decay * cells[r, _WEIGHTS, j] + _clip(rescale * gradient[i, j], clip))
            if cells.shape[1] > 1:
                move += momentum * cells[r, _MOMENTUM, j]
                cells[r, _MOMENTUM, j] = move
            cells[r, _WEIGHTS, j] += move


@dataclass
class Adam(Optimizer):
    """Adam (Kingma and Ba, 2015), which scales each weight's step by its gradient's recent size.

    Its rule is::

        g′ = clip(rescale_grad·g + wd·w)
        m ← β₁·m + (1 − β₁)·g′
        v ← β₂·v + (1 − β₂)·g′²
        w ← w − lr·√(1 − β₂ᵗ)/(1 − β₁ᵗ) · m/(√v + ε)

    It also takes `weight_decay`, `rescale_grad` and `clip_gradient`, which `Optimizer` describes.

    Args:
        lr: The learning rate, or a schedule.
        beta1: β₁, in [0, 1): how slowly the gradient's mean m forgets.
        beta2: β₂, in [0, 1): how slowly its mean square v forgets.
        eps: ε, above zero.
        lazy: Whether only the pushed rows change. Otherwise the others get a zero gradient.
    """

    lr: Rate = 0.001
    beta1: float = 0.9
    beta2: float = 0.999
    eps: float = 1e-8
    lazy: bool = True

    state = ("mean", "variance")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("beta1", self.beta1, 0, 1)
        require_number("beta2", self.beta2, 0, 1)
        require_positive("eps", self.eps)

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Run the rule as one kernel."""
        lr, *rest = self._common(t)
        lr *= math.sqrt(1 - scalar_power(self.beta2, t)) / (1 - scalar_power(self.beta1, t))
        _adam(cells, rows, gradient, (lr, *rest), float(self.beta1), float(self.beta2), float(self.eps))

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return a bound from the ratio m/√v.

        v bounds each gradient in m, and so that ratio. What m held before, or v lost to underflow, is divided
        by ε.
        """
        weight, mean, variance = pending.largest
        if self.beta1 >= math.sqrt(self.beta2):
            return math.inf
        ratio = 1 / (math.sqrt(1 - self.beta2) * (1 - self.beta1 / math.sqrt(self.beta2)))
        weight += pending.updates * pending.lr / (1 - self.beta1) * (ratio + (mean + 1e-9) / self.eps)
        gradient = pending.gradient + self.weight_decay * weight
        return weight + mean + variance + gradient * gradient


@kernel
def _adam(cells: Array, rows: Array, gradient: Array, common: _Common, beta1: float, beta2: float, eps: float) -> None:
    lr, decay, rescale, clip = common
    for i in range(len(rows)):
        r = row_at(cells, rows, i)
        for j in range(gradient.shape[1]):
            g = _clip(rescale * gradient[i, j] + decay * cells[r, _WEIGHTS, j], clip)
            mean = beta1 * cells[r, _MEAN, j] + (1.0 - beta1) * g
            variance = beta2 * cells[r, _VARIANCE, j] + (1.0 - beta2) * g * g
            cells[r, _WEIGHTS, j] -= lr * mean / (np.sqrt(variance) + eps)
            cells[r, _MEAN, j] = mean
            cells[r, _VARIANCE, j] = variance


@dataclass
class AdaGrad(Optimizer):
    """AdaGrad (Duchi, Hazan and Singer, 2011), which gives rarely pushed weights larger steps. It is lazy.

    Its rule is::

        h ← h + ĝ²
        w ← w − lr·(ĝ/√(h + ε) + wd·w)

    It also takes `weight_decay`, `rescale_grad` and `clip_gradient`, which `Optimizer` describes.

    Args:
        lr: The learning rate, or a schedule.
        eps: ε. It may be zero if `initial_accumulator` isn't.
        initial_accumulator: What h starts at.
    """

    eps: float = 1e-7
    initial_accumulator: float = 0.0

    state = ("squares",)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("eps", self.eps, 0)
        require_number("initial_accumulator", self.initial_accumulator, 0)
        require_positive("eps + initial_accumulator", self.eps + self.initial_accumulator)

    def init_state(self, cells: Array) -> None:
        """Start h at `initial_accumulator`."""
        cells[:, _SQUARES] = self.initial_accumulator

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Run the rule as one kernel."""
        _adagrad(cells, rows, gradient, self._common(t), float(self.eps))

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return a bound from the steps' size: apart from the decay, an update moves a weight by at most lr."""
        weight, squares = pending.largest
        if not self.eps and self.initial_accumulator < 1e-37:  # In float32, the divisor may be zero.
            return math.inf
        weight = (weight + pending.updates * pending.lr) * pending.growth(pending.lr * self.weight_decay)
        return weight + squares + pending.gradient * pending.gradient


@kernel
def _adagrad(cells: Array, rows: Array, gradient: Array, common: _Common, eps: float) -> None:
    lr, decay, rescale, clip = common
    for i in range(len(rows)):
        r = row_at(cells, rows, i)
        for j in range(gradient.shape[1]):
            g = _clip(rescale * gradient[i, j], clip)
            squares = cells[r, _SQUARES, j] + g * g
            cells[r, _WEIGHTS, j] -= lr * (g / np.sqrt(squares + eps) + decay * cells[r, _WEIGHTS, j])
            cells[r, _SQUARES, j] = squares


@dataclass
class FTRL(Optimizer):
    """FTRL-Proximal (McMahan and others, 2013), whose L1 penalty leaves weights at exactly zero. It is lazy.

    Its rule is::

        z ← z + ĝ − (√(n + ĝ²) − √n)·w/lr
        n ← n + ĝ²
        w ← (sign(z)·l1 − z)/((β + √n)/lr + wd) if |z| > l1, else 0

    It also takes `weight_decay`, `rescale_grad` and `clip_gradient`, which `Optimizer` describes.

    Args:
        lr: The learning rate, or a schedule. An update whose rate is zero changes nothing.
        l1: The strength of the L1 penalty.
        beta: β, which shortens a weight's first steps.
    """

    lr: Rate = 0.1
    l1: float = 0.01
    beta: float = 1.0

    state = ("z", "n")

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("l1", self.l1, 0)
        require_number("beta", self.beta, 0)

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Run the rule as one kernel."""
        lr, *rest = self._common(t)
        if lr:  # The rule divides by the rate, which a schedule may take to zero.
            _ftrl(cells, rows, gradient, (lr, *rest), float(self.l1), float(self.beta))

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return a bound for a constant rate: an update adds at most 1 to `|z|/(β + √n)`, which bounds `|w|/lr`."""
        weight, z, squares = pending.largest
        if callable(self.lr) or not self.beta:
            return math.inf
        squares += pending.gradient * pending.gradient
        ratio = z / self.beta + weight / pending.lr + pending.updates
        return ratio * (pending.lr + self.beta + math.sqrt(squares)) + squares


@kernel
def _ftrl(cells: Array, rows: Array, gradient: Array, common: _Common, l1: float, beta: float) -> None:
    lr, decay, rescale, clip = common
    for i in range(len(rows)):
        r = row_at(cells, rows, i)
        for j in range(gradient.shape[1]):
            g = _clip(rescale * gradient[i, j], clip)
            before = np.float64(cells[r, _N, j])
            root = np.sqrt(before + g * g)
            z = cells[r, _Z, j] + g - (root - np.sqrt(before)) * cells[r, _WEIGHTS, j] / lr
            weight = (np.copysign(l1, z) - z) / ((beta + root) / lr + decay) if abs(z) > l1 else 0.0
            cells[r, _WEIGHTS, j] = weight
            cells[r, _Z, j] = z
            cells[r, _N, j] = before + g * g


@dataclass
class DCASGD(Optimizer):
    """Delay-compensated SGD (Zheng and others, 2017), for SSP and ASP. Its updates are standard, not lazy.

    Its rule is::

        m ← μ·m − lr·(ĝ + wd·w + λ·ĝ²·(w − w_old))
        w ← w + m

    w_old is w as it stood before the same worker's previous push, so a shard keeps a copy of w for each
    worker. It also takes `weight_decay`, `rescale_grad` and `clip_gradient`, which `Optimizer` describes.

    Args:
        lr: The learning rate, or a schedule.
        momentum: μ, in [0, 1).
        compensation: λ. At 0, the rule is that of `SGD`.
    """

    momentum: float = 0.0
    compensation: float = 0.04

    state = ("momentum", "initial")
    lazy = False
    state_per_writer = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_number("momentum", self.momentum, 0, 1)
        require_number("compensation", self.compensation, 0)

    def init_state(self, cells: Array) -> None:
        """Start every w_old at the weights."""
        cells[:, _MOMENTUM + 1 :] = cells[:, _WEIGHTS, None]

    def update_rows(self, cells: Array, rows: Array, gradient: Array, t: int, writer_slot: int = 0) -> None:
        """Run the rule as one kernel."""
        _dcasgd(cells, rows, gradient, self._common(t), float(self.momentum), float(self.compensation), writer_slot)

    def magnitude_bound(self, pending: PendingUpdates) -> float:
        """Return the bound of a rule with momentum, with the compensation as feedback."""
        feedback = self.weight_decay + 2 * self.compensation * pending.gradient * pending.gradient
        return _with_momentum(pending, self.momentum, feedback)


@kernel
def _dcasgd(
    cells: Array, rows: Array, gradient: Array, common: _Common, momentum: float, compensation: float, old: int
) -> None:
    lr, decay, rescale, clip = common
    for i in range(len(rows)):
        r = row_at(cells, rows, i)
        for j in range(gradient.shape[1]):
            g = _clip(rescale * gradient[i, j], clip)
            w = cells[r, _WEIGHTS, j]
            compensated = g + decay * w + compensation * g * g * (w - cells[r, old, j])
            move = momentum * cells[r, _MOMENTUM, j] - lr * compensated
            cells[r, _WEIGHTS, j] = w + move
            cells[r, _MOMENTUM, j] = move
            cells[r, old, j] = w
