"""The two-loop recursion of L-BFGS, on dot products alone."""

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.algebra import dot, product


class CurvaturePairs:
    """What the two-loop recursion (Nocedal, 1980) needs to know of the steps s and their changes of gradient y.

    The shards hold the vectors: row 2i of their history is the s of slot i, and row 2i + 1 is its y.
    """

    def __init__(self, length: int) -> None:
        self.slots: list[int] = []  # in use, oldest first; one more is always spare
        self.rows = 2 * (length + 1)
        self._length = length
        self._sy = np.zeros((length + 1, length + 1))
        self._yy = np.zeros((length + 1, length + 1))

    def spare_slot(self) -> int:
        """Return a slot that isn't in use."""
        return min(set(range(self._length + 1)) - set(self.slots))

    def keep(self, slot: int, with_change: Array) -> None:
        """Add the pair in `slot` if it shows a positive curvature, and drop the oldest if there are too many."""
        sy = with_change[0::2]
        yy = with_change[1::2]
        if sy[slot] > 1e-10 * yy[slot] > 0:
            self._sy[:, slot] = sy
            self._yy[:, slot] = yy
            self._yy[slot] = yy
            self.slots = [*self.slots, slot][-self._length :]

    def direction(self, with_gradient: Array) -> tuple[float, Array]:
        """Return the weights of the gradient and of the history's rows in the quasi-Newton step."""
        weights = np.zeros(self.rows)
        if not self.slots:
            return -1.0, weights
        slots = np.array(self.slots)
        s_rows = 2 * slots
        y_rows = s_rows + 1
        sy = self._sy[np.ix_(slots, slots)]
        yy = self._yy[np.ix_(slots, slots)]
        gamma = sy[-1, -1] / yy[-1, -1]
        alpha = np.zeros(len(slots))
        for i in reversed(range(len(slots))):
            alpha[i] = (with_gradient[s_rows[i]] - dot(sy[i, i + 1 :], alpha[i + 1 :])) / sy[i, i]
        rest = gamma * (with_gradient[y_rows] - product(yy, alpha))
        delta = np.zeros(len(slots))
        for i in range(len(slots)):
            delta[i] = alpha[i] - (rest[i] + dot(sy[:i, i].copy(), delta[:i])) / sy[i, i]
        weights[s_rows] = -delta
        weights[y_rows] = gamma * alpha
        return -gamma, weights
