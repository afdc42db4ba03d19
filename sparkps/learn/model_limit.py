"""The most bytes of a model that the driver collects, and where a larger model goes."""

from typing import Any, NamedTuple

from sparkps.client.worker import Worker
from sparkps.errors import LimitError
from sparkps.io.directory import Directory


class ModelLimit(NamedTuple):
    """The shards write a model of more than `max_bytes` to `folder`, as part files.

    Without a folder, such a model is refused if the limit is `strict`, and otherwise collected all the same.
    With shards in the workers, a model is collected from its tables, which may take `max_table_bytes` on the driver.
    """

    max_bytes: int
    folder: Directory | None
    strict: bool
    max_table_bytes: int | None = None

    @property
    def applies(self) -> bool:
        """Whether the model's size matters at all."""
        return self.folder is not None or self.strict

    def with_tables(self, ratio: float) -> "ModelLimit":
        """Return the limit for a model whose tables take so many times its own bytes."""
        if self.max_table_bytes is None:
            return self
        return self._replace(max_bytes=min(self.max_bytes, int(self.max_table_bytes / ratio)))

    def is_exceeded(self, worker: Worker, own_bytes: int) -> bool:
        """Say whether the sum of all workers' `own_bytes` exceeds the limit. Every worker must make the call.

        Raise a LimitError if it does, and there is no folder.
        """
        max_bytes = self.max_bytes
        has_folder = self.folder is not None

        def weigh_model(memory: dict[str, Any], sizes: list[int]) -> bool:
            total = sum(sizes)
            if total > max_bytes and not has_folder:
                raise LimitError(
                    f"the model would take {total:,} bytes on the driver, and the limit is {max_bytes:,}; set "
                    "checkpointDir, so that the shards write it there as part files, or raise "
                    "spark.sparkps.maxModelBytes (by default spark.driver.maxResultSize, which under Spark Connect "
                    "must be raised too). With shards in the workers, the model's tables must also fit the driver's "
                    "spark.sparkps.maxTableBytes"
                )
            return total > max_bytes

        (exceeded,) = worker.combine(weigh_model, [own_bytes])
        return bool(exceeded)


NO_LIMIT = ModelLimit(0, None, False)
