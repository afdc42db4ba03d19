"""Killing the driver of a stream. Run as a program, this file is that driver."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sparkps.io.file_systems import ArrowFileSystem
from sparkps.ml import FMClassifier
from tests.conftest import session
from tests.support.streams import Stream, clicks, content, read_stream, write_batches

DAYS = [clicks(200, seed) for seed in range(4)]
PARAMS = {"featuresCols": ["price", "of10", "of300", "of5000"], "maxIter": 2, "batchSize": 50, "decay": 0.8}


def start(spark, folder):
    stream = read_stream(spark, folder / "rows")
    online = FMClassifier(**PARAMS).fitStream(stream, folder / "checkpoint", {"availableNow": True})
    online.query.awaitTermination()
    return online


def drive_until(folder, name):
    """Run the stream, and kill this process and its JVM once the file of this name is written."""
    store = ArrowFileSystem.store

    def store_and_die(self, path, content):
        store(self, path, content)
        if path.endswith(name):
            os.killpg(0, signal.SIGKILL)

    ArrowFileSystem.store = store_and_die
    start(session("local[1]"), folder)


@pytest.mark.cluster
def test_a_driver_that_is_killed_before_and_after_its_commit_leaves_the_undisturbed_model(spark, tmp_path):
    write_batches(tmp_path / "rows", DAYS)
    for name, committed in (("rows-000000000002.arrow", "0"), ("head-000000000003", "1")):
        driver = subprocess.run([sys.executable, __file__, tmp_path, name], start_new_session=True)
        assert driver.returncode == -signal.SIGKILL
        assert max(path.name for path in tmp_path.glob("checkpoint/query/commits/[0-9]")) == committed
    online = start(spark, tmp_path)
    expected = Stream(FMClassifier(**PARAMS), tmp_path / "expected", DAYS[0]).learn(*DAYS)
    assert (content(online.latestModel().trained), online.history) == (content(expected.model()), expected.history)


if __name__ == "__main__":
    drive_until(Path(sys.argv[1]), sys.argv[2])
