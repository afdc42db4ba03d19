"""Letting an initial model's rows hold the new trees back, though those rows are gone.

The old rows are taken to lie where the new ones do, and to be at their best under the initial model. A tree that
learns from all rows would then move only by the new rows' *share* of all weight. So a leaf *takes* that share of its
step, and the rest is *withheld*. The old rows' gradients would oppose the withheld steps, so later trees learn as if
those had been taken. Under the squared loss, the result is a weighted mean of the initial model and plain boosting.

Old rows can't oppose what they lack. So the rows of a frequent new category forget their withheld steps, and go on
asking for them. And a split that stands out from the noise takes more than the share:

- on an added column, it takes all of the difference between its sides;
- on a term or a slot that no old tree uses, the side that has it takes all of its step;
- on categories, each side takes the new rows' share of its own categories, which is 1 for new ones.

If the new rows have several categories in a column and all are new, no split can part those from the old ones. Each
tree then gets a *gate*: a first split that sends all other values to a leaf of 0.
"""

from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.elementary import log
from sparkps.learn.data.features import Features
from sparkps.learn.trees.constraints import Constraints
from sparkps.learn.trees.initial import InitialForest
from sparkps.learn.trees.loading import BinnedRows
from sparkps.learn.trees.seen import category_keys
from sparkps.learn.trees.split_records import ROUTE_BINS, SplitParams, set_side

# Noise gives the best of n splits a gain of about 2·log(n), in units of Σg² / Σh. One stands out with this much more.
_MARGIN = 6.0
_LEAST_NOISE = 0.1  # of Σg² / Σh, which is known only roughly
_GREATEST_RATIO = 1e100  # so that products stay finite
_GATE_GAIN = 1e-30  # above 0, so that importances have a sum to be fractions of
_CROWD = 4  # old categories on one side of a split
_MUCH = 0.25  # of that side's rows
_FLAG_BINS = 3  # of a feature with two values, counting that for missing ones


class _Codes(NamedTuple):
    """A categorical feature's rows by code. The last two codes are those of other values, and of missing ones."""

    new: Array
    known: Array  # those of the new rows that stand for old rows, scaled so that they add up to all new rows

    @property
    def are_all_new(self) -> bool:
        """Whether the new rows have several categories, and no value that an old row had."""
        return len(self.new) > 3 and not self.new[-2:].any() and not self.known[:-2].any()

    def share(self, codes: Array, ratio: float) -> float:
        """Return the new rows' share among some codes, if there are `ratio` old rows to a new one in all."""
        new = self.new[codes].sum()
        return float(new / (new + ratio * self.known[codes].sum())) if new else 0.0


class _Path(NamedTuple):
    """What holds for the rows of a node."""

    taken: float  # the part of the node's value that they take
    share: float  # of the new rows
    codes: dict[int, Array]  # by feature, the codes that they may have


