"""Kill a process at a random moment of a fit, and check that the model is the undisturbed one, bit for bit.

    spark-submit --properties-file conf/local.conf --master 'local-cluster[2,2,1024]' jobs/faults.py --kill executor

It kills only processes of its own application, so the master must be local or local-cluster. It needs psutil.
"""

import argparse
import contextlib
import hashlib
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path
from typing import Any

import psutil
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from sparkps.ml import FMClassifier, GBTClassifier, LogisticRegression

MODELS = {
    "trees": (GBTClassifier, {"maxIter": 60, "subsamplingRate": 0.8}),
    "lbfgs": (LogisticRegression, {"maxIter": 100, "tol": 0.0, "regParam": 1e-5, "elasticNetParam": 0.5}),
    "adagrad": (LogisticRegression, {"solver": "adagrad", "maxIter": 6, "tol": 0.0, "regParam": 1e-5}),
    "factors": (FMClassifier, {"maxIter": 6, "tol": 0.0}),
}
COLUMNS = ["a", "b", "c", "shop", "item"]


def rows_of(spark: SparkSession, count: int) -> DataFrame:
    """Three partitions for two workers, so that every fit starts with a shuffle."""
    a, b, c, noise = (F.pmod(F.xxhash64("id", F.lit(salt)), F.lit(10_000)) / 10_000 for salt in range(4))
    shop = F.col("id") % 50
    item = F.pmod(F.xxhash64("id"), F.lit(20_000))
    label = a * b + c * (shop % 3) / 2 + (item % 7) / 14 + noise > 1.2
    columns = dict(zip(COLUMNS, [a, b, c, shop.cast("string"), item.cast("string")], strict=True))
    return spark.range(0, count, numPartitions=3).withColumns({**columns, "label": label})


def victims(jvm: psutil.Process, kind: str, placement: str) -> list[psutil.Process]:
    """A shard's Python process listens on a port. A worker's has connections to its JVM, and two to shard 0."""
    found = []
    for process in jvm.children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if "pyspark.daemon" in process.cmdline() and "pyspark.daemon" in process.parent().cmdline():
                states = [connection.status for connection in process.net_connections("tcp")]
                role = None
                if psutil.CONN_LISTEN in states:
                    role = "worker" if placement == "workers" else "shard"
                elif len(states) >= 3 and placement != "workers":
                    role = "worker"
                if role == kind:
                    found.append(process)
                elif role == "worker" and kind == "executor" and (executor := process.parent().parent()) != jvm:
                    found.append(executor)
    return found


class Trial:
    def __init__(self, args: argparse.Namespace, folder: Path) -> None:
        self.spark = SparkSession.builder.appName("faults").config("spark.sparkps.progress", "false").getOrCreate()
        self._jvm = psutil.Process(self.spark._jvm.ProcessHandle.current().pid())
        self._args = args
        self._rows = rows_of(self.spark, args.rows)
        self._sample = self._rows.limit(2000).toPandas()
        self._params: dict[str, Any] = {"featuresCols": COLUMNS, "numWorkers": 2, "placement": args.placement}
        if args.kill == "driver" or args.checkpoints:
            self._params["checkpointDir"] = str(folder / "checkpoints")
        if args.kill == "shard":
            self._params |= {"placement": "barrier", "numShards": 2}
        self._victims = partial(victims, self._jvm, placement=self._params["placement"])

    def warm_up(self, name: str) -> None:
        """A first fit is slow, and the moments are drawn from the time of a usual one."""
        kind, params = MODELS[name]
        kind(**params | {"maxIter": 1}, **self._params).fit(self._rows)

    def fit(self, name: str, moment: float | None = None, draw: random.Random | None = None) -> dict[str, Any]:
        """Kill one process `moment` seconds after the workers have started."""
        kind, params = MODELS[name]
        done = threading.Event()
        met = []
        killed = []

        def strike() -> None:
            while not (self._victims("worker") or done.wait(0.05)):
                pass
            met.append(time.monotonic())
            if moment is None or draw is None or done.wait(moment):
                return
            if self._args.kill == "driver":
                os.kill(os.getpid(), signal.SIGKILL)
            if found := self._victims(self._args.kill):
                draw.choice(found).kill()
                killed.append(True)

        killer = threading.Thread(target=strike)
        killer.start()
        try:
            model = kind(**params, **self._params).fit(self._rows)
        finally:
            done.set()
            killer.join()
        deadline = time.monotonic() + 10
        while left := self._victims("worker") + self._victims("shard"):
            if time.monotonic() > deadline:
                raise SystemExit(f"the fit has left these workers or shards behind: {left}")
        margins = model.predictor().margins(self._sample)
        return {
            "digest": hashlib.sha256(margins.tobytes()).hexdigest(),
            "seconds": time.monotonic() - met[0],
            "killed": bool(killed),
            "step": model.summary.resumedAt,
        }


def run_trials(args: argparse.Namespace, folder: Path) -> None:
    """Work through the runs. They are kept in a file, so that the next application goes on where this one is killed."""
    path = folder / "runs.json"
    trial = Trial(args, folder)
    warm = set()
    state = json.loads(path.read_text()) if path.exists() else {"calm": {}, "runs": [], "draws": 0, "struck": False}
    while len(state["runs"]) < args.runs:
        name = args.models[len(state["runs"]) % len(args.models)]
        if name not in warm and not state["struck"]:  # A restarted application is cold again.
            trial.warm_up(name)
            warm.add(name)
        if name not in state["calm"]:
            state["calm"][name] = trial.fit(name)
        if state["struck"]:
            result = trial.fit(name) | {"killed": True}
        else:
            draw = random.Random(f"{args.seed} {state['draws']}")
            state["draws"] += 1
            path.write_text(json.dumps(state | {"struck": True}))
            result = trial.fit(name, draw.uniform(0, state["calm"][name]["seconds"]), draw)
        state["struck"] = False
        if result["killed"]:  # Otherwise the fit ended first, and the run is drawn again.
            state["runs"].append(same := result["digest"] == state["calm"][name]["digest"])
            verdict = "identical" if same else "DIFFERENT"
            print(f"run {len(state['runs'])}: {name}, went on from step {result['step']}: {verdict}", flush=True)
        path.write_text(json.dumps(state))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kill", choices=["worker", "executor", "shard", "driver"], default="worker")
    parser.add_argument("--placement", choices=["workers", "driver"], default="workers", help="a shard is a barrier's")
    parser.add_argument("--checkpoints", action="store_true", help="set checkpointDir, as a killed driver always does")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS), help="they take turns")
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)  # of an application that is to be killed
    args = parser.parse_args()
    if args.folder:
        return run_trials(args, args.folder)
    with tempfile.TemporaryDirectory() as name:
        if args.kill == "driver":
            conf = Path(__file__).parent.parent / "conf" / "local.conf"
            command = ["spark-submit", "--properties-file", conf, "--master", "local[2]", __file__, *sys.argv[1:]]
            own = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_GATEWAY")}
            while (code := subprocess.run([*command, "--folder", name], env=own).returncode) == 128 + signal.SIGKILL:
                pass
            if code:
                sys.exit(code)
        else:
            run_trials(args, Path(name))
        runs = json.loads((Path(name) / "runs.json").read_text())["runs"]
    print(f"{sum(runs)} of {len(runs)} runs gave the undisturbed model after a kill -9 of the {args.kill}")
    sys.exit(not all(runs))


if __name__ == "__main__":
    main()
