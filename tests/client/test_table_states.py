"""A table's whole state goes on in another table."""

import numpy as np
import pytest

import sparkps as ps

ADAM = ps.optim.Adam(ps.optim.StepDecay(0.1, every=2))
KEYS = np.arange(40)


def declare(store, name, keyed, optimizer=ADAM):
    if keyed:
        return store.keyed(name, 2, optimizer=optimizer, admit_after=2)
    return store.matrix(name, 40, 2, optimizer=optimizer)


def push(table, seeds):
    for seed in seeds:
        draw = np.random.default_rng(seed)
        table.push(draw.standard_normal((20, 2)), draw.choice(KEYS, 20))


@pytest.mark.parametrize("keyed", [False, True])
def test_a_table_goes_on_from_another_with_any_number_of_shards(keyed):
    with ps.ParameterStore(num_shards=2) as store, ps.ParameterStore(num_shards=3) as other:
        original = declare(store, "original", keyed)
        push(original, range(3))
        copies = [declare(store, "copy", keyed), declare(other, "copy", keyed)]
        for copy, state in zip(copies, [original, original.get_state()], strict=True):
            push(copy, [9])
            copy.set_state(state)
        for table in (original, *copies):
            push(table, range(3, 6))
        for copy in copies:
            np.testing.assert_array_equal(copy.pull(KEYS), original.pull(KEYS))
            assert copy.stats()["updates"] == 6


def test_a_state_that_does_not_fit_changes_nothing():
    with ps.ParameterStore() as store, ps.ParameterStore(settings={"maxTableBytes": "2k"}) as small:
        original = declare(store, "original", keyed=True)
        original.push(np.ones((2000, 2)), np.arange(2000) // 2)
        with pytest.raises(ps.ArgumentError, match="AdaGrad with the state"):
            declare(store, "other", True, ps.optim.AdaGrad()).set_state(original)
        table = declare(small, "copy", keyed=True)
        with pytest.raises(ps.ArgumentError, match="in another store"):
            table.set_state(original)
        with pytest.raises(ps.LimitError):
            table.set_state(original.get_state())
        assert table.stats()["rows"] == 0
