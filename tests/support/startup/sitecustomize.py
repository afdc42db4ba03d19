"""What makes the tests' Pythons start sooner. Each runs this file, since its folder is on their PYTHONPATH."""

import gc
import os
import sys

SPARKS_ARCHIVES = ("pyspark.zip", "py4j-", "spark-core")
CHECKOUT = os.path.abspath(f"{__file__}/../../../..")


def preload():
    """Import in PySpark's daemon what its workers need. Spark forks many, and each would take seconds."""
    import pandas  # noqa: F401
    import pyarrow.compute  # noqa: F401
    import pyspark.ml  # noqa: F401
    from numba.core.registry import cpu_target

    cpu_target.target_context.refresh()  # numba otherwise imports most of itself at its first call.
    if CHECKOUT in sys.path:  # In the tests of installing it isn't, and each worker must find sparkps.
        import sparkps.ml  # noqa: F401
    gc.freeze()  # A worker collects its garbage after every task, and would go through all these modules.


# Take PySpark from its folder. Python compiles its zip at every start, and Spark 3 lists that for every task.
sys.path[:] = [entry for entry in sys.path if not os.path.basename(entry).startswith(SPARKS_ARCHIVES)]
gc.set_threshold(50_000)  # Imports and numba's compiler make many objects that last.
if sys.orig_argv[2:] in (["pyspark.daemon"], ["pyspark.daemon", "pyspark.worker"]):  # Spark 3's, and Spark 4's
    preload()
