"""The commands of docs/deployment.md, far from the checkout, in a new venv that borrows only the dependencies."""

import os
import re
import shutil
import subprocess
import venv
from pathlib import Path

import pyspark
import pytest

from tests.support.paths import ROOT, STARTUP
from tests.support.pythons import borrowed

pytestmark = pytest.mark.cluster

PAGE = (ROOT / "docs/deployment.md").read_text()
BUILD, WHEEL, GIT, ZIP, ARCHIVE, DOCTOR = re.findall(r"```sh\n(.*?)```", PAGE, re.S)
JOB = re.search(r"```python\n(.*?)```", PAGE, re.S)[1]
ORIGINS = """
where = lambda _: __import__("sparkps").__file__
print("Driver:", where(0))
print("Executor:", spark.sparkContext.parallelize([0], 1).map(where).collect()[0])
"""
APART = "local-cluster[1,4,4096]"  # an executor with its own JVM and working folder


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Return a function that runs commands in a folder with a new venv, the wheel and job.py."""
    base = tmp_path_factory.mktemp("installing")
    checkout = base / "checkout"
    packages = borrowed(base / "packages")
    for name in ("sparkps", "conf"):
        shutil.copytree(ROOT / name, checkout / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, checkout)

    def run(commands, folder, master="local[2]"):
        venv.create(folder / "venv", symlinks=True)
        (folder / "job.py").write_text(JOB + ORIGINS)
        if folder != base:
            (folder / "dist").symlink_to(base / "dist")
        spark_home = Path(pyspark.__file__).parent
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")} | {
            "PATH": os.pathsep.join([f"{folder}/venv/bin", f"{spark_home}/bin", os.environ["PATH"]]),
            "PYTHONPATH": os.pathsep.join(map(str, [packages, STARTUP])),
            "CHECKOUT": str(checkout),
            "MASTER": master,
            "PIP_NO_INDEX": "1",
            "PIP_NO_DEPS": "1",
            "PIP_NO_BUILD_ISOLATION": "0",  # pip reads this one backwards.
        }
        done = subprocess.run(["bash", "-ec", commands], cwd=folder, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    commit = "git init -q; git add .; git -c user.name=Test -c user.email=test@example.org commit -qm Test"
    run(f'(cd "$CHECKOUT"; {commit})\n{BUILD}', base)
    return run


def origins(output):
    assert int(re.search(r"Right: (\d+)", output)[1]) > 990
    return [re.search(rf"{side}: (.*)/sparkps/__init__.py", output)[1] for side in ("Driver", "Executor")]


def test_an_install_from_git_serves_the_driver_and_the_executors(shell, tmp_path):
    assert origins(shell(GIT, tmp_path)) == [str(*tmp_path.glob("venv/lib/*/site-packages"))] * 2


def test_a_wheel_works_even_where_it_is_installed_read_only(shell, tmp_path):
    """A read-only mount needs a mount namespace. Where there is none, the install stays writable."""
    commands = WHEEL
    if subprocess.run(["unshare", "--mount", "true"]).returncode == 0:
        install, submit = WHEEL.split("spark-submit", 1)
        (tmp_path / "submit.sh").write_text(f"mount --bind -o ro venv venv\ntest ! -w venv/lib\nspark-submit{submit}")
        commands = f"{install}unshare --mount bash -e submit.sh"
    assert origins(shell(commands, tmp_path)) == [str(*tmp_path.glob("venv/lib/*/site-packages"))] * 2


def test_a_zip_serves_a_job_and_satisfies_the_doctor(shell, tmp_path):
    examine = f'export PYTHONPATH="$PYTHONPATH:sparkps.zip"\n{DOCTOR.strip()} --py-files sparkps.zip'
    output = shell(ZIP + examine, tmp_path, APART)
    driver, executor = origins(output)
    assert driver != executor
    assert Path(driver).name == Path(executor).name == "sparkps.zip"
    assert "spark.sparkps.ports=40000-40100" in output
    assert len(re.findall(r"^ok +routes", output, re.M)) == 3


def test_a_packed_environment_reaches_the_executors(shell, tmp_path):
    driver, executor = origins(shell(ARCHIVE, tmp_path, APART))
    assert driver.startswith(f"{tmp_path}/environment/lib/")
    assert re.search(r"/app-[\d-]+/0/(\./)?environment/lib/", executor)
