"""Word2Vec through the store. In a step, a worker pulls the rows of some sentences, trains them, and pushes the change.

A step depends only on the seed, the worker's rank and sentences, the step's number and the tables. So a
worker can start at any `worker.step`, and the same seed gives the same model.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from sparkps.client.store import Store
from sparkps.client.table import Table
from sparkps.client.worker import Worker
from sparkps.errors import DivergedError
from sparkps.jit import Array
from sparkps.kernels.keys import seed_of
from sparkps.kernels.simd import padded
from sparkps.learn.model_limit import NO_LIMIT, ModelLimit
from sparkps.learn.part_files import PartFiles
from sparkps.learn.trainer import Resources, Training
from sparkps.learn.word2vec import corpus as corpora
from sparkps.learn.word2vec import partitioned
from sparkps.learn.word2vec.corpus import COUNTS, Corpus
from sparkps.learn.word2vec.merging import Curvature, damp
from sparkps.learn.word2vec.sentences import in_lower_case, word_keys
from sparkps.learn.word2vec.sgd import SGDParams, descend
from sparkps.learn.word2vec.steps import Step, Steps
from sparkps.learn.word2vec.vectors import WordVectors
from sparkps.store.init import Uniform

_FIRST_LENGTH = 0.4  # Input vectors start within ±_FIRST_LENGTH / √size, and output vectors at zero.
_LAST_RATE = 1e-4  # as a fraction of the first
_HOPELESS_LOSS = 4.0  # in the last epoch, as a multiple of what guessing costs
_EXPLODED = 1e9  # for a loss or a vector's value; the square of a much greater one would overflow
_TABLE_BYTES_A_MODEL_BYTE = 2  # about, with the keys and the counts of rare words
_INPUTS = "inputs"  # the table of the input vectors, which are the model
_OUTPUTS = "outputs"
_LOSSES = "losses"  # for each epoch: the summed loss, and the number of predictions

# A worker's words of the vocabulary; or if the model is too large to collect, its files, which worker 0 alone returns
Result: TypeAlias = pa.Array | PartFiles | None


class _Side(NamedTuple):
    """The input or the output vectors."""

    table: Table
    # The products that each word's row is in, in an epoch on all workers, if a word has one prediction
    uses: Array
    fractions: Array  # this worker's fraction of them


@dataclass(frozen=True)
class WordTrainer:
    """The `Trainer` of Word2Vec. Calling it is a worker's work, and `collect` builds the model on the driver."""

    column: str
    size: int
    cbow: bool
    window: int
    negatives: int
    subsampling: float | None
    min_count: int
    max_length: int
    epochs: int
    step_size: float
    seed: int
    model_limit: ModelLimit = NO_LIMIT
    lowercase: bool = False

    def start(self, store: Store, resources: Resources) -> Training:
        """Declare the tables, and return the fit."""
        bound = _FIRST_LENGTH / math.sqrt(self.size)
        store.keyed(COUNTS, dtype="int64")
        store.keyed(_INPUTS, self.size, init=Uniform(-bound, bound, seed_of(self.seed)))
        store.keyed(_OUTPUTS, self.size)
        store.matrix(_LOSSES, max(1, self.epochs), 2, dtype="float64")
        trainer = replace(self, model_limit=resources.model_limit)
        return Training(trainer, partial(trainer.collect, store))

    def __call__(self, worker: Worker, source: Iterable[pa.RecordBatch]) -> Result:
        """Train on one worker's sentences."""
        worker.resume()
        if self.lowercase:
            source = map(in_lower_case, source)
        corpus = corpora.load(worker, source, self.column, self.min_count, self.max_length)
        with worker.phase("prepare"):
            strings = self._strings(worker, corpus.strings)
        steps = Steps(corpus, worker.size, self.epochs, self.subsampling, seed_of(self.seed, worker.rank))
        sides = self._sides(worker, corpus, steps)
        sentences = 0
        remaining = steps.after(worker.step - 1)  # The counts took the first.
        while True:
            with worker.phase("prepare"):
                step = next(remaining, None)
            if step is None:
                return self._result(worker, strings)
            keys = [corpus.keys[step.inputs], corpus.keys[step.outputs]]
            pulled = worker.pull(*zip((side.table for side in sides), keys, strict=True))
            if len(step.inputs):
                loss, predictions = self._train(worker, step, sides, keys, pulled)
                worker.table(_LOSSES).push([loss, predictions], step.epoch)
                worker.report(loss=loss / max(1, predictions))
            sentences += step.sentences
            worker.report(done=worker.step, total=len(steps), rows=sentences)
            worker.clock()

    def collect(self, store: Store, results: list[Result]) -> tuple[WordVectors, dict[str, list[float]]]:
        """Return the input vectors, and the mean loss of a prediction in each epoch."""
        losses, predictions = store.table(_LOSSES).pull()[: self.epochs].T
        history = (losses / np.maximum(predictions, 1)).tolist()
        if history and history[-1] > _HOPELESS_LOSS * (1 + self.negatives) * math.log(2):
            raise self._diverged(f"by the last step of epoch {self.epochs}")
        if isinstance(results[0], PartFiles):
            model = WordVectors.from_parts(results[0], self.size, self.column, self.lowercase)
        else:
            model = self._collect_vectors(store, pa.concat_arrays(results))
        return model, {"loss": history}

    def _collect_vectors(self, store: Store, words: pa.Array) -> WordVectors:
        keys = word_keys(words)
        counts = store.keyed_table(COUNTS).lookup(keys)
        order = np.lexsort([keys, -counts])
        vectors = store.keyed_table(_INPUTS).lookup(keys[order])
        return WordVectors.from_arrays(words.take(order), counts[order], vectors, self.column, self.lowercase)

    def _strings(self, worker: Worker, words: pa.Array) -> pa.Array | list[str]:
        """Return the words; or if the model is too large to collect, write them, and return their files' checksums."""
        limit = self.model_limit.with_tables(_TABLE_BYTES_A_MODEL_BYTE)
        own_bytes = words.nbytes + len(words) * (8 + 4 * self.size)  # with a count and a vector for each
        if limit.applies and limit.is_exceeded(worker, own_bytes):
            assert limit.folder is not None
            return partitioned.write_strings(worker, limit.folder, words)
        return words

    def _result(self, worker: Worker, strings: pa.Array | list[str]) -> Result:
        """Return the words, or have the shards write the model with those that are in files."""
        worker.discard(_OUTPUTS)
        if not isinstance(strings, list):
            return strings
        assert self.model_limit.folder is not None
        worker.discard(_INPUTS, COUNTS)
        return partitioned.write(worker, self.model_limit.folder, _INPUTS, self.size, strings)

    def _sides(self, worker: Worker, corpus: Corpus, steps: Steps) -> list[_Side]:
        """Return the input side and the output side."""
        occurrences = steps.keep * np.array([corpus.counts, corpus.own_counts])  # on all workers, and on this one
        as_input = (1 + self.negatives) * occurrences
        samples = self.negatives * occurrences.sum(axis=1, keepdims=True)
        as_output = occurrences + samples * steps.negative_probabilities
        return [
            _Side(worker.table(name), everywhere, here / everywhere)
            for name, (everywhere, here) in ((_INPUTS, as_input), (_OUTPUTS, as_output))
        ]

    def _train(
        self, worker: Worker, step: Step, sides: list[_Side], keys: list[Array], pulled: list[Array]
    ) -> tuple[float, int]:
        """Push one step's changes to the `pulled` rows. Return its summed loss, and the number of its predictions."""
        words = (step.inputs, step.outputs)
        text = step.text
        copies = [padded(*rows.shape) for rows in pulled]
        trained = [copy[:, : self.size] for copy in copies]
        for view, rows in zip(trained, pulled, strict=True):
            view[:] = rows
        first_rate = self._rate(step.epoch + step.start)
        last_rate = self._rate(step.epoch + step.end)
        params = SGDParams(self.cbow, self.window, self.negatives, first_rate, last_rate, step.seed)
        loss, predictions = descend(copies[0], copies[1], text, params)
        bounded = all(copy.min() > -_EXPLODED and copy.max() < _EXPLODED for copy in copies)
        if not (bounded and loss <= _EXPLODED * predictions):
            raise self._diverged(f"in step {worker.step}")
        rate = (first_rate + last_rate) / 2 * (step.end - step.start) * predictions / len(text.words)
        inputs, outputs = trained
        opposites = [(outputs, text.negatives), (inputs, text.words)]  # what each side's rows are multiplied with
        for side, listed, own, old, new, opposite in zip(sides, words, keys, pulled, trained, opposites, strict=True):
            changes = np.subtract(new, old, out=old)
            if worker.size > 1:
                damp(changes, Curvature.of(*opposite), rate * side.uses[listed], side.fractions[listed])
            side.table.push(changes, own)
        return loss, predictions

    def _rate(self, epochs_done: float) -> float:
        """Return the learning rate, which falls in a line."""
        return self.step_size * max(_LAST_RATE, 1 - epochs_done / self.epochs)

    def _diverged(self, when: str) -> DivergedError:
        return DivergedError(f"training diverged {when}; lower stepSize from {self.step_size:g}")
