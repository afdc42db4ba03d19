"""Validation after each epoch, and early stopping."""

import threading
import time

import numpy as np
import pytest

import sparkps as ps
from sparkps.learn.loop.validation import Validation
from sparkps.training.fitting import plan_of
from tests.learn.loop.least_squares import MODES, evaluate, fit, gradient, problem


def test_under_asp_an_epoch_ends_when_the_workers_together_have_done_its_steps():
    scored = threading.Semaphore(0)

    def second_worker_follows_the_scores(model, x, y):
        if y[0]:
            assert scored.acquire(timeout=30)
        return {"w": np.ones(3)}

    def pushes(model, x, y):
        scored.release(2)
        return {"pushes": -model["w"][0]}

    data = np.zeros((16, 3)), np.arange(16) >= 8
    options = {"consistency": ps.ASP(), "reduce": "sum", "optimizer": ps.optim.SGD(1), "num_workers": 2, "epochs": 2}
    result = fit(
        data, second_worker_follows_the_scores, scheme="contiguous", validation=data, evaluate=pushes, **options
    )
    assert result.history == {"validation pushes": [2, 4]}


@pytest.mark.parametrize("consistency", MODES, ids=repr)
def test_early_stopping_returns_the_best_epoch(consistency):
    def paced(model, x, y):
        time.sleep(0.002)
        return np.mean((x @ model["w"] - y) ** 2), gradient(model, x, y)

    x, y = problem(48)
    halfway = x, y / 2  # Training passes the best model for these rows, and leaves it behind.
    options = {"consistency": consistency, "optimizer": ps.optim.SGD(0.03), "num_workers": 2, "epochs": 2000}
    result = fit((x, y), paced, validation=halfway, evaluate=evaluate, early_stopping=3, **options)
    losses = result.history["validation loss"]
    assert len(losses) == len(result.history["loss"]) == result.best_epoch + 3
    assert evaluate(result.model, *halfway)["loss"] == min(losses) == losses[result.best_epoch - 1]


def test_epochs_that_end_unseen_use_up_no_patience():
    validation = Validation(plan_of(ps.train.__kwdefaults__ | {"optimizer": ps.optim.SGD(), "early_stopping": 2}))
    validation.record({"loss": 1.0}, {}, {}, 5)
    assert (len(validation.scores), validation.best_epoch, validation.exhausted) == (5, 5, False)
    validation.record({"loss": 2.0}, {}, {}, 9)
    assert not validation.exhausted
    validation.record({"loss": 2.0}, {}, {}, 10)
    assert validation.exhausted


def test_evaluate_may_change_its_rows_and_does_not_make_a_straggler():
    def evaluate(model, x, y):
        time.sleep(0.2)
        x /= 2
        return {"loss": x.sum()}

    rows = np.ones((8, 1)), np.ones(8)
    options = {"optimizer": ps.optim.SGD(lr=0.1), "epochs": 3, "num_workers": 2}
    result = ps.train(
        rows, model={"w": np.zeros(1)}, gradient=lambda m, x, y: m, validation=rows, evaluate=evaluate, **options
    )
    assert result.history["validation loss"] == [4, 4, 4]
    assert result.summary.straggler is None
