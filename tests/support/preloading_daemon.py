"""PySpark's daemon, with the dependencies already imported. Spark forks many workers, and each would take seconds.

It imports nothing of sparkps, so a worker still finds and loads that as it does on a cluster.
"""

import runpy
import sys


def forget_archives():
    """Take PySpark from its folder. Python compiles its zip at every start, and Spark 3 lists that for every task."""
    sys.path[:] = [entry for entry in sys.path if not entry.endswith((".zip", ".jar"))]
    sys.path_importer_cache.clear()


def preload():
    import pandas  # noqa: F401
    import pyarrow.compute  # noqa: F401
    import pyspark.ml  # noqa: F401
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()  # numba otherwise imports most of itself at its first call.


if __name__ == "__main__":
    forget_archives()
    preload()
    runpy.run_module("pyspark.daemon", run_name="__main__")
