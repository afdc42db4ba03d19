"""sparkps: a parameter server for PySpark.

There are three ways in:

- `sparkps.ml` has estimators that take the place of those in `pyspark.ml`.
- `train` fits parameters of your own, from a function that gives their gradient.
- `ParameterStore` holds sharded tables, for a distributed algorithm of your own.

A name's module is imported at its first use, so importing the package loads only the standard library.

Examples:
    >>> import sparkps as ps
    >>> with ps.ParameterStore() as store:  # Without a Spark session, everything runs in this process.
    ...     counts = store.array("counts", 3, dtype="int64")
    ...     counts.push([1, 1, 5], keys=[0, 0, 2])
    ...     counts.pull().tolist()
    [2, 0, 5]
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sparkps.errors import (
    ArgumentError,
    ChangedInputError,
    ClosedError,
    DataError,
    DeadlineError,
    DivergedError,
    LimitError,
    PackageError,
    SparkPSError,
    StorageError,
    UnreachableError,
    WorkerError,
)

if TYPE_CHECKING:
    from sparkps.client.key_route import KeyRoute
    from sparkps.client.mirror import Mirror
    from sparkps.client.store import Store
    from sparkps.client.table import KeyedTable, Table
    from sparkps.client.worker import Worker
    from sparkps.learn.als.recommender import Recommender
    from sparkps.learn.data.bags import Bags
    from sparkps.learn.data.local_frames import string_keys
    from sparkps.learn.formats import load
    from sparkps.learn.predictor import Predictor
    from sparkps.learn.word2vec.vectors import WordVectors
    from sparkps.net.link import Address
    from sparkps.report.metrics import Metrics
    from sparkps.report.summary import TrainingSummary
    from sparkps.spark.parameter_store import ParameterStore
    from sparkps.store import codec, init, optim
    from sparkps.store.clock import ASP, BSP, SSP
    from sparkps.store.collectives import ByRank, CombinerState, Reduction
    from sparkps.store.keyed import KeyedPartition
    from sparkps.store.partition import Partition
    from sparkps.store.spec import TableSpec
    from sparkps.training import Epoch, TrainResult, train

__version__ = "0.2.0"

__all__ = [
    "ASP",
    "BSP",
    "SSP",
    "Address",
    "ArgumentError",
    "Bags",
    "ByRank",
    "ChangedInputError",
    "ClosedError",
    "CombinerState",
    "DataError",
    "DeadlineError",
    "DivergedError",
    "Epoch",
    "KeyRoute",
    "KeyedPartition",
    "KeyedTable",
    "LimitError",
    "Metrics",
    "Mirror",
    "PackageError",
    "ParameterStore",
    "Partition",
    "Predictor",
    "Recommender",
    "Reduction",
    "SparkPSError",
    "StorageError",
    "Store",
    "Table",
    "TableSpec",
    "TrainResult",
    "TrainingSummary",
    "UnreachableError",
    "WordVectors",
    "Worker",
    "WorkerError",
    "codec",
    "init",
    "load",
    "optim",
    "string_keys",
    "train",
]

# Where each name is defined. A name that is a module stands for that module.
_MODULES = {
    "ASP": "sparkps.store.clock",
    "Address": "sparkps.net.link",
    "BSP": "sparkps.store.clock",
    "Bags": "sparkps.learn.data.bags",
    "Epoch": "sparkps.training",
    "KeyRoute": "sparkps.client.key_route",
    "ByRank": "sparkps.store.collectives",
    "Reduction": "sparkps.store.collectives",
    "CombinerState": "sparkps.store.collectives",
    "KeyedPartition": "sparkps.store.keyed",
    "KeyedTable": "sparkps.client.table",
    "Metrics": "sparkps.report.metrics",
    "Mirror": "sparkps.client.mirror",
    "ParameterStore": "sparkps.spark.parameter_store",
    "Partition": "sparkps.store.partition",
    "Predictor": "sparkps.learn.predictor",
    "SSP": "sparkps.store.clock",
    "Store": "sparkps.client.store",
    "Table": "sparkps.client.table",
    "TableSpec": "sparkps.store.spec",
    "TrainResult": "sparkps.training",
    "TrainingSummary": "sparkps.report.summary",
    "Recommender": "sparkps.learn.als.recommender",
    "WordVectors": "sparkps.learn.word2vec.vectors",
    "Worker": "sparkps.client.worker",
    "codec": "sparkps.store.codec",
    "init": "sparkps.store.init",
    "load": "sparkps.learn.formats",
    "optim": "sparkps.store.optim",
    "string_keys": "sparkps.learn.data.local_frames",
    "train": "sparkps.training",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'sparkps' has no attribute {name!r}")
        module = import_module(_MODULES[name])
        is_module = module.__name__ == f"sparkps.store.{name}"
        globals()[name] = module if is_module else getattr(module, name)
        return globals()[name]