class Restraint:
    """Decides how much of each leaf's step is taken, given so many old rows to a new one. All workers decide alike."""

    def __init__(
        self, initial: InitialForest, data: BinnedRows, ratio: float, described: Features, constraints: Constraints
    ) -> None:
        self._ratio = min(ratio, _GREATEST_RATIO)
        self._share = 1 / (1 + self._ratio)
        features = data.edges.features
        bins = np.diff(data.edges.starts)
        columns = np.array([data.terms.get(feature, (feature,))[0] for feature in features.tolist()], np.int64)
        is_added = np.zeros(len(features), bool) if initial.features is None else ~np.isin(columns, initial.features)
        if described.vector is not None:
            is_added &= bins > _FLAG_BINS  # Old rows would have had 0 in a new one-hot slot.
            is_unused = ~np.isin(features, initial.forest.used) & ~data.edges.categorical
        else:
            used = set(initial.forest.terms.values())
            is_unused = np.isin(features, [feature for feature, term in data.terms.items() if term not in used])
        is_unused &= ~is_added
        self._added = set(features[is_added].tolist())
        self._unused = set(features[is_unused].tolist())
        # The logarithm of the number of splits that compete with one on an added feature, an unused one, or any.
        self._log_rivals = log(np.array([1.0 + bins[own].sum() for own in (is_added, is_unused, slice(None))]))
        self._are_new = data.code_counts.are_new
        known = initial.known_categories
        categories = data.categories()
        self._codes = {
            feature: _weighed(counts, categories[feature], known.get(feature))
            for feature, counts in data.code_counts.rows.items()
        }
        # A gate would be on every path. The later features of a column are a calendar's parts, which time moves on.
        narrow = set() if constraints.lists else self._codes.keys() - set(features[data.wide.indices].tolist())
        gates = (each for each in sorted(narrow) if described.vector is not None or each < described.reported)
        self._gate = next((feature for feature in gates if self._codes[feature].are_all_new), None)
        if self._gate is not None:
            self._codes[self._gate].known[:] = 0

    def take(
        self, nodes: Array, routes: Array, groupings: dict[int, Array], gradients: Array, params: SplitParams
    ) -> Array:
        """Return what a tree's leaves take of their values, given each node's `gradients`. Gains are cut down too.

        Where new categories are split off, other values are sent to the side of the old ones, in `routes` too.
        """
        is_leaf = nodes["feature"] < 0
        splits = np.flatnonzero(~is_leaf).tolist()
        values = _node_values(nodes, splits)
        first_share = self._share if self._gate is None else 1.0
        paths = {0: _Path(first_share * values[0], first_share, {})}
        for node, route, evidence in zip(splits, routes, self._evidence(nodes, gradients, params), strict=True):
            split = nodes[node]
            path = paths[node]
            rate, shares, codes = self._judged(split, route, groupings, path, evidence)
            for side, share in enumerate(shares):
                child = split["left"] + side
                step = rate * (values[child] - values[node]) + (share - path.share) * values[child]
                paths[child] = _Path(path.taken + step, share, codes[side])
            split["gain"] *= max(rate, *shares)
        return np.array([paths[leaf].taken for leaf in np.flatnonzero(is_leaf).tolist()])

    def gated(self, nodes: Array, routes: Array, withheld: Array) -> tuple[Array, Array, Array]:
        """Return a tree's nodes, routes and withheld steps, under a gate if the rows need one."""
        if self._gate is None:
            return nodes, routes, withheld
        places = [0, 1]  # of the gate, and of the leaf that follows the tree's root
        nodes = np.insert(nodes, places, np.zeros(1, nodes.dtype))
        nodes["left"][nodes["left"] > 0] += 2
        gate, root, leaf = nodes[:3]
        leaf["feature"] = -1
        leaf["cover"] = self._ratio * root["cover"]
        gate["feature"] = self._gate
        gate["left"] = 1
        gate["gain"] = _GATE_GAIN
        gate["cover"] = root["cover"] + leaf["cover"]
        gate["left_set"] = np.packbits(np.arange(ROUTE_BINS) < len(self._codes[self._gate].new) - 2, bitorder="little")
        return nodes, np.vstack([gate["left_set"], routes]), np.insert(withheld, places, 0)

    def _evidence(self, nodes: Array, gradients: Array, params: SplitParams) -> Array:
        """Return what each split gains from the difference between its sides, in units of the noise, less the margin.

        What the clearest splits explain doesn't count as noise, lest they hide the others.
        """
        (splits,) = np.nonzero(nodes["feature"] >= 0)
        if not (len(splits) and params.noise):
            return np.zeros(len(splits))
        covers = nodes["cover"]
        lefts = nodes["left"][splits]
        fractions = covers[lefts] / (covers[lefts] + covers[lefts + 1])
        excess = gradients[lefts] - fractions * gradients[splits]
        gains = excess * excess / (fractions * covers[lefts + 1] + params.l2) / params.noise
        codes = [len(self._codes[each].new) if each in self._codes else 0 for each in nodes["feature"][splits].tolist()]
        are_clear = gains > _MARGIN + np.maximum(2 * self._log_rivals[-1], codes)
        explained = gains[are_clear].sum() * params.mean_hessian / covers[0]
        return gains / max(1 - explained, _LEAST_NOISE) - _MARGIN

    def _judged(
        self, split: np.void, route: Array, groupings: dict[int, Array], path: _Path, evidence: float
    ) -> tuple[float, list[float], list[dict[int, Array]]]:
        """Return the part of the difference between a split's sides that is taken, and each side's share and codes."""
        feature = int(split["feature"])
        added_rivals, unused_rivals, all_rivals = self._log_rivals
        shares = [path.share] * 2
        codes = [path.codes] * 2
        log_subsets = 0.0
        if feature in self._codes:
            own = self._codes[feature]
            possible = path.codes.get(feature, True)
            present = possible & (own.new > 0)
            is_new = self._are_new.get(feature)
            is_parted = is_new is not None and _part_new(
                split, route, groupings.get(feature), own.new * present, is_new
            )
            goes_left = _left_codes(split, groupings.get(feature), len(own.new))
            log_subsets = _log_subsets([int((present & side).sum()) for side in (goes_left, ~goes_left)])
            stands_out = is_parted or (evidence > 2 * log_subsets and feature not in self._added)
            if stands_out and feature not in groupings and not own.new[-2:].any():
                _send_others_to_known(split, route, own.known * possible, goes_left)
            codes = [path.codes | {feature: side & possible} for side in (goes_left, ~goes_left)]
            if stands_out:
                least = self._share if feature in path.codes else path.share  # which then comes from other features
                shares = [max(own.share(side[feature], self._ratio), least) for side in codes]
                log_subsets = all_rivals = 0.0
        elif feature in self._unused and evidence > 2 * unused_rivals:
            shares[int(split["threshold"] >= 0)] = 1.0  # the side without 0
            all_rivals = 0.0
        if feature in self._added and evidence > 2 * max(added_rivals, log_subsets):
            return 1.0, shares, codes
        return path.share if evidence > 2 * max(all_rivals, log_subsets) else self._share, shares, codes


