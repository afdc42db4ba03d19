"""What the trainer learns, on threads."""

from collections import Counter

import numpy as np
import pytest

import sparkps as ps
from sparkps.learn.trainer import Resources
from sparkps.learn.word2vec import corpus
from sparkps.learn.word2vec.steps import Steps
from tests.support.topics import fit, purity, sentences, table_of, trainer_of

TEXT = sentences()


def assert_same(first, second):
    assert list(first) == list(second)
    np.testing.assert_array_equal(first.vectors, second.vectors)


@pytest.mark.parametrize("architecture", ["skipgram", "cbow"])
def test_more_workers_learn_as_well_even_from_sorted_sentences(architecture):
    one, losses = fit(TEXT, architecture=architecture, maxIter=5)
    assert purity(one) > 0.98
    assert losses == sorted(losses, reverse=True)
    for workers, listed in ((4, sorted(TEXT)), (12, TEXT)):
        many, shared_losses = fit(listed, workers, architecture=architecture, maxIter=5)
        assert purity(many) > 0.98
        assert shared_losses[-1] < 1.05 * losses[-1]


def test_only_the_seed_and_each_workers_set_of_sentences_matter():
    reference, losses = fit(TEXT, 2)
    again, same_losses = fit(TEXT[749::-1] + TEXT[:749:-1], 2, shards=3)
    assert_same(again, reference)
    assert same_losses == losses
    assert not np.array_equal(fit(TEXT, 2, seed=-1)[0].vectors, reference.vectors)


def test_the_vocabulary_is_counted_over_all_workers():
    listed = [["once", "é ", ""], *TEXT[:50], ["spread"], *TEXT[50:100], ["spread", "é ", ""]]
    vectors, _ = fit(listed, 3, 2, minCount=2)
    counts = Counter(word for words in listed for word in words)
    assert dict(zip(vectors, vectors.counts, strict=True)) == {word: n for word, n in counts.items() if n >= 2}
    assert (np.diff(vectors.counts) <= 0).all()


def test_nulls_empty_sentences_and_a_million_rare_words_change_nothing():
    rare = np.arange(1_000_000).astype(str).reshape(-1, 1000).tolist()
    noisy = [None, [], [None], *([None, *words[:1], f"x{i}", *words[1:]] for i, words in enumerate(TEXT)), *rare]
    assert_same(fit(noisy)[0], fit(TEXT)[0])


def test_long_sentences_are_cut_after_rare_words_are_dropped():
    words = [word for listed in TEXT[:200] for word in listed]
    pieces = [words[start : start + 7] for start in range(0, len(words), 7)]
    assert_same(fit([["rare", *words]], maxSentenceLength=7, minCount=2)[0], fit(pieces, minCount=2)[0])


@pytest.mark.parametrize("params", [{"windowSize": 1}, {"negativeSamples": 1}, {"subsamplingThreshold": 0.001}])
def test_params_reach_the_trainer(params):
    assert not np.array_equal(fit(TEXT[:300], **params)[0].vectors, fit(TEXT[:300])[0].vectors)


@pytest.mark.parametrize(
    ("listed", "params"),
    [
        ([["a"] * 5], {}),
        ([["a"], ["b"]] * 5, {}),
        ([("a b " * 100 + "a c " * 10).split()] * 2, {"maxIter": 10, "stepSize": 0.1, "vectorSize": 5}),
        (TEXT[:100], {"maxIter": 0}),
        (TEXT[:100], {"vectorSize": 1, "minCount": 0}),
        (TEXT[:100], {"subsamplingThreshold": 1e-12}),
        ([TEXT[1] * 100], {"windowSize": 2**31 - 1, "maxSentenceLength": 2**31 - 1, "maxIter": 1}),
    ],
)
@pytest.mark.parametrize("workers", [1, 3])
def test_odd_corpora_and_params_give_finite_vectors(listed, params, workers):
    vectors, losses = fit(listed, workers, **params)
    assert np.isfinite(vectors.vectors).all()
    assert vectors.vectors.any(axis=1).all()
    assert len(losses) == params.get("maxIter", 3)


@pytest.mark.parametrize("rate", [3.0, 1e300])
@pytest.mark.parametrize("workers", [1, 2])
def test_divergence_names_the_step_and_the_setting(rate, workers):
    with pytest.raises(ps.DivergedError, match=r"step .*lower stepSize"):
        fit(TEXT, workers, stepSize=rate)


def test_an_epoch_subsamples_frequent_words_and_samples_by_the_three_quarter_power():
    listed = sentences(6000)
    threshold = 0.01

    def epoch(worker, rows):
        read = corpus.load(worker, rows, "text", 1, 1000)
        steps = Steps(read, 1, 1, threshold, 0)
        return read, steps, list(steps.after(0))

    with ps.ParameterStore() as store:
        trainer_of().start(store, Resources())
        ((read, steps, taken),) = store.run(table_of(listed), epoch, 1)
    assert (len(taken), sum(step.sentences for step in taken)) == (len(steps), len(listed))
    kept = np.bincount(np.concatenate([step.inputs[step.text.words] for step in taken]))
    ratio = threshold * read.counts.sum() / read.counts[0]
    assert kept[0] == pytest.approx(read.counts[0] * (ratio**0.5 + ratio), rel=0.05)
    np.testing.assert_array_equal(kept[1:], read.counts[1:])
    sampled = np.bincount(np.concatenate([step.outputs[step.text.negatives] for step in taken]))
    np.testing.assert_allclose(sampled / sampled.sum(), read.counts**0.75 / (read.counts**0.75).sum(), rtol=0.03)
