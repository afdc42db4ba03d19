"""Taking and restoring a table's whole state: its rows, their optimizer state, and its count of updates."""

from typing import Any, Union

import numpy as np

from sparkps.client.client import Client
from sparkps.errors import require
from sparkps.kernels.keys import group
from sparkps.net.link import Address
from sparkps.store import protocol, row_pieces
from sparkps.store.optim import rule_of
from sparkps.store.row_pieces import RowPiece
from sparkps.store.spec import TableSpec

TableState = dict[str, Any]


class WholeState:
    """The methods of a `Table` by which its optimizer goes on elsewhere. They are for the driver, between runs."""

    spec: TableSpec
    _client: Client

    @property
    def address(self) -> Address:
        """Where the table's shards listen. Two handles are of the same store if their addresses are equal."""
        return self._client.address

    def get_state(self) -> TableState:
        """Return the rows with their optimizer state, as nested dicts of numbers, text and arrays.

        Later pushes don't change it. A keyed table's arrays may be read-only.
        """
        with self._client.lock():
            answers = self._client.read_all(protocol.contents(self.spec.reference))
        counters, groups = answers[0]
        if "unadmitted" in counters:
            counters = {**counters, "unadmitted": sum(own["unadmitted"] for own, _ in answers)}
        if len(answers) > 1:
            groups = {
                kind: {name: np.concatenate([own[kind][name] for _, own in answers]) for name in arrays}
                for kind, arrays in groups.items()
            }
        return {"layout": _layout_of(self.spec), "counters": counters, "groups": groups}

    def set_state(self, state: Union[TableState, "WholeState"]) -> None:
        """Replace all rows and their optimizer state. A call that is refused changes nothing.

        Args:
            state: What `get_state` returned, in a store with any number of shards. Or another table of this store,
                whose rows then stay on their shards. The shape, the type and the kind of optimizer must be the same.
        """
        client = self._client
        require(not client.defers, "workers can't call set_state(); call it on the driver, between runs")
        given = _layout_of(state.spec) if isinstance(state, WholeState) else state["layout"]
        own = _layout_of(self.spec)
        require(given == own, f"table {self.spec.name!r} has {own}, so it can't take the state of one with {given}")
        with client.lock():
            succeeded = False
            try:
                if isinstance(state, WholeState):
                    require(state.address == self.address, f"table {state.spec.name!r} is in another store")
                    client.read_all(protocol.copy_contents(self.spec.reference, state.spec.reference))
                else:
                    self._send(state)
                succeeded = True
            finally:
                client.read_all(protocol.end_contents(succeeded))

    def _send(self, state: TableState) -> None:
        """Give each shard its rows, in pieces that fit a message."""
        client = self._client
        reference = self.spec.reference
        orders = {
            kind: group(self.spec.owners(arrays["keys"], client.shards), client.shards)
            for kind, arrays in state["groups"].items()
        }
        for shard in range(client.shards):
            rows = {kind: order[bounds[shard] : bounds[shard + 1]] for kind, (order, bounds) in orders.items()}
            counters = {**state["counters"], "unadmitted": 0} if shard else state["counters"]
            client.ask_shard(shard, protocol.begin_contents(reference, counters, len(rows["rows"])))
            for kind, arrays in state["groups"].items():
                for piece in row_pieces.cut_up(RowPiece(reference, kind, arrays), client.address.settings, rows[kind]):
                    client.ask_shard(shard, protocol.add_contents(kind, piece.arrays))


def _layout_of(spec: TableSpec) -> str:
    """Describe what the cells of a table's rows mean."""
    rule = "no optimizer"
    if spec.optimizer is not None:
        rule = f"{rule_of(spec.optimizer)} with the state {list(spec.optimizer.state)}"
    return f"the shape {(spec.rows, *spec.row_shape)}, {spec.dtype} and {rule}"
