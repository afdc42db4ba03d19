"""The examples in the docstrings of `sparkps.torch`."""

import doctest

import pytest

import sparkps.torch


@pytest.mark.parametrize("name", ["train", "Embedding", "EmbeddingBag", "freeze", "save"])
def test_the_example_runs(spark, name):
    test = doctest.DocTestParser().get_doctest(getattr(sparkps.torch, name).__doc__, {"spark": spark}, name, None, 0)
    assert test.examples
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(test, out=report.append).failed, "".join(report)
