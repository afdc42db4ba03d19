"""How a module takes its columns, and what a trained one remembers of them."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from sparkps.learn.loop.examples import InputTypes
from sparkps.spark.cluster.sessions import is_frame
from sparkps.torch.losses import takes_values
from sparkps.torch.tensors import input_types_of
from sparkps.training.encodings import encodings_of, reading_of


def training_inputs(module: nn.Module, loss: Any, rows: Any, options: Mapping[str, Any]) -> InputTypes:
    """Return the types in which training's copy of a module takes the rows, and note on it what `transform` checks."""
    if is_frame(rows):
        vars(module)["_sparkps_encodings"] = encodings_of(rows, options["features"])
        vars(module)["_sparkps_reading"] = reading_of(rows, options)
    return input_types_of(module, integer_labels=not takes_values(loss))
