"""The retry loop's budget and scopes, with attempts that are only described."""

import pytest

import sparkps as ps
from sparkps.errors import LostError, ShardLostError
from sparkps.settings import Settings
from sparkps.spark.run.retries import RestartScope, Retry, RetryLoop, as_user_error, meeting_seconds, pause_seconds
from tests.support.disturbances import Cut, Reads

NOTHING, WORKERS, ALL = RestartScope


def loop(scope=ALL, budget=8):
    return RetryLoop(Settings(max_recoveries=budget), scope)


def scripted(*outcomes):
    """Return an attempt that has these outcomes in turn. Its `restarted` lists the scopes that it was given."""

    def attempt(scope):
        attempt.restarted.append(scope)
        return outcomes[len(attempt.restarted) - 1]

    attempt.restarted = []
    return attempt


def test_an_attempt_learns_what_to_restart_and_only_losses_count(caplog):
    retries = loop(budget=2)
    attempt = scripted(Retry(LostError("a worker\nwith a trace")), Retry(), Retry(ShardLostError("a shard")), "done")
    assert retries.run(attempt) == "done"
    assert attempt.restarted == [NOTHING, WORKERS, NOTHING, ALL]
    assert retries.recoveries == 2
    assert caplog.messages == ["sparkps: recovering, 1 of 2: a worker", "sparkps: recovering, 2 of 2: a shard"]


@pytest.mark.parametrize("kind", [LostError, ShardLostError])
def test_a_spent_budget_is_an_error_of_the_last_loss_s_class(kind):
    last = kind("last")
    with pytest.raises(kind) as caught, as_user_error():
        loop(budget=1).run(scripted(Retry(LostError("first")), Retry(last)))
    assert str(caught.value) == "last\n\nGave up after 1 recoveries (spark.sparkps.maxRecoveries)."
    assert caught.value.__cause__ is last


def test_the_third_loss_in_a_row_at_one_point_is_the_last():
    def losses(*points):
        return scripted(*(Retry(LostError("lost"), point) for point in points), "done")

    assert loop().run(losses(0, 0, 1, 1, None, None, None, 1)) == "done"
    with pytest.raises(LostError, match="3 losses with nothing committed"), as_user_error():
        loop().run(losses(0, 1, 1, 1))


@pytest.mark.parametrize(("scope", "loss"), [(WORKERS, ShardLostError("lost")), (NOTHING, LostError("lost"))])
def test_a_loss_beyond_the_scope_is_raised_as_it_is(scope, loss):
    with pytest.raises(type(loss)) as caught:
        loop(scope).run(scripted(Retry(loss)))
    assert caught.value is loss


def test_an_outer_loop_does_not_repeat_an_inner_one_that_gave_up():
    def attempt(_):
        try:
            return loop(budget=0).run(scripted(Retry(ShardLostError("lost"))))
        except ShardLostError as loss:
            return Retry(loss)

    outer = loop()
    with pytest.raises(ShardLostError, match="Gave up after 0 recoveries"), as_user_error():
        outer.run(attempt)
    assert outer.recoveries == 0


def test_a_run_on_workers_that_cannot_restart_passes_its_loss_on(caplog):
    workers = Reads([[], []])
    workers.restartable = False
    cut = Cut(1, "start")
    with ps.ParameterStore() as store, pytest.raises(LostError) as caught:
        store.run(workers, lambda worker, _: cut(worker, "start"), 2)
    assert "Gave up" not in str(caught.value)
    assert "recovering" not in caplog.text


@pytest.mark.parametrize(
    ("draw", "least", "most"),
    [
        (lambda settings: meeting_seconds(settings, is_last=False), 60, 120),
        (lambda settings: pause_seconds(settings, failures=1), 15, 30),
        (lambda settings: pause_seconds(settings, failures=2), 30, 60),
    ],
)
def test_waits_for_slots_differ_so_that_two_applications_fall_out_of_step(draw, least, most):
    waits = [draw(Settings()) for _ in range(200)]
    quarter = (most - least) / 4
    assert least <= min(waits) < least + quarter
    assert most - quarter < max(waits) <= most
