"""The scorer of generalized linear models."""

import copy
from typing import Any

import pyarrow as pa

from sparkps.jit import Array
from sparkps.learn.glm.families import LEAST_SQUARES, Family
from sparkps.learn.glm.seen import Seen
from sparkps.learn.linear.scorer import LinearScorer


class GLMScorer(LinearScorer):
    """A linear model whose margin gives the label's mean through its family's link."""

    kind = "glm"
    family: Family = LEAST_SQUARES
    rank = 0  # the degrees of freedom that the fit used
    seen: Seen | None = None  # the record of its rows, which only a continued fit needs

    def for_serving(self) -> "GLMScorer":
        """Return the model without the record of its rows."""
        served = copy.copy(self)
        served.seen = None
        return served

    def inverse_link(self, margins: Array) -> Array:
        """Return the means."""
        return self.family.predictions(margins)

    def to_tables(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        """Return a linear model's saved fields and tables, with the family, the rank and any record of its rows."""
        fields, tables = super().to_tables()
        if self.seen is not None:
            seen_fields, seen_tables = self.seen.to_tables()
            fields, tables = fields | seen_fields, tables | seen_tables
        return fields | self.family.to_json() | {"rank": self.rank}, tables

    @classmethod
    def from_tables(cls, fields: dict[str, Any], tables: dict[str, pa.Table]) -> LinearScorer:
        """Return a saved model."""
        scorer = super().from_tables(fields, tables)
        assert isinstance(scorer, GLMScorer)
        scorer.family = Family.from_json(fields)
        scorer.rank = fields["rank"]
        scorer.seen = Seen.from_tables(fields, tables)
        return scorer
