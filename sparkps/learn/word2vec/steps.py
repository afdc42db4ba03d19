"""Which words a worker trains on in each step. It depends only on the seed, the rank and the corpus."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from sparkps.jit import Array
from sparkps.kernels.keys import KeyIndex, seed_of
from sparkps.learn.word2vec.corpus import Corpus
from sparkps.learn.word2vec.sgd import Text

_MOST_WORDS = 65_536  # of a worker's in a step, on average; this bounds the rows that it holds
_FEWEST_WORDS = 256
# Where those two allow, an epoch has this many steps. With fewer, the workers' copies drift too far apart.
_STEPS_A_WORKER = 8
_ENOUGH_STEPS = 64
_RAMP = 16  # the first steps, which are cut into twice as many short ones
_FEWEST_SAMPLES = 1024  # negative ones, drawn for a step
# Subsampling's default threshold is a fraction of all words, but at least a count: a small corpus has none to spare.
_THRESHOLD_FRACTION = 1e-3
_THRESHOLD_COUNT = 20_000


class Step(NamedTuple):
    """What one worker trains on between two clocks."""

    epoch: int
    start: float  # as a fraction of the epoch, like `end`
    end: float
    seed: int
    sentences: int
    text: Text
    inputs: Array  # the word in each row of the step's input vectors
    outputs: Array  # the same for its output vectors: `inputs`, then the words that are only negative samples


class Steps:
    """A worker's steps. All workers have as many, and take the same fraction of their sentences in each."""

    def __init__(self, corpus: Corpus, workers: int, epochs: int, subsampling: float | None, seed: int) -> None:
        self._corpus = corpus
        self._epochs = epochs
        self._seed = seed
        total = int(corpus.counts.sum())
        default_threshold = max(_THRESHOLD_FRACTION * total, _THRESHOLD_COUNT)
        threshold = default_threshold if subsampling is None else subsampling * total
        ratio = (threshold or math.inf) / corpus.counts
        self.keep = np.minimum(1, np.sqrt(ratio) + ratio)  # the probability that subsampling keeps each word
        weights = np.sqrt(corpus.counts * np.sqrt(corpus.counts))  # to the power of ¾
        self.negative_probabilities = weights / weights.sum()  # that a negative sample is each word
        self._cumulative = np.cumsum(self.negative_probabilities)[:-1]
        words = total / workers
        wanted = min(_STEPS_A_WORKER * workers, _ENOUGH_STEPS)
        count = max(math.ceil(words / _MOST_WORDS), min(wanted, math.ceil(words / _FEWEST_WORDS)))
        self._edges = np.linspace(0, 1, count + 1)  # of the steps, as fractions of an epoch
        # Vectors change fastest at first, so the first epoch's steps start short and grow.
        ramp = min(count, _RAMP)
        short = np.linspace(0, 1, 2 * ramp, endpoint=False) ** 2 * self._edges[ramp]
        self._first_edges = np.concatenate([short, self._edges[ramp:]])

    def __len__(self) -> int:
        if not self._epochs:
            return 0
        return len(self._first_edges) - 1 + (self._epochs - 1) * (len(self._edges) - 1)

    def after(self, done: int) -> Iterator[Step]:
        """Yield all steps but the first `done`."""
        number = 0
        size = self._corpus.sentences.size
        for epoch in range(self._epochs):
            order = seed_of(self._seed, "epoch", epoch)
            edges = self._edges if epoch else self._first_edges
            for start, end in pairwise(edges.tolist()):
                number += 1
                if number > done:
                    first, stop = round(start * size), round(end * size)
                    seed = seed_of(self._seed, "step", number)
                    yield Step(epoch, start, end, seed, stop - first, *self._text(first, stop, order, seed))

    def _text(self, first: int, stop: int, order: int, seed: int) -> tuple[Text, Array, Array]:
        """Subsample some sentences, and draw their negative samples. Return a `Step`'s text, inputs and outputs."""
        offsets, words = self._corpus.subsampled(first, stop, order, self.keep, seed_of(seed))
        index = KeyIndex(min(len(words), len(self.keep)))
        rows = index.add(words)
        input_count = index.size
        size = max(len(words), _FEWEST_SAMPLES) if len(words) else 0
        draw = np.random.default_rng(seed)
        quantiles = (np.arange(size) + draw.random()) / max(1, size)
        negatives = index.add(np.searchsorted(self._cumulative, quantiles))
        draw.shuffle(negatives)
        return Text(offsets, rows, negatives), index.keys[:input_count], index.keys
