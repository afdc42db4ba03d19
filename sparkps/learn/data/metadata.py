"""What pyspark.ml's column metadata says of a vector's slots and of indexed categories, and checking it for changes."""

from typing import Any, NamedTuple

from sparkps.errors import DataError
from sparkps.learn.data.features import Features


class VectorMetadata(NamedTuple):
    """The names of a vector's slots, and the categories of the nominal ones, as VectorAssembler records them."""

    names: dict[int, str]
    nominal: dict[int, list[str]]
    one_hot: frozenset[int] = frozenset()  # These slots' names end in a category, whose letter case counts.

    @staticmethod
    def of(metadata: dict[str, Any]) -> "VectorMetadata":
        """Read a vector column's metadata."""
        groups: dict[str, list[dict[str, Any]]] = metadata.get("ml_attr", {}).get("attrs", {})
        names = {slot["idx"]: slot["name"] for group in groups.values() for slot in group if "name" in slot}
        unordered = [slot for slot in groups.get("nominal", []) if not slot.get("ord")]
        nominal = {slot["idx"]: slot.get("vals", []) for slot in unordered}
        one_hot = frozenset(slot["idx"] for slot in groups.get("binary", []))
        return VectorMetadata(names, nominal, one_hot)

    def require_same(self, given: "VectorMetadata", column: str) -> None:
        """Refuse the `given` slots of a `column` if they show that it was assembled or indexed in another way."""
        if given.names != self.names:
            self._require_same_names(given, column)
        for slot in sorted(self.nominal.keys() & given.nominal.keys()):
            name = self.names.get(slot, f"{column}[{slot}]")
            require_same_categories(self.nominal[slot], given.nominal[slot], f"{name!r} in column {column!r}")

    def _require_same_names(self, given: "VectorMetadata", column: str) -> None:
        for slot in sorted(self.names.keys() & given.names.keys()):
            old = self.names[slot]
            new = given.names[slot]
            is_same = old == new if slot in given.one_hot else old.lower() == new.lower()
            if not is_same:
                raise DataError(
                    f"slot {slot} of column {column!r} holds {new!r}, where the model learned {old!r}; "
                    "build the vector with the same fitted stages as in training. If only the names changed, "
                    f"clear them with withMetadata({column!r}, {{'ml_attr': {{}}}})"
                )


def categories_of(metadata: dict[str, Any]) -> list[str] | None:
    """Return the categories' names if a column's metadata, such as StringIndexer's, calls it nominal."""
    attribute = metadata.get("ml_attr", {})
    if attribute.get("type") != "nominal" or attribute.get("ord"):
        return None
    return list(attribute.get("vals", []))


def require_same_encoding(features: Features, metadata: dict[int, dict[str, Any]]) -> None:
    """Refuse columns whose `metadata` contradicts what a model learned. It is by position, and a vector's is at 0."""
    if features.vector is not None:
        given_slots = VectorMetadata.of(metadata.get(0, {}))
        VectorMetadata(features.names, features.nominal).require_same(given_slots, features.vector)
        return
    for position, slots in features.slots.items():
        given_slots = VectorMetadata.of(metadata.get(position, {}))
        VectorMetadata(slots.names, {}).require_same(given_slots, features.names[position])
    for position, learned in features.nominal.items():
        given = categories_of(metadata.get(position, {})) or []
        require_same_categories(learned, given, f"column {features.names[position]!r}")


def require_same_categories(learned: list[str], given: list[str], what: str) -> None:
    """Refuse an index that stands for another value than before.

    One list may go on past the other, since no index changes its meaning then.
    """
    for index, (old, new) in enumerate(zip(learned, given, strict=False)):
        if old != new:
            raise DataError(
                f"{what} has the index {index} for {new!r}, where the model learned it for {old!r}; "
                "use the StringIndexerModel that was fitted for training, or give the estimator the strings themselves"
            )
