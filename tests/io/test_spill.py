"""Lists keep within a budget, and their files are private, nameless and freed."""

import os
import resource
import signal
import stat
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pytest
from scipy import sparse

import sparkps as ps
from sparkps.errors import LimitError, StorageError
from sparkps.io.spill import RowMemory
from sparkps.learn.data.rows import Rows


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path))
    return tmp_path


def open_files(folder, pid="self"):
    return [link for link in Path(f"/proc/{pid}/fd").iterdir() if str(link.resolve()).startswith(f"{folder}/")]


def test_the_largest_list_spills_and_reads_back_whole(scratch):
    memory = RowMemory(100_000)
    small = memory.hold([np.arange(1000)])
    item = {
        "rows": Rows.dense(np.ones((3000, 3), np.float32)),
        "matrix": sparse.eye(500, format="csr"),
        "text": pa.array(["a", None, "ccc"]),
        "empty": np.empty((0, 4)),
        "plain": None,
    }
    large = memory.hold([item, None, item])
    assert 130_000 < memory.spilled_bytes < 150_000
    assert small[0] is small[0]
    assert large[1] is None
    for found in (large[0], large[2]):
        assert found["rows"].values.tolist() == [1] * 9000
        assert found["rows"].values.ctypes.data % 64 == 0
        assert (found["matrix"] != item["matrix"]).nnz == 0
        assert found["text"] == item["text"]
        assert found["empty"].shape == (0, 4)
    large[2]["rows"].values[:] = 7
    assert [large[index]["rows"].values[0] for index in (0, 2)] == [1, 7]


def test_what_is_on_disk_already_is_not_written_again(scratch):
    memory = RowMemory(1)
    held = memory.hold([np.arange(10_000)]).map(lambda array: (array[5001:], array[:8] + 1))
    assert memory.spilled_bytes == 8 * 10_008
    assert [(array[0], array[-1]) for array in held[0]] == [(5001, 9999), (1, 8)]


@pytest.mark.parametrize("budget", [10**6, 30_000, 1])
def test_each_item_is_freed_as_it_is_replaced(budget, scratch):
    held = RowMemory(budget).hold(np.full(700, value) for value in (1, 2, 3))
    references = []

    def grown(array):
        assert all(reference() is None for reference in references)
        references.append(weakref.ref(array))
        return -array.repeat(2)

    assert [array[0] for array in held.map(grown)] == [-1, -2, -3]
    assert len(held) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_files_are_private_have_no_name_and_go_when_a_worker_fails(scratch):
    kept = []

    def work(worker, batches):
        kept.append(worker.memory.hold([np.zeros(10_000)]))
        (link,) = open_files(scratch)
        assert stat.S_IMODE(link.stat().st_mode) == 0o600
        assert link.stat().st_nlink == 0
        raise ValueError("as planned")

    with ps.ParameterStore(settings={"workerMemory": "1k"}) as store, pytest.raises(ps.WorkerError, match="planned"):
        store.run(None, work)
    assert open_files(scratch) == []


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
def test_a_kill_leaves_nothing(scratch):
    program = """
import numpy
from sparkps.io.spill import RowMemory
held = RowMemory(1).hold([numpy.zeros(10_000)])
input("spilled\\n")
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        assert len(open_files(scratch, process.pid)) == 1
        process.send_signal(signal.SIGKILL)
    assert not psutil.pid_exists(process.pid)
    assert os.listdir(scratch) == []


def test_a_disk_that_takes_no_more_names_the_folder_and_the_settings(scratch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    held = RowMemory(1).hold([np.zeros(1000)])
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(StorageError, match=rf"workerMemory.*{scratch}: File too large.*spark\.local\.dir"):
            held.append(np.zeros(1 << 22))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_nothing_is_spilled_where_spark_encrypts_its_own_files():
    with pytest.raises(LimitError, match=r"spark\.io\.encryption\.enabled"):
        RowMemory(1000, may_spill=False).hold([np.zeros(1000)])
