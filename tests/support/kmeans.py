"""The half of a toy estimator that would lie in `sparkps/learn`: k-means's trainer and its model."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sparkps.io.row_files import as_fixed_lists, as_matrix
from sparkps.learn.data.decoding import as_arrow
from sparkps.learn.data.local_frames import column_of
from sparkps.learn.model import Model, ModelData
from sparkps.learn.registry import ModelKind
from sparkps.learn.trainer import Training

# Its one line in the registry
KIND = ModelKind("kmeans", "tests.support.kmeans:Centres", "tests.support.kmeans_estimator")


def points_in(table, column):
    lists = as_arrow(column_of(table, column), column)
    return np.asarray(lists.flatten(), np.float64).reshape(len(lists), -1)


def nearest(points, centres):
    return np.square(points[:, None] - centres).sum(axis=2).argmin(axis=1)


@dataclass
class Centres(Model):
    """The model, which is also the reader of its kind."""

    known_additions = frozenset()

    centres: np.ndarray
    column: str

    def predict(self, table):
        return nearest(points_in(table, self.column), self.centres)

    def input_names(self):
        return [self.column]

    def output_schema(self):
        return pa.schema({"prediction": pa.int64()})

    def output_columns(self, table):
        return {"prediction": self.predict(table)}

    def to_data(self):
        table = pa.table({"centre": as_fixed_lists(self.centres)})
        return ModelData("kmeans", {"column": self.column}, {"centres": table})

    @classmethod
    def from_data(cls, data):
        return cls(as_matrix(data.tables["centres"]["centre"].combine_chunks()), data.fields["column"])


@dataclass(frozen=True)
class KMeansTrainer:
    """Lloyd's algorithm, from the first `k` points of worker 0."""

    column: str
    k: int
    rounds: int

    def start(self, store, resources):
        return Training(self, partial(self.collect, store))

    def __call__(self, worker, batches):
        points = np.concatenate([points_in(batch, self.column) for batch in batches])
        first = points[: self.k] if worker.rank == 0 else np.zeros((self.k, points.shape[1]))
        centres = worker.all_reduce(first)
        for _ in range(self.rounds):
            members = np.eye(self.k)[nearest(points, centres)]
            counts = worker.all_reduce(members.sum(axis=0))
            centres = worker.all_reduce(members.T @ points) / np.maximum(counts, 1)[:, None]
        return centres

    def collect(self, store, results):
        return Centres(results[0], self.column), {}
