"""How a module takes its columns, and what a trained one remembers of them."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from sparkps.learn.loop.examples import InputTypes
from sparkps.spark.cluster.sessions import is_frame
from sparkps.torch.embedding import embeddings_of
from sparkps.torch.losses import TaskLosses, require_suitable, takes_values
from sparkps.torch.tensors import input_types_of
from sparkps.training.encodings import encodings_of, has_hashed_column, reading_of


def training_inputs(module: nn.Module, loss: Any, rows: Any, options: Mapping[str, Any]) -> InputTypes:
    """Return the types in which training's copy of a module takes the rows, and note on it what `transform` checks."""
    learned = getattr(module, "_sparkps_encodings", None)
    has_learned_numbers = learned is not None and not has_hashed_column(learned)  # "7" has another key than 7.
    features, label = options["features"], options["label"]
    if is_frame(rows):
        vars(module)["_sparkps_encodings"] = encodings_of(rows, features)
        vars(module)["_sparkps_reading"] = reading_of(rows, options)
    elif isinstance(rows, tuple | list) and len(rows) == 2:  # Anything else is refused as it is read.
        features, label = rows
    require_suitable(loss, names_in(label), has_weights=options["weight"] is not None)
    by_label = loss.by_label if isinstance(loss, TaskLosses) else {}
    return input_types_of(module, names_in(features))._replace(
        integer_labels=not takes_values(loss),
        value_labels=frozenset(name for name, function in by_label.items() if takes_values(function)),
        guards_keys=bool(embeddings_of(module)) and not has_learned_numbers,
    )


def names_in(given: Any) -> list[str | None]:
    """Return the names in a dict of features or labels, or None as the name of a lone one."""
    return list(given) if isinstance(given, Mapping) else [None]
