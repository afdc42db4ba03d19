"""A session in the real `pyspark` shell, typed at a terminal."""

import os
import sys
from pathlib import Path

import pyspark
import pytest

from sparkps.jit import cache_folder
from tests.support.paths import ROOT

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.cluster

PROMPT = ">>> "
SCORE = "print('Right:', {}.transform(rows).where('prediction = label').count())"
LEFT = (
    "print('Left:', sc.statusTracker().getActiveJobsIds(), "
    "[thread.name for thread in threading.enumerate() if thread.name.startswith('sparkps')])"
)


@pytest.fixture
def shell(tmp_path):
    command = Path(pyspark.__file__).parent / "bin/pyspark"
    options = ["--properties-file", str(ROOT / "conf/local.conf"), "--master", "local[3]"]
    environment = os.environ | {"PYSPARK_DRIVER_PYTHON": sys.executable, "TERM": "dumb", "HOME": str(tmp_path)}
    environment["PYTHONPATH"] = str(ROOT)  # without `STARTUP`, so that its Pythons start as a user's do
    environment["NUMBA_CACHE_DIR"] = str(Path(cache_folder()).parents[1])  # The new home has no kernels.
    with pexpect.spawn(
        str(command), options, cwd=tmp_path, env=environment, encoding="utf-8", timeout=240, dimensions=(24, 200)
    ) as terminal:
        terminal.logfile_read = sys.stdout  # A failure then shows the whole session.
        terminal.expect_exact(PROMPT)
        yield terminal


def enter(shell, line):
    shell.sendline(line)
    shell.expect_exact(PROMPT)
    assert "Traceback" not in shell.before, shell.before
    return shell.before


def test_it_trains_and_scores_before_and_after_ctrl_c(shell):
    enter(shell, "import threading; from sparkps.ml import GBTClassifier")
    enter(shell, "rows = spark.range(5000).selectExpr('id % 50 AS x', 'double(id % 50 > 20) AS label')")
    enter(shell, "trees = GBTClassifier(featuresCols=['x'], numWorkers=2, maxIter=3)")
    enter(shell, "model = trees.fit(rows)")
    assert "Right: 5000" in enter(shell, SCORE.format("model"))
    for placement in ("driver", "barrier"):
        shell.sendline(f"trees.fit(rows, {{trees.maxIter: 1000000, trees.placement: '{placement}'}})")
        shell.expect(r"step [1-9]\d*/1000000")
        shell.sendintr()
        shell.expect_exact(PROMPT, timeout=20)
        assert shell.before.rstrip().endswith("KeyboardInterrupt")
        assert "org.apache" not in shell.before
        assert "Left: [] []" in enter(shell, LEFT)
        assert "Right: 5000" in enter(shell, SCORE.format("trees.fit(rows)"))
    assert "Right: 5000" in enter(shell, SCORE.format("model"))
    shell.sendline("exit()")
    shell.expect(pexpect.EOF)
    assert shell.wait() == 0
