"""The columns that a user has asked to be read in another way than their types say."""

from collections.abc import Sequence
from typing import NamedTuple

from sparkps.errors import require
from sparkps.learn.data.kinds import CATEGORICAL_KINDS, PROSE
from sparkps.learn.data.layout import ColumnKind
from sparkps.learn.data.paths import matching


class Marks(NamedTuple):
    """The names of the columns that hold ids, of those that hold prose, and of those to read in lower case."""

    categorical: Sequence[str] = ()
    text: Sequence[str] = ()
    lowercase: Sequence[str] = ()

    def require_among(self, names: Sequence[str], titles: Sequence[str], features: str) -> None:
        """Refuse a marked column that isn't among `names`. `titles` and `features` are the options, for messages."""
        for title, marked in zip(titles, self, strict=False):
            require(not isinstance(marked, str), f"{title} must be a list of column names")
            for name in marked:
                require(matching(name, names), f"{title} has {name!r}, which isn't among {features}")
        for name in self.text:
            require(not matching(name, self.categorical), f"{name!r} is in both {titles[0]} and {titles[1]}")

    def kinds_of(self, name: str) -> list[ColumnKind]:
        """Return the kinds that a marked column may have, or none if it isn't marked."""
        if matching(name, self.text):
            return [PROSE]
        return CATEGORICAL_KINDS if matching(name, self.categorical) else []
