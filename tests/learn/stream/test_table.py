import numpy as np
import pyarrow as pa

from sparkps.learn.linear.names import NO_NAMES
from sparkps.learn.stream.table import KeyTable


def text_of(key):
    return None if key % 7 == 0 else "" if key % 11 == 0 else f"é {key}"


def test_a_table_holds_what_a_dict_does_while_keys_come_and_go():
    draw = np.random.default_rng(0)
    table = KeyTable(2)
    counts = {}
    written = []
    for _ in range(150):
        keys = np.unique(draw.integers(-3000, 3000, 200))
        slots = table.add(keys)
        table["count"][slots] += 1
        table["coefficient"][slots] = np.column_stack([keys, -keys])
        named = keys[keys % 3 > 0].tolist()
        table.name(pa.table([named, [4] * len(named), list(map(text_of, named))], schema=NO_NAMES.schema))
        counts |= {key: counts.get(key, 0) + 1 for key in keys.tolist()}
        gone = draw.choice(len(table), len(table) // 6, replace=False)
        for key in table.keys[gone].tolist():
            del counts[key]
        changed = np.union1d(slots, table.remove(gone))
        written.append(table.to_arrow(changed[changed < len(table)]))
    assert table._strings.count < 8000  # of some 17,000 that it was given
    for own in (table, KeyTable.from_arrow(2, len(table), written)):
        assert own.keys.tolist() == table.keys.tolist()
        assert dict(zip(own.keys.tolist(), own["count"].tolist(), strict=True)) == counts
        assert (own["coefficient"] == np.column_stack([own.keys, -own.keys])).all()
        slots = own.find(np.arange(-3000, 3000))
        assert own.keys[slots[slots >= 0]].tolist() == sorted(counts)
        names = own.names(np.arange(len(own))).to_pydict()
        assert dict(zip(names["key"], names["value"], strict=True)) == {key: text_of(key) for key in counts if key % 3}
