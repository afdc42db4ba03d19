"""Callbacks, and early stopping on any score."""

import threading

import numpy as np
import pytest

import sparkps as ps
from tests.learn.loop.least_squares import MODES, evaluate, fit, problem


@pytest.mark.parametrize("placement", ["driver", "workers"])
def test_callbacks_get_each_epoch_on_the_calling_thread(placement):
    def note(epoch):
        seen.append((epoch.number, epoch.scores, epoch.model["w"], threading.current_thread()))

    seen = []
    options = {"num_workers": 3, "placement": placement, "validation": problem(seed=1), "evaluate": evaluate}
    result = fit(problem(), epochs=2, callbacks=[note], **options)
    resumed = fit(problem(), callbacks=[note], resume=result, **options)
    numbers, scores, weights, threads = zip(*seen, strict=True)
    assert numbers == (1, 2, 3)
    for name, curve in resumed.history.items():
        assert [each[name] for each in scores] == pytest.approx(curve)
    np.testing.assert_array_equal(weights[1], result.model["w"])
    np.testing.assert_array_equal(weights[2], fit(problem(), epochs=3, **options).model["w"])
    assert set(threads) == {threading.current_thread()}


def stop_after_two(epoch):
    if epoch.number == 2:
        epoch.stop()


def test_a_callback_stops_training_exactly_at_its_epoch():
    stopped = fit(problem(), num_workers=2, epochs=50, callbacks=[stop_after_two])
    short = fit(problem(), num_workers=2, epochs=2)
    np.testing.assert_equal((stopped.model, stopped.history), (short.model, short.history))


@pytest.mark.parametrize("consistency", MODES[1:])
def test_callbacks_get_every_epoch_outside_lockstep_too(consistency):
    seen = []
    fit(problem(), num_workers=3, epochs=3, consistency=consistency, callbacks=[seen.append])
    assert [epoch.number for epoch in seen] == [1, 2, 3]
    seen.clear()
    fit(problem(), num_workers=3, epochs=500, consistency=consistency, callbacks=[seen.append, stop_after_two])
    assert len(seen) == 2


def test_a_callbacks_error_is_raised_as_it_is_and_leaves_no_table():
    def fail(epoch):
        raise OSError("the disk is full")

    with ps.ParameterStore() as store:
        with pytest.raises(OSError, match="the disk is full"):
            fit(problem(), num_workers=2, epochs=10**6, callbacks=[fail], store=store)
        assert not store.table_names()


@pytest.mark.parametrize(("mode", "best"), [("max", 2), ("min", 1)])
@pytest.mark.parametrize("name", ["auc", "validation auc"])
def test_early_stopping_watches_any_score_in_its_direction(name, mode, best):
    scores = iter([0.5, 0.9, 0.7, 0.8, 0.6])
    options = {"validation": problem(), "evaluate": lambda *_: {"auc": next(scores)}, "early_stopping": 2}
    result = fit(problem(), num_workers=2, epochs=9, monitor=name, monitor_mode=mode, **options)
    assert (result.best_epoch, len(result.history["validation auc"])) == (best, best + 2)
    np.testing.assert_array_equal(result.model["w"], fit(problem(), num_workers=2, epochs=best).model["w"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"monitor": "auc"}, 'early_stopping on "auc" needs monitor_mode'),
        ({"monitor": "auc", "monitor_mode": "max"}, r'watches "auc", but evaluate returned only \[.loss.\]'),
        ({"monitor": "auc", "monitor_mode": "max", "evaluate": lambda *_: {"auc": np.nan}}, "is NaN after epoch 1"),
        ({"callbacks": print}, "callbacks must be a list of functions"),
    ],
)
def test_a_mistake_is_named(options, message):
    with pytest.raises(ps.SparkPSError, match=message):
        fit(problem(), **{"validation": problem(), "evaluate": evaluate, "early_stopping": 1, **options})
