"""The `Model` protocol: what saving, loading and serving ask of a trained model. None of it needs Spark."""

from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from sparkps.jit import Array
from sparkps.learn.part_files import PartFiles


class ModelData(NamedTuple):
    """A model as plain data, from which `formats.py` writes its files. docs/formats.md has each kind's content."""

    kind: str  # its name in the registry
    fields: dict[str, Any]  # saved as JSON, under `scorer`
    tables: dict[str, pa.Table]  # saved as Parquet files
    parts: PartFiles | None = None  # the rows of a partitioned model, in place of tables
    requires: Sequence[str] = ()  # the additions to the format that a reader must understand to score it rightly
    # Saved as JSON, beside `scorer`. A reader finds the rest of the model's description among them.
    outer_fields: Mapping[str, Any] = MappingProxyType({})


class Model(Protocol):
    """A trained model that scores without Spark, such as a `Predictor` or `WordVectors`. It must pickle."""

    @property
    def parts(self) -> PartFiles | None:
        """The part files of a model that was too large to collect. Otherwise None."""
        return None

    def for_serving(self) -> "Model":
        """Return the model without what only further learning needs."""
        return self

    def predict(self, table: Any) -> Array:
        """Return a prediction for each row of a pandas or Arrow table."""

    def input_names(self) -> list[str]:
        """Return the names of the columns that the model reads."""

    def output_schema(self) -> pa.Schema:
        """Return the names and types of `output_columns`: double, int64, string, or a list of one of those."""

    def output_columns(self, table: Any) -> dict[str, Array]:
        """Return the columns that `transform` would add, under their default names. A matrix is a column of lists."""

    def to_data(self) -> ModelData:
        """Return all that a save must keep."""


class ModelReader(Protocol):
    """What the registry names for a kind of model: a class with these class members."""

    kind: str  # its name in the registry, and in saved models
    known_additions: Collection[str]  # all that `ModelData.requires` may list in this release

    def from_data(self, data: ModelData) -> Any:
        """Return the `Model` whose `to_data` gave this, or the `Scorer` of one that is a `Predictor`."""
