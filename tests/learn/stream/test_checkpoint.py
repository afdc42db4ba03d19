"""A stream's checkpoint, without Spark."""

import shutil
import threading

import pytest

from sparkps.errors import ArgumentError, DataError, SparkPSError, StorageError
from sparkps.io.directory import Directory
from sparkps.io.file_systems import ArrowFileSystem
from sparkps.learn.linear import curvature_sums
from sparkps.learn.stream import files, learner, starting, state
from sparkps.ml import LogisticRegression
from tests.support.streams import Stream, clicks, content

ESTIMATOR = LogisticRegression(regParam=0.01, maxIter=3, decay=0.97)
LIMITS = {"min_count": 2, "admission_rows": 100, "max_keys": 60}
BATCHES = [clicks(rows, seed) for seed, rows in enumerate([30, 10, 0, 40, 25, 25])]


class Copying(ArrowFileSystem):
    """A local file system that copies the folder as a kill would leave it: before each change, and within a write."""

    def __init__(self, folder):
        super().__init__(None)
        self.folder = folder
        self.copies = []

    def store(self, path, content):
        self._copy()
        super().store(path, content[: len(content) // 2])
        self._copy()
        super().store(path, content)

    def delete(self, path):
        self._copy()
        super().delete(path)

    def _copy(self):
        self.copies.append(shutil.copytree(self.folder, f"{self.folder}-{len(self.copies)}"))


@pytest.fixture(autouse=True)
def small_scale(monkeypatch):
    """Pin few keys, end the first rows early, and have the sweep take several batches."""
    monkeypatch.setattr(curvature_sums, "_BLOCK_VALUES", 25)
    monkeypatch.setattr(learner, "FIRST_ROWS", 70)
    monkeypatch.setattr(state, "_FEWEST_SWEPT", 30)
    monkeypatch.setattr(state, "_SWEPT_A_TOUCHED", 0)


def stream_at(folder):
    return Stream(ESTIMATOR, folder, BATCHES[0], **LIMITS)


def everything(stream):
    """Return all that a stream holds, which is all that later batches depend on."""
    own = stream.state
    slots = own.table.find(own.table.keys)
    return (
        own.outline and content(own.model()),
        own.table.to_arrow(slots),
        own.history,
        own.first_rows,
        own.progress.rows,
    )


def test_a_kill_at_any_write_leaves_the_state_of_one_batch_and_the_rest_follows_from_it(tmp_path):
    folder = Directory(tmp_path / "stream")
    folder.system = Copying(folder.root)
    stream = stream_at(folder)
    states = [everything(stream), *(everything(stream.learn(batch)) for batch in BATCHES)]
    assert len(stream.state.table) == 60
    assert 1 < len(stream.state.progress.rowFiles) < 5
    assert len(folder.system.copies) > 30
    continued = set()
    for copy in folder.system.copies:
        restarted = stream_at(copy)
        done = restarted.state.progress.batch + 1
        assert everything(restarted) == states[done]
        if done < len(BATCHES):  # It writes over any piece of a file.
            restarted.learn(*BATCHES[done : done + 1 if done in continued else None])
            assert everything(stream_at(copy)) == states[restarted.state.progress.batch + 1]
            assert len((Directory(copy) / "state").names()) == len(restarted.state.progress.rowFiles) + 2
            continued.add(done)
    assert continued == set(range(len(BATCHES)))


def test_a_batch_whose_commit_fails_has_not_counted(tmp_path, monkeypatch):
    stream = stream_at(tmp_path).learn(*BATCHES[:4])
    before = everything(stream)

    def refuse(self, head):
        raise StorageError("the disk is full")

    monkeypatch.setattr(files.StreamFiles, "write_head", refuse)
    with pytest.raises(StorageError):
        stream.learn(BATCHES[4])
    assert everything(stream) == before


def test_only_the_last_batch_may_come_again(tmp_path):
    stream = stream_at(tmp_path).learn(*BATCHES[:3])
    assert [stream.learner.has_learned(batch) for batch in (2, 3)] == [True, False]
    for batch in (0, 1, 4):
        with pytest.raises(DataError, match=f"come to batch {batch}, but the model .* expects batch 3"):
            stream.learner.has_learned(batch)


def test_a_later_query_on_the_folder_ends_the_earlier_one(tmp_path):
    first = stream_at(tmp_path).learn(BATCHES[0])
    second = stream_at(tmp_path)
    with pytest.raises(SparkPSError, match="another query has started"):
        first.learn(BATCHES[3])
    assert [entry["rows"] for entry in second.learn(BATCHES[1]).history] == [30, 10]


def test_a_changed_row_file_and_a_later_version_are_refused(tmp_path, monkeypatch):
    stream_at(tmp_path).learn(BATCHES[0])
    (path,) = tmp_path.glob("state/rows-*")
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(DataError, match=f"{path.name} doesn't match its checksum"):
        stream_at(tmp_path).model()
    monkeypatch.setattr(files, "VERSION", 0)
    with pytest.raises(ArgumentError, match="version 1 of its format; upgrade"):
        stream_at(tmp_path)


def test_a_model_taken_while_the_stream_runs_is_that_of_one_batch(tmp_path):
    stream = stream_at(tmp_path).learn(BATCHES[0])
    after_each = [content(stream.model())]
    thread = threading.Thread(target=lambda: after_each.extend(content(stream.learn(own).model()) for own in BATCHES))
    thread.start()
    taken = []
    while thread.is_alive():
        taken += [stream.model(), starting.latest_model(stream.files)]
        thread.join(0.005)
    assert len(after_each) == 1 + len(BATCHES)
    assert len({after_each.index(content(model)) for model in taken}) > 1