def _weighed(counts: Array, categories: list[object], known_keys: Array | None) -> _Codes:
    """Return a feature's rows by code. Without `known_keys`, no category counts as new."""
    new = counts.astype(np.float64)
    if known_keys is None:
        return _Codes(new, new)
    is_known = np.isin(category_keys(categories), known_keys)
    known = new * np.append(is_known, [True, True])
    # A known category without new rows is taken to be as frequent as the others, unless it may be among the rare.
    absent = (len(known_keys) - is_known.sum()) * (known.sum() / is_known.sum() if is_known.any() else 1.0)
    known[-2] += 0.0 if new[-2] else absent
    return _Codes(new, known * new.sum() / max(known.sum(), 1.0))


def _node_values(nodes: Array, splits: list[int]) -> Array:
    """Return each node's mean of the values of the leaves below it, weighted by their covers."""
    values = nodes["value"].copy()
    covers = nodes["cover"]
    lefts = nodes["left"]
    for node in reversed(splits):
        left = lefts[node]
        fraction = covers[left] / (covers[left] + covers[left + 1])
        values[node] = fraction * values[left] + (1 - fraction) * values[left + 1]
    return values


def _left_codes(split: np.void, grouping: Array | None, codes: int) -> Array:
    """Return which of so many codes go left, with that of missing values last."""
    bits = np.unpackbits(split["left_set"], bitorder="little").astype(bool)
    return np.append(bits[: codes - 1] if grouping is None else bits[grouping], split["missing_left"])


def _part_new(split: np.void, route: Array, grouping: Array | None, rows: Array, is_new: Array) -> bool:
    """Leave frequent new categories alone on their side, if they are much of a crowd there. Say if they are.

    Among many categories, noise always brings some old ones to that side, whose old rows would hold it back.
    """
    goes_left = _left_codes(split, grouping, len(rows))
    bins = np.arange(len(rows) - 1) if grouping is None else grouping
    is_alone = np.append(~np.isin(bins, bins[~is_new[:-1]]), False)
    for is_left in (True, False):
        side = rows * (goes_left == is_left)
        if np.count_nonzero(side[~is_alone]) >= _CROWD and side[is_alone].sum() > _MUCH * side.sum():
            bits = np.full(ROUTE_BINS, not is_left)
            bits[bins[(is_alone & (side > 0))[:-1]]] = is_left
            route[:] = split["left_set"] = np.packbits(bits, bitorder="little")
            split["missing_left"] = not is_left
            return True
    return False


def _log_subsets(sides: list[int]) -> float:
    """Return about the logarithm of the number of ways to part categories into sides of these sizes."""
    fewer = min(sides)
    return fewer * (0.5 + float(log(sum(sides) / fewer))) if fewer else 0.0


def _send_others_to_known(split: np.void, route: Array, known: Array, goes_left: Array) -> None:
    """Send other and missing values, which no training row has, to the side with more of the `known` rows."""
    left, right = (known[:-2][side[:-2]].sum() for side in (goes_left, ~goes_left))
    if left != right:
        goes_left[-2:] = split["missing_left"] = left > right
        for code in (len(goes_left) - 2, len(goes_left) - 1):
            set_side(route, code, left > right)
        split["left_set"] = route
