"""Word2Vec and its model."""

import copy
import os
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from numpy.typing import ArrayLike
from pyspark.ml.functions import array_to_vector
from pyspark.ml.linalg import DenseVector, Vector
from pyspark.sql import Column, DataFrame, SparkSession

from sparkps.errors import require
from sparkps.learn.word2vec.sentences import COLUMN
from sparkps.learn.word2vec.trainer import WordTrainer
from sparkps.learn.word2vec.vectors import WordVectors
from sparkps.ml.converters import choice, flag, integer, number, text
from sparkps.ml.estimator import StoreEstimator
from sparkps.ml.inputs import check_frame
from sparkps.ml.model import StoreModel
from sparkps.ml.params import Option, StoreParams, ignored
from sparkps.ml.part_jobs import each_part
from sparkps.ml.signatures import document_params
from sparkps.spark.cluster.packages import guarded
from sparkps.spark.data import frame_columns
from sparkps.spark.data.udfs import as_lists, batch_column, require_new

__all__ = ["Word2Vec", "Word2VecModel"]

_INT_MAX = 2**31 - 1


class _Word2VecParams(StoreParams):
    inputCol = Option(None, text, "a column of sentences, each an array of strings")
    outputCol = Option(None, text, "the output column of each sentence's mean vector")
    vectorSize = Option(100, integer(1, 65_536), "the size of a word's vector")
    windowSize = Option(5, integer(1, _INT_MAX), "the most words on each side of a word that are its neighbours")
    minCount = Option(5, integer(0), "words that occur fewer times are left out")
    maxSentenceLength = Option(1000, integer(1, _INT_MAX), "longer sentences are cut into pieces of this many words")
    maxIter = Option(1, integer(0, 1_000_000), "the number of epochs")
    stepSize = Option(0.025, number(above=True), "the initial learning rate, which falls linearly towards 0")
    numPartitions = ignored(1)
    architecture = Option("skipgram", choice("skipgram", "cbow"), "skipgram or cbow")
    negativeSamples = Option(5, integer(1, 1000), "the random words that each prediction is contrasted with")
    subsamplingThreshold = Option(
        None,
        number(0, 1),
        "words that are a greater fraction of the text are subsampled, and 0 keeps all; "
        "by default 0.001, or the fraction that 20,000 words are if that is more",
    )

    def __init__(self, **params: Any) -> None:
        super().__init__(**params)
        self._setDefault(outputCol=f"{self.uid}__output")

    def _sentences(self, dataset: DataFrame) -> Column:
        """Return the input column as arrays of strings."""
        check_frame(dataset)
        require(self.getOrDefault("inputCol") is not None, "set inputCol to the column of sentences")
        field = frame_columns.field_of(dataset, self.getOrDefault("inputCol"), "inputCol")
        return frame_columns.sentences(field, "inputCol")


