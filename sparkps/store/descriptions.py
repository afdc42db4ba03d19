"""A table's declaration as JSON, for checkpoints.

A user's own code is never stored, so it can't be rebuilt.
"""

import contextlib
import json
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from sparkps.errors import ArgumentError
from sparkps.store import schedules
from sparkps.store.codec import Codec
from sparkps.store.init import Initializer
from sparkps.store.optim import Optimizer, SavedState
from sparkps.store.spec import TableSpec

_OPTIONS = ("init", "optimizer", "codec", "admit_after", "max_age")


def form_of(spec: TableSpec) -> dict[str, Any]:
    """Return what saved rows and a table must agree on."""
    return {
        "shape": [size and int(size) for size in (spec.rows, *spec.row_shape)],
        "dtype": spec.dtype.name,
        "optimizer state": list(spec.optimizer.state) if spec.optimizer else [],
    }


def describe(spec: TableSpec) -> dict[str, Any]:
    """Return a table's declaration as JSON data."""
    options = {name: _option_to_json(getattr(spec, name)) for name in _OPTIONS}
    return {"name": spec.name, "form": form_of(spec), **options}


def rebuild(description: dict[str, Any], serial: int) -> TableSpec:
    """Return the declaration that `describe` described, with a new serial number."""
    name = description["name"]
    form = description["form"]
    rows, *row_shape = form["shape"]
    options = {option: _option_from_json(description[option], name) for option in _OPTIONS}
    return TableSpec(name, rows, tuple(row_shape), np.dtype(form["dtype"]), serial=serial, **options)


def rebuild_to_read(description: dict[str, Any], init: Initializer) -> TableSpec:
    """Return a declaration that suits the saved rows, even if the table had a user's own code.

    `init` takes the place of such an initializer. Such an optimizer leaves only its state, and no codec is kept.
    """
    name = description["name"]
    saved = description["optimizer"] or {}
    rule = saved.get("own") or saved.get("class", "")
    state = json.dumps(description["form"]["optimizer state"])
    substitutes: dict[str, Any] = {"init": init, "optimizer": SavedState(rule=rule, names=state)}
    for option in substitutes:
        with contextlib.suppress(ArgumentError):
            substitutes[option] = _option_from_json(description[option], name)
    return replace(rebuild(description | {"init": 0, "optimizer": None, "codec": None}, 0), **substitutes)


def _built_in_classes() -> dict[str, type]:
    """Return the classes that a description may name, by their names."""
    kinds: list[type] = [Optimizer, Codec, Initializer]
    for kind in kinds:  # The list grows as it is read, so it gets the subclasses at every depth.
        kinds += kind.__subclasses__()
    kinds += [schedules.StepDecay, schedules.InverseSqrtDecay, schedules.CosineDecay]
    return {kind.__name__: kind for kind in kinds if kind.__module__.startswith("sparkps.") and is_dataclass(kind)}


def _option_to_json(value: Any) -> Any:
    """Return an option as JSON data. Of a user's own class or function, only the name is kept."""
    if isinstance(value, np.generic | np.ndarray):
        return value.item()
    if isinstance(value, int | float | str | None):
        return value
    kind = type(value)
    if _built_in_classes().get(kind.__name__) is not kind:
        return {"own": getattr(value, "__name__", kind.__name__)}
    arguments = {field.name: _option_to_json(getattr(value, field.name)) for field in fields(value)}
    return {"class": kind.__name__, **arguments}


def _option_from_json(value: Any, table: str) -> Any:
    """Undo `_option_to_json`, for an option of this table."""
    if not isinstance(value, dict):
        return value
    if "own" in value:
        raise ArgumentError(
            f"table {table!r} was saved with your own {value['own']}, and a checkpoint holds no code; "
            "declare the table as before, then load"
        )
    arguments = {name: _option_from_json(item, table) for name, item in value.items() if name != "class"}
    return _built_in_classes()[value["class"]](**arguments)
