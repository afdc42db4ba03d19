"""A Spark standalone cluster on one Linux machine, with each host in a network namespace of its own. It needs root.

The hosts are joined by a bridge in one more namespace, so the machine's own interfaces, routes and firewall stay as
they are, and nothing in the cluster can reach anything outside it.
"""

import contextlib
import ctypes
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pyspark
from pyspark.sql import SparkSession

DRIVER = "driver"
_SWITCH = "switch"
_SUBNET = "10.77.0"
_FIRST_SUBNET = "10.76.0"


class UnavailableError(Exception):
    """This machine or user can't make such a network."""


class Network:
    def __init__(self, executors: int) -> None:
        self.hosts = [DRIVER, *(f"executor{number}" for number in range(executors))]
        self.master = f"spark://{self.address(DRIVER)}:7077"
        self._name = f"sparkps-{secrets.token_hex(4)}"

    def address(self, host: str) -> str:
        return f"{_SUBNET}.{self.hosts.index(host) + 1}"

    def first_address(self, host: str) -> str:
        """Each host has another network before the cluster's, with the default route. No other host is on it."""
        return f"{_FIRST_SUBNET}.{self.hosts.index(host) + 1}"

    def cut(self, host: str) -> None:
        """The host's packets vanish, with no word to either side."""
        self._run(_SWITCH, f"ip link set {host} nomaster")

    def mend(self, host: str) -> None:
        self._run(_SWITCH, f"ip link set {host} master bridge0")

    def block(self, host: str, port: int) -> None:
        """As behind a firewall, other hosts get no answer from this port."""
        self._run(host, f"ip rule add ipproto tcp sport {port} blackhole")

    def slow(self, host: str, megabits: int) -> None:
        """Limit the host's link to this many megabits a second, in each direction."""
        bucket = f"root tbf rate {megabits}mbit burst {max(16_000, megabits * 125)} latency 50ms"
        self._run(host, f"tc qdisc replace dev eth0 {bucket}")
        self._run(_SWITCH, f"tc qdisc replace dev {host} {bucket}")

    @contextlib.contextmanager
    def built(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                for host in (_SWITCH, *reversed(self.hosts)):  # The driver goes first, before it can complain.
                    subprocess.run(["ip", "netns", "add", self._namespace(host)], check=True, capture_output=True)
                    stack.callback(self._remove, host)
                self._run(_SWITCH, "ip link add bridge0 up type bridge")
                for host in self.hosts:
                    self._run(host, "ip link add first up type veth peer name nowhere")
                    self._run(host, "ip link set nowhere up")
                    self._run(host, f"ip address add {self.first_address(host)}/24 dev first")
                    self._run(host, "ip route add default dev first")
                    self._run(_SWITCH, f"ip link add {host} up type veth peer name eth0 netns {self._namespace(host)}")
                    self.mend(host)
                    self._run(host, f"ip address add {self.address(host)}/24 dev eth0")
                    self._run(host, "ip link set eth0 up")
                    self._run(host, "ip link set lo up")
            except (OSError, subprocess.CalledProcessError) as error:
                cause = getattr(error, "stderr", b"").decode().strip() or error
                raise UnavailableError(f"can't make network namespaces; that needs Linux and root: {cause}") from None
            yield

    def start(self, host: str, folder: Path, kind: str, *arguments: str) -> "subprocess.Popen[bytes]":
        """Start a daemon of Spark's on the host."""
        spark_class = Path(pyspark.__path__[0], "bin", "spark-class")
        command = [spark_class, f"org.apache.spark.deploy.{kind}", "--host", self.address(host), *arguments]
        with (folder / f"{host}.log").open("wb") as log:
            environment = os.environ | self._environment(host, folder)
            inside = ["ip", "netns", "exec", self._namespace(host)]
            return subprocess.Popen([*inside, *command], stdout=log, stderr=log, env=environment)

    def enter(self, host: str, folder: Path) -> None:
        """Move this thread, and all that it starts, to the host."""
        os.environ.update(self._environment(host, folder))
        with Path("/var/run/netns", self._namespace(host)).open() as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), 0):
                raise OSError(ctypes.get_errno(), "setns failed")

    def _environment(self, host: str, folder: Path) -> dict[str, str]:
        return {
            "CLUSTER_HOST": host,
            "SPARK_LOCAL_IP": self.address(host),
            "SPARK_LOCAL_HOSTNAME": self.address(host),
            "SPARK_LOCAL_DIRS": str(folder),
            "SPARK_WORKER_DIR": str(folder / host),
            "SPARK_HOME": pyspark.__path__[0],
            "SPARK_SCALA_VERSION": next(Path(pyspark.__path__[0]).glob("jars/spark-core_*")).name[11:15],
            "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1",
            "PYSPARK_PYTHON": sys.executable,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        }

    def _namespace(self, host: str) -> str:
        return f"{self._name}-{host}"

    def _run(self, host: str, command: str) -> None:
        program, *arguments = command.split()
        subprocess.run([program, "-n", self._namespace(host), *arguments], check=True, capture_output=True)

    def _remove(self, host: str) -> None:
        """Every process in the namespace was started by this cluster."""
        while pids := subprocess.check_output(["ip", "netns", "pids", self._namespace(host)]).split():
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            time.sleep(0.05)
        subprocess.run(["ip", "netns", "delete", self._namespace(host)], check=True)


def this_host() -> str:
    return os.environ["CLUSTER_HOST"]


@contextlib.contextmanager
def standalone(
    network: Network, cores: int, folder: Path, conf: dict[str, Any], slots: int | None = None
) -> Iterator[ProcessPoolExecutor]:
    """Start a cluster, and yield an `application` on it, by default with an executor on every host."""
    with contextlib.ExitStack() as afterwards, network.built():
        afterwards.callback(network.start(DRIVER, folder, "master.Master").wait)
        for host in network.hosts[1:]:
            options = "--cores", str(cores), "--memory", "1g", network.master
            afterwards.callback(network.start(host, folder, "worker.Worker", *options).wait)
        yield afterwards.enter_context(application(network, folder, conf, slots or cores * len(network.hosts[1:])))


@contextlib.contextmanager
def application(network: Network, folder: Path, conf: dict[str, Any], slots: int) -> Iterator[ProcessPoolExecutor]:
    """Yield a pool whose one process is a driver. There, `SparkSession.active()` has so many slots."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), network.enter, (DRIVER, folder)) as driver:
        driver.submit(_start_session, network.master, slots, conf).result(180)
        yield driver


def _start_session(master: str, slots: int, conf: dict[str, Any]) -> None:
    quiet = {"spark.ui.enabled": False, "spark.ui.showConsoleProgress": False, "spark.sparkps.progress": False}
    context = SparkSession.builder.master(master).config(map=quiet | conf).getOrCreate().sparkContext._jsc.sc()
    while context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()) < slots:
        time.sleep(0.1)
