"""The forest that a fit continues from: matching it to the fit, and weighing its rows against the new ones."""

from dataclasses import dataclass, replace

import numpy as np

from sparkps.errors import ArgumentError, require
from sparkps.jit import Array
from sparkps.learn.data.classes import positive_position
from sparkps.learn.data.continuing import continued
from sparkps.learn.data.features import Features
from sparkps.learn.data.precision import WHOLE_IN_FLOAT32
from sparkps.learn.data.targets import LabelSpec
from sparkps.learn.predictor import Predictor
from sparkps.learn.trees import joining
from sparkps.learn.trees.constraints import Constraints
from sparkps.learn.trees.forest import Forest
from sparkps.learn.trees.losses import Loss
from sparkps.learn.trees.seen import category_keys


@dataclass(frozen=True)
class InitialForest:
    """An initial model's trees, as they read the features of the new fit."""

    forest: Forest
    decay: float
    features: Array | None  # those of the new fit that the initial model had, or None if it had all

    @property
    def rounds(self) -> int:
        """The number of rounds that it has."""
        return len(self.forest.roots) // self.forest.outputs

    @property
    def known_categories(self) -> dict[int, Array]:
        """The `category_keys` of the categories that it has learned from, by feature."""
        known = {feature: np.sort(category_keys(values)) for feature, values in self.forest.categories.items()}
        return known | (self.forest.seen.categories if self.forest.seen else {})

    def recorded_weight(self, digest: int) -> float | None:
        """Return the weight that its rows keep, if it has a record of them. New rows have this `digest`.

        If those are the very rows of its latest fit, they don't count twice.
        """
        seen = self.forest.seen
        if seen is None:
            return None
        return self.decay * (seen.earlier_weight + (0.0 if digest == seen.digest else seen.latest_weight))

    def estimated_rows(self, row_hessian: float) -> float:
        """Return about how many rows the first output's trees have covered, times the decay."""
        covers = self.forest.nodes["cover"][self.forest.roots[:: self.forest.outputs]]
        return self.decay * float(covers.max(initial=0)) / row_hessian

    def require_obeys(self, constraints: Constraints, features: Features) -> None:
        """Refuse constraints that the initial trees break, since the new model would break them too."""
        nodes = self.forest.nodes
        (splits,) = np.nonzero(nodes["feature"] >= 0)
        lefts = nodes["left"] + self.forest.roots[nodes["tree"]]
        if constraints.is_monotone:
            directions = constraints.directions_of(nodes["feature"]) * (nodes["threshold"] < np.inf)
            if (node := _against_direction(nodes["value"], lefts, splits, directions)) is not None:
                name = features.name(int(nodes["feature"][node]))
                raise ArgumentError(
                    f"the initial model's trees break monotoneConstraints for {name!r}, and new trees can't mend "
                    "that; leave the constraint out, or fit afresh"
                )
        if constraints.lists:
            columns = self.forest.reported(features)[self.forest.used.searchsorted(nodes["feature"][splits])]
            paths: dict[int, frozenset[int]] = {}
            for node, column in zip(splits.tolist(), columns.tolist(), strict=True):
                path = paths[lefts[node]] = paths[lefts[node] + 1] = paths.pop(node, frozenset()) | {column}
                if len(path) > 1 and not any(map(path.issubset, constraints.lists)):
                    names = ", ".join(repr(features.name(each)) for each in sorted(path))
                    raise ArgumentError(
                        f"the initial model's trees let {names} interact, which interactionConstraints forbids; "
                        "allow that, or fit afresh"
                    )


def matched(initial: Predictor, decay: float, spec: LabelSpec, loss: Loss) -> tuple[LabelSpec, InitialForest]:
    """Return a fit's `spec` as the initial model reads rows, and that model's trees; or say why they don't match."""
    forest = initial.scorer
    assert isinstance(forest, Forest)
    require(
        initial.calibration is None,
        "the initial model is calibrated, and its calibration wouldn't fit more trees; continue from the model "
        "that calibrate was called on, and calibrate the result",
    )
    _require_same_loss(forest, loss, decay)
    old = initial.features
    spec, positions = continued(old, initial.learned, spec)
    new = spec.features
    require(old.missing == new.missing, f"the initial model has missing={old.missing}, and so must this fit")
    if spec.positive_label is not None and positive_position(spec.classes, spec.positive_label) == 0:
        require(
            not (spec.needs_positive or new.offset),
            f"the initial model learned {spec.classes[1]!r} as the positive class, and "
            f"{spec.needs_positive or 'offsetCol'} depends on that; set positiveLabel to it",
        )
    nominal = old.nominal
    if positions is not None:
        forest = joining.moved(forest, positions, len(new.names))
        nominal = {int(positions[feature]): names for feature, names in nominal.items()}
    for feature in sorted(new.nominal.keys() - nominal.keys()):
        require(
            feature not in forest.used,
            f"the initial model learned {new.name(feature)!r} as a number, and this fit would read it as categories",
        )
    nominal = new.nominal | {each: max(names, new.nominal.get(each, []), key=len) for each, names in nominal.items()}
    if new.precise and not old.precise:
        _require_exact_categories(forest, new)
        forest = joining.on_doubles(forest)
    features = replace(new, nominal=nominal, precise=new.precise or old.precise)
    return replace(spec, features=features), InitialForest(forest, decay, positions)


def _require_same_loss(forest: Forest, loss: Loss, decay: float) -> None:
    require(
        forest.link == loss.link,
        f"the initial model's trees add up under the link {forest.link.name!r}, and the loss {loss.name!r} needs "
        f"{loss.link.name!r}; use the initial model's loss",
    )
    if forest.seen is not None and decay:
        require(
            forest.seen.loss == loss.target,
            f"the initial model learned the {forest.seen.loss}, and the loss {loss.name!r} learns the {loss.target}; "
            "use the initial model's loss, or set decay=0 so that its rows don't count",
        )


def _require_exact_categories(forest: Forest, features: Features) -> None:
    """Refuse categories that float32 may have rounded, since the same values wouldn't find them among doubles."""
    for feature, values in forest.categories.items():
        require(
            feature in features.text or all(value.is_integer() and abs(value) < WHOLE_IN_FLOAT32 for value in values),
            f"these rows need doubles, and the initial model has rounded the categories of {features.name(feature)!r} "
            "to float32; fit afresh",
        )


def _against_direction(values: Array, lefts: Array, splits: Array, directions: Array) -> int | None:
    """Return a split that has leaves in the wrong order for its direction, if there is one."""
    lows = values.copy()
    highs = values.copy()
    for node in splits[::-1].tolist():
        left = lefts[node]
        lower, upper = (left, left + 1) if directions[node] > 0 else (left + 1, left)
        if directions[node] and highs[lower] > lows[upper]:
            return int(node)
        lows[node] = min(lows[left], lows[left + 1])
        highs[node] = max(highs[left], highs[left + 1])
    return None
