"""The state of a finished training, from which a later call goes on as if there had been no pause.

It is nested dicts and lists of numbers, text and arrays:

- "version", "epochs", "steps", and "history", which has the curves so far.
- "optimizer" names the rule, and "shapes" has each parameter's shape, with None for a keyed table's rows.
- "tables" has, by parameter, what `Table.get_state` returns; or {"table": its name} if it stays in a store.
- "buffers", "optimizers", "early_stopping" and, if there are any, "own_buffers" are the fields of `WorkersStart`.
"""

from typing import Any

from sparkps.client.store import Store
from sparkps.client.table import Table
from sparkps.errors import require
from sparkps.learn.loop.plan import Plan
from sparkps.learn.loop.setup import WorkersStart
from sparkps.learn.loop.trainable import Arrays, Trainable

VERSION = 1
State = dict[str, Any]


def describe(model: Trainable, plan: Plan) -> State:
    """Return the entries that a later call must agree with."""
    optimizer = plan.optimizer
    own = f"ps.optim.{type(optimizer).__name__} with the state {list(optimizer.state)}"
    rule = model.optimizer_name or own + (" under model_averaging" if plan.model_averaging else "")
    shapes: dict[str, Any] = {name: list(values.shape) for name, values in model.parameters.items()}
    return {"version": VERSION, "optimizer": rule, "shapes": shapes | dict.fromkeys(model.keyed_names)}


def check(state: State, model: Trainable, plan: Plan, store: Store | None) -> None:
    """Refuse to go on from a state that doesn't suit this model, its optimizer, or the user's store."""
    version = state["version"]
    require(version == VERSION, f"the result's state is in format {version}, and this sparkps reads {VERSION}")
    advice = "to start anew from its weights, train result.model without resume"
    now = describe(model, plan)
    differing = [
        name for name in now["shapes"] | state["shapes"] if now["shapes"].get(name, 0) != state["shapes"].get(name, 0)
    ]
    require(
        not differing, f"resume needs the same parameters to train, but {differing} differ or are missing; {advice}"
    )
    require(
        now["optimizer"] == state["optimizer"],
        f"the result was trained by {state['optimizer']}, so it can't go on with {now['optimizer']}; {advice}",
    )
    kept = [table["table"] for table in state["tables"].values() if "table" in table]
    missing = [name for name in kept if store is None or name not in store.table_names()]
    require(not missing, f"the result's rows are in the tables {missing}, so resume needs store=, with those tables")


def workers_start(state: State | None) -> WorkersStart:
    """Return the workers' part of a state."""
    if state is None:
        return WorkersStart()
    own_buffers = state.get("own_buffers", ())
    return WorkersStart(state["steps"], state["buffers"], state["optimizers"], state["early_stopping"], own_buffers)


def restore_tables(state: State, store: Store, tables: dict[str, Table]) -> None:
    """Give a new call's tables, by parameter, the rows and the optimizer state that the earlier call left."""
    for name, table in tables.items():
        earlier = state["tables"][name]
        if earlier.get("table") != table.name:  # A frozen layer goes on using its table.
            table.set_state(store.table(earlier["table"]) if "table" in earlier else earlier)


def last_rows_name(table_name: str) -> str:
    """Return the name of the table that has the last epoch's rows, beside one that has an earlier epoch's."""
    return f"{table_name}/last"


def kept_copy(store: Store, table: Table) -> str:
    """Copy a keyed table with its optimizer state within the store, and return the copy's name."""
    spec = table.spec
    options: dict[str, Any] = {"init": spec.init, "optimizer": spec.optimizer, "admit_after": spec.admit_after}
    copy = store.keyed(last_rows_name(table.name), table.shape[1], dtype=spec.dtype, **options)
    copy.set_state(table)
    return copy.name


def move_to(state: State, parameters: Arrays, buffers: Arrays) -> None:
    """Give a state other values of the parameters that aren't keyed. Their optimizer state stays."""
    state["buffers"] = buffers
    state.pop("own_buffers", None)
    for name, values in parameters.items():
        if name in state["tables"]:
            weights = state["tables"][name]["groups"]["rows"]["cells"][:, 0]
            weights[:] = values.reshape(weights.shape)
        else:
            state["optimizers"][0]["parameters"][name] = values
