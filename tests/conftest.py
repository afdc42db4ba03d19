"""The tests' environment, and the fixtures that give them a Spark session and real data."""

import gc
import os
import runpy
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.paths import ROOT, STARTUP

os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, STARTUP]))
os.environ["SPARK_CONF_DIR"] = str(ROOT / "conf")
os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["OMP_WAIT_POLICY"] = "passive"  # Idle threads would spin, on the core that the other lane needs.
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # likewise
if Path(sys.prefix, "quick-java", "classes").exists():  # tools/quick_java.py writes it.
    os.environ["JAVA_HOME"] = str(Path(sys.prefix, "quick-java"))
sys.path.append(str(STARTUP))  # for the processes whose PYTHONPATH is made from this path
runpy.run_path(str(STARTUP / "sitecustomize.py"))

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SHARED_MASTER = "local[4,3]"  # Four slots, and three attempts a task, so that retries can be seen.
# `make test-oldest` installs none of these.
OPTIONAL = {"gensim", "ipykernel", "IPython", "jupyter_client", "lightgbm", "matplotlib", "mlflow", "torch", "xgboost"}
OPTIONAL |= {"onnx", "onnxruntime"}
LONGEST = {"connect", "connect_cluster", "drop_in", "elastic", "entry_points", "file_systems", "installing", "kills"}
LONGEST |= {"large_models", "namespaces", "processors", "pyspark_examples"}


class Module(pytest.Module):
    """A file of tests, which is skipped if it imports an optional package that isn't there."""

    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if isinstance(error.__cause__, ModuleNotFoundError) and error.__cause__.name in OPTIONAL:
                pytest.skip(f"{error.__cause__.name} isn't installed")
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


def pytest_configure(config):
    config.addinivalue_line("markers", "spark: given to every test that uses the fixture `spark` or `own_session`")


def pytest_itemcollected(item):
    if {"spark", "own_session"} & set(item.fixturenames):
        item.add_marker("spark")


def pytest_collection_modifyitems(items):
    """Start with the longest files, so that no lane is left alone with one at the end."""
    items.sort(key=lambda item: item.path.stem.removeprefix("test_") not in LONGEST)


def pytest_collection_finish():
    """Spare the garbage collector the modules and tests that are loaded by now."""
    gc.freeze()


def stop_session():
    """Stop the session that is running, if there is one."""
    from pyspark.sql import SparkSession

    if SparkSession._instantiatedSession is not None:
        SparkSession._instantiatedSession.stop()


def session(master, **conf):
    """Return the session that is running, or start a quiet one with this master and these properties."""
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(master)
    quiet = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False, "spark.sparkps.progress": False}
    quick = {
        "spark.sql.shuffle.partitions": 4,
        "spark.python.sql.dataFrameDebugging.enabled": False,  # It records the call site of every column.
    }
    for name, value in {**quiet, **quick, **conf}.items():
        builder = builder.config(name, value)
    return builder.getOrCreate()


@pytest.fixture
def spark():
    """The session that most tests share."""
    return session(SHARED_MASTER)


@pytest.fixture
def own_session():
    """Start a session with another master or other properties, in place of the shared one."""

    def start(master, **conf):
        stop_session()
        return session(master, **conf)

    yield start
    stop_session()


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not os.environ.get("SPARKPS_DATA"):
        pytest.skip("SPARKPS_DATA isn't set")
    return Path(os.environ["SPARKPS_DATA"])