@document_params()
class Word2VecModel(_Word2VecParams, StoreModel):
    """A fitted `Word2Vec`, which has a vector for each word.

    `transform` gives each sentence the mean of its words' vectors, in which an unknown word counts as zeros.
    """

    trained: WordVectors

    def __repr__(self) -> str:
        if not hasattr(self, "trained"):
            return self.uid
        return f"{type(self).__name__}: uid={self.uid}, numWords={len(self.trained)}, vectorSize={self.trained.size}"

    def predictor(self) -> WordVectors:
        """Return the model as `sparkps.load` would: it needs no Spark."""
        vectors = copy.copy(self.trained)
        vectors.column = self.getOrDefault("inputCol") or vectors.column
        return vectors

    def getVectors(self) -> DataFrame:
        """Return the columns `word` and `vector`, the most frequent word first unless the model is partitioned."""
        count = self.trained.rows.batch_count
        numbers = SparkSession.active().range(count, numPartitions=count)
        model = self._broadcast(numbers, self.trained)

        def look_up(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for batch in batches:
                for batch_number in batch.column(0).to_pylist():
                    yield from model.value.to_batches(batch_number)

        found = numbers.mapInArrow(guarded(look_up), "word string, vector array<float>")
        return found.select("word", self._as_vectors(found["vector"], "vector"))

    def findSynonyms(self, word: str | Vector | ArrayLike, num: int) -> DataFrame:
        """Return the nearest words as the columns `word` and `similarity`, which is the cosine.

        Args:
            word: A word of the vocabulary, which is left out of the result, or a vector.
            num: How many words to return.
        """
        found = self.findSynonymsArray(word, num)
        return SparkSession.active().createDataFrame(found, "word string, similarity double")

    def findSynonymsArray(self, word: str | Vector | ArrayLike, num: int) -> list[tuple[str, float]]:
        """Return the nearest words, each with its cosine similarity, the nearest first.

        Args:
            word: A word of the vocabulary, which is left out of the result, or a vector.
            num: How many words to return.
        """
        # Only a partitioned model runs a job, so no other needs a session.
        return self.trained.synonyms(word, num, lambda job, files: each_part(SparkSession.active(), job, files))

    def predict(self, sentence: list[str]) -> DenseVector:
        """Return the vector that `transform` gives one sentence.

        Args:
            sentence: Its words.
        """
        require(not isinstance(sentence, str), f"predict takes a list of words, not the text {sentence!r}")
        return DenseVector(self.trained.embed([sentence])[0])

    def saveText(self, path: "str | os.PathLike[str]") -> None:
        """Write the vectors in the word2vec text format.

        Args:
            path: A file on the driver's own disk.
        """
        self.trained.save_text(path)

    def _transform(self, dataset: DataFrame) -> DataFrame:
        sentences = self._sentences(dataset)
        name = self.getOrDefault("outputCol")
        require(name, "outputCol can't be empty")
        require_new(name, dataset.columns, "outputCol")
        model = self._broadcast(dataset, self.trained)

        def embed(batch: pa.RecordBatch) -> pa.Array:
            return as_lists(model.value.embed(batch.column(COLUMN)))

        means = batch_column(embed, {COLUMN: sentences}, "array<double>")
        return dataset.select("*", self._as_vectors(means, name))

    def _as_vectors(self, arrays: Column, name: str) -> Column:
        size = self.trained.size  # VectorAssembler needs it on a stream.
        return array_to_vector(arrays).alias(name, metadata={"ml_attr": {"num_attrs": size}})


@document_params()
class Word2Vec(_Word2VecParams, StoreEstimator):
    """Word vectors by skip-gram or CBOW, with negative sampling.

    It takes the place of `pyspark.ml.feature.Word2Vec`, which uses a hierarchical softmax, so the vectors differ. `fit`
    returns a `Word2VecModel`.

    Examples:
        >>> from sparkps.ml import Word2Vec
        >>> lines = ["we drink hot tea daily", "we drink hot milk daily", "they drive a red car home"] * 200
        >>> sentences = spark.createDataFrame([(line.split(),) for line in lines], ["words"])
        >>> model = Word2Vec(inputCol="words", outputCol="mean", vectorSize=16, maxIter=5).fit(sentences)
        >>> len(model.transform(sentences).first()["mean"])
        16
        >>> model.findSynonyms("tea", 2).columns
        ['word', 'similarity']
    """

    model_class = Word2VecModel
    _depends_on_partitioning = True

    lowercase = Option(False, flag, "whether the fit, and the model after it, read words in lower case")

    def _plan(self, dataset: DataFrame) -> tuple[DataFrame, WordTrainer]:
        sentences = self._sentences(dataset)
        require(not dataset.isStreaming, "fit needs a static DataFrame, not a stream")
        return dataset.select(sentences.alias(COLUMN)), self._trainer()

    def _trainer(self) -> WordTrainer:
        return WordTrainer(
            column=self.getOrDefault("inputCol"),
            size=self.getOrDefault("vectorSize"),
            cbow=self.getOrDefault("architecture") == "cbow",
            window=self.getOrDefault("windowSize"),
            negatives=self.getOrDefault("negativeSamples"),
            subsampling=self.getOrDefault("subsamplingThreshold"),
            min_count=self.getOrDefault("minCount"),
            max_length=self.getOrDefault("maxSentenceLength"),
            epochs=self.getOrDefault("maxIter"),
            step_size=self.getOrDefault("stepSize"),
            seed=self.getOrDefault("seed"),
            lowercase=self.getOrDefault("lowercase"),
        )
