"""A forest's feature importances, and its trees as text."""

from collections.abc import Iterator, Sequence
from decimal import Context, Decimal
from typing import Any

import numpy as np

from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.data.kinds.times import TimeKind
from sparkps.learn.data.time_zones import DAY
from sparkps.learn.trees.forest import Forest

_EXACT = Context(prec=60)  # digits, enough for a 64-bit origin and a double's fraction
_MOST_SHOWN = 254  # categories of one split


def split_sums(forest: Forest, features: Features, field: str | None) -> tuple[Array, Array]:
    """Return the raw columns or the slots that have splits, and the sums of a field over those, or their number."""
    splits = forest.nodes[forest.nodes["feature"] >= 0]
    positions, places = np.unique(forest.reported(features), return_inverse=True)
    own = places[np.searchsorted(forest.used, splits["feature"])]
    return positions, np.bincount(own, splits[field] if field else np.ones(len(own)), len(positions))


def importances(forest: Forest, features: Features) -> tuple[Array, Array]:
    """Return the raw columns or the slots that have splits, and the fraction of all gain that each has."""
    positions, gains = split_sums(forest, features, "gain")
    return positions, gains / gains.sum() if len(gains) else gains


def debug_lines(forest: Forest, features: Features, classes: list[object]) -> list[str]:
    """Return the lines of `toDebugString`, with thresholds and categories in the columns' own values."""
    lines = [f"  Base margin: {', '.join(map(repr, forest.base.tolist()))}"]
    for tree, root in enumerate(forest.roots.tolist()):
        title = f"Tree {tree}"
        if forest.outputs > 1:
            title += f" (class {classes[tree % forest.outputs]!r})"
        lines.append(f"  {title}:")
        lines += _tree_lines(forest, features, root)
    return lines


def _tree_lines(forest: Forest, features: Features, root: int) -> Iterator[str]:
    """Yield a tree's lines. It may be too deep for recursion."""
    pending = [("", root, "    ")]  # the line that leads to a node, the node, and its indent
    while pending:
        lead, index, indent = pending.pop()
        if lead:
            yield lead
        node = forest.nodes[index]
        if node["feature"] < 0:
            yield f"{indent}Predict: {float(node['value'])!r}"
            continue
        left = root + node["left"]
        pending.append((f"{indent}Else ({_condition(forest, features, node, left=False)})", left + 1, indent + " "))
        pending.append((f"{indent}If ({_condition(forest, features, node, left=True)})", left, indent + " "))


def _condition(forest: Forest, features: Features, node: np.void, left: bool) -> str:
    """Return the condition under which a row goes to one side of a node."""
    feature = node["feature"]
    origin = features.origins.get(feature, 0)
    name = features.name(feature)
    if feature in forest.terms:
        column, term = forest.terms[feature]
        name = f"{features.name(column)}[{term!r}]"
    if feature in forest.categories:
        test = _category_test(
            forest.left_codes(node), forest.categories[feature], features.nominal.get(feature, []), origin, left
        )
    else:
        is_time = isinstance(features.kinds.get(feature), TimeKind) and np.isfinite(node["threshold"])
        threshold = _as_time(node["threshold"]) if is_time else _shown(node["threshold"], origin)
        test = f"{'<=' if left else '>'} {threshold}"
    if node["missing_left"] == left:
        test += " or missing"
    return f"{name} {test}"


def _as_time(days: float) -> str:
    return str(np.datetime64(int(float(days) * DAY), "us").astype("M8[s]"))


def _category_test(goes_left: Array, categories: list[Any], names: Sequence[str], origin: int, left: bool) -> str:
    """Return "in {...}" or "not in {...}", which lists the side that unknown values don't take."""
    unknown_go_left = goes_left[-1]
    (codes,) = (goes_left != unknown_go_left).nonzero()
    listed = [categories[code] for code in codes[:_MOST_SHOWN].tolist()]
    if origin:
        shown = [_shown(value, origin) for value in listed]
    else:
        shown = [repr(_name_of(value, names)) for value in listed]
    unshown = f", and {len(codes) - len(listed):,} more" if len(codes) > len(listed) else ""
    operator = "not in" if unknown_go_left == left else "in"
    return f"{operator} {{{', '.join(sorted(shown))}{unshown}}}"


def _name_of(category: Any, names: Sequence[str]) -> Any:
    """Return the name that an indexer gave a number, or else the category itself."""
    is_named = isinstance(category, float) and category.is_integer() and 0 <= category < len(names)
    return names[int(category)] if is_named else category


def _shown(value: float, origin: int) -> str:
    """Return a number that was read relative to `origin`, in the column's own values."""
    if not origin or not np.isfinite(value):
        return str(value)
    return f"{_EXACT.add(Decimal(origin), Decimal(str(value))):f}"
