"""Writing a Word2Vec model that is too large to collect as part files.

Shards know a word only by its key. So workers leave the words' strings in the model's folder, a file for each
shard.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from sparkps.client.worker import Worker
from sparkps.io import row_files
from sparkps.io.directory import Directory
from sparkps.kernels.keys import group, owners
from sparkps.learn.combiners import to_first_worker
from sparkps.learn.part_files import KEY, PartFiles
from sparkps.learn.word2vec.corpus import COUNTS
from sparkps.learn.word2vec.sentences import word_keys
from sparkps.learn.word2vec.vectors import COUNT, VECTOR, WORD

_STRINGS = "strings"  # the folder of the workers' files, which is removed once the shards have written theirs
_OTHER_BYTES = 32  # of a row besides its vector: the key, the count and a typical word


def write_strings(worker: Worker, folder: Directory, words: pa.Array) -> list[str]:
    """Write this worker's words, in a file for each shard. Return the files' checksums, by shard."""
    strings = folder / _STRINGS
    strings.create()
    order, bounds = group(owners(word_keys(words), worker.num_shards), worker.num_shards)
    checksums = []
    for shard, own in enumerate(np.split(order, bounds[1:-1])):
        batch = pa.record_batch([words.take(own)], [WORD])
        checksums.append(row_files.write(strings, f"{shard}-{worker.rank}", batch).sha256)
    return checksums


def write(worker: Worker, folder: Directory, table: str, size: int, own_checksums: list[str]) -> PartFiles | None:
    """Have the shards write the vectors of `table` with their words, and return the files in worker 0.

    Every worker must make the call, with what its `write_strings` has returned.
    """
    (checksums,) = worker.combine(to_first_worker, [own_checksums])
    if worker.rank:
        return None
    strings = folder / _STRINGS

    def make_batches(shard: int, partitions: dict[str, Any], rows: int) -> Iterator[pa.RecordBatch]:
        by_rank = [row_files.read(strings, f"{shard}-{rank}", own[shard]) for rank, own in enumerate(checksums)]
        words = pa.concat_arrays([batch[WORD] for batch in by_rank])
        all_keys = word_keys(words)
        order = np.argsort(all_keys)
        for chunk in np.split(order, range(rows, len(order), rows)):
            keys = all_keys[chunk]
            counts = partitions[COUNTS].read(keys, create=False)[:, 0]
            vectors = row_files.as_fixed_lists(partitions[table].read(keys, create=False))
            yield pa.record_batch([keys, words.take(chunk), counts, vectors], [KEY, WORD, COUNT, VECTOR])

    parts = PartFiles.write(worker, folder, _OTHER_BYTES + 4 * size, make_batches)
    strings.remove()
    return parts
