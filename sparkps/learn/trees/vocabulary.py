"""Giving the frequent terms of tags, prose, maps and vectors a feature each, by exact counts over all workers' rows.

Those features follow the raw ones. A row that lacks a term has 0 for it.
"""

import numpy as np
from scipy import sparse

from sparkps.client.worker import Worker
from sparkps.io.spill import SpillList
from sparkps.jit import Array
from sparkps.learn.data.features import Features
from sparkps.learn.data.reader import Chunk
from sparkps.learn.data.rows import Rows, side_by_side
from sparkps.learn.trees.categories import Census, Dictionary, names_of
from sparkps.learn.trees.inputs import TermsByFeature
from sparkps.learn.trees.sampling import HeldRows


class Vocabulary:
    """Holds one worker's terms until all have agreed on those that get a feature.

    Attributes:
        terms: Those terms, once `agree` has chosen them.
    """

    def __init__(self, worker: Worker, features: Features) -> None:
        self.terms: TermsByFeature = {}
        self._worker = worker
        self._first = len(features.names)
        self._dictionaries = {feature: Dictionary() for feature in features.with_terms}
        self._held: SpillList[list[Rows]] = worker.memory.hold()  # for each chunk and dictionary, with local codes
        self._features_by_code: list[Array] = []  # for each dictionary, with -1 for a rare term

    def add(self, chunk: Chunk, salts: Array) -> Array:
        """Hold a chunk's terms. Return a hash of each row's terms and salt, which doesn't depend on local codes."""
        held = []
        for feature, dictionary in self._dictionaries.items():
            terms = chunk.terms[feature]
            terms = terms.where(terms.values != 0)
            codes = dictionary.encode(terms.names)
            rows = terms._replace(values=terms.values.astype(chunk.numbers.values.dtype)).keyed(codes)
            salts = rows._replace(keys=dictionary.keys_of(rows.keys)).hashes(salts)
            held.append(rows)
        if held:
            self._held.append(held)
        return salts

    def agree(self, held: HeldRows, census: Census) -> None:
        """Choose the terms, as the categories of a string feature are chosen. Every worker must make the call."""
        dictionaries = list(self._dictionaries.values())
        counts = [np.zeros(dictionary.index.size, np.int64) for dictionary in dictionaries]
        for parts, targets in zip(self._held, held.targets, strict=True):
            for rows, own in zip(parts, counts, strict=True):
                np.add.at(own, rows.keys[np.repeat(targets.training, np.diff(rows.offsets))], 1)
        columns = [(dictionary.index.keys, own) for dictionary, own in zip(dictionaries, counts, strict=True)]
        chosen = census.choose(self._worker, columns)
        names = names_of(self._worker, dictionaries, chosen)
        for (feature, dictionary), keys, own_names in zip(self._dictionaries.items(), chosen, names, strict=True):
            first = self._first + len(self.terms)
            features = np.full(dictionary.index.size + 1, -1, np.int32)  # The last takes the keys that this one lacks.
            features[dictionary.index.find(keys)] = first + np.arange(len(keys))
            self._features_by_code.append(features)
            self.terms.update({number: (feature, name) for number, name in enumerate(own_names, first)})

    def joined(self, chunks: SpillList[Rows]) -> SpillList[Rows]:
        """Empty the dense chunks of raw features. Return sparse ones, which have the chosen terms too."""
        joined = self._worker.memory.hold(map(self._with_terms, chunks.drain(), self._held.drain()))
        chunks.clear()
        self._held.clear()
        return joined

    def _with_terms(self, chunk: Rows, parts: list[Rows]) -> Rows:
        sides = [chunk.take(np.arange(chunk.size))]
        for (offsets, codes, values), features in zip(parts, self._features_by_code, strict=True):
            keys = features[codes]
            kept = keys >= 0
            sides.append(Rows(np.append(0, np.cumsum(kept))[offsets], keys[kept], values[kept]))
        offsets, keys, values = side_by_side(sides)
        matrix = sparse.csr_matrix((values, keys, offsets), (chunk.size, self._first + len(self.terms)))
        matrix.sort_indices()
        return Rows(offsets, matrix.indices.astype(np.int32, copy=False), matrix.data)
