"""The cache of compiled kernels: where it lies, what a new process compiles, and that nothing stale is served."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import pytest

from sparkps.jit import cache, cache_folder, kernel, mix
from tests.support.paths import TESTS

# `_owners`, in kernels/keys.py, inlines `mix` from jit/__init__.py.
PROGRAM = """
import json, sys
import numpy as np
from numba.core import event
from sparkps.kernels import keys

print(keys.__file__, flush=True)
sys.stdin.read()
with event.install_recorder("numba:compile") as recorder:
    owners = keys.owners(np.arange(20), 1000).tolist()
compiled = [e.data["dispatcher"].py_func for _, e in recorder.buffer if e.is_start]
print(json.dumps([owners, sorted(f.__name__ for f in compiled if f.__module__.startswith("sparkps"))]))
"""


def start_process(package, home, **variables):
    """Return a process that has imported sparkps from `package`, and runs a kernel once its input closes."""
    home.mkdir(0o700, exist_ok=True)
    environment = {**os.environ, "PYTHONPATH": str(package), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", PROGRAM], cwd=home, env=environment | variables, **pipes)
    assert process.stdout.readline().startswith(str(package))
    return process


def result_and_compiled(process):
    """Return the kernel's result, and the names of the kernels that the process compiled."""
    with process:
        process.stdin.close()
        return json.loads(process.stdout.read())


def copy_of_package(folder):
    shutil.copytree(TESTS.parent / "sparkps", folder / "sparkps", ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def change_mix(package):
    source = package / "sparkps" / "jit" / "__init__.py"
    source.write_text(source.read_text().replace("0x9E3779B97F4A7C15", "0x9E3779B97F4A7C17"))


def test_processes_with_zips_of_their_own_compile_each_kernel_once_between_them(tmp_path):
    home = tmp_path / "home"
    package = copy_of_package(tmp_path / "source")
    zips = [shutil.make_archive(tmp_path / f"application-{number}", "zip", package) for number in range(2)]
    processes = [start_process(archive, home) for archive in zips]
    for process in processes:
        process.stdin.close()
    (first, compiled), (second, more) = map(result_and_compiled, processes)
    assert first == second
    assert sorted(compiled + more) == ["_owners", "mix"]


@pytest.mark.cluster
def test_neither_a_damaged_file_nor_one_with_a_stale_inlined_kernel_is_served(tmp_path):
    home = tmp_path / "home"
    package = copy_of_package(tmp_path / "source")
    before, _ = result_and_compiled(start_process(package, home))
    (file,) = home.rglob("*._owners-*.nbc")
    file.write_bytes(file.read_bytes()[:1000])
    assert result_and_compiled(start_process(package, home)) == [before, ["_owners"]]
    assert result_and_compiled(start_process(package, home)) == [before, []]
    change_mix(package)
    after, compiled = result_and_compiled(start_process(package, home))
    assert after != before
    assert compiled == ["_owners", "mix"]


@pytest.mark.slow
def test_processors_that_share_a_folder_do_not_share_their_kernels(tmp_path):
    home = tmp_path / "home"
    for variables in ({}, {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_CPU_FEATURES": ""}):
        assert result_and_compiled(start_process(TESTS.parent, home, **variables))[1] == ["_owners", "mix"]
    assert result_and_compiled(start_process(TESTS.parent, home))[1] == []


def test_a_module_in_a_new_folder_changes_the_version(tmp_path, monkeypatch):
    package = copy_of_package(tmp_path) / "sparkps"
    monkeypatch.setattr(cache, "_PACKAGE", package)
    before = cache._version()
    (package / "new_folder").mkdir()
    (package / "new_folder" / "module.py").write_text("CONSTANT = 1")
    assert cache._version() != before


@pytest.mark.cluster
def test_a_process_whose_source_was_replaced_saves_nothing(tmp_path):
    home = tmp_path / "home"
    package = copy_of_package(tmp_path / "source")
    process = start_process(package, home)
    change_mix(package)
    assert result_and_compiled(process)[1] == ["_owners", "mix"]
    assert not list(home.rglob("*.nbc"))


@pytest.mark.cluster
def test_a_second_session_compiles_nothing_on_the_driver_or_in_its_workers(tmp_path):
    program = """
from pyspark.sql import SparkSession
from sparkps.ml import GBTClassifier

spark = SparkSession.builder.master("local[2]").config("spark.ui.enabled", False).getOrCreate()
rows = spark.range(500).selectExpr("id % 17 x", "string(id % 5) kind", "id % 17 > 8 label")
GBTClassifier(featuresCols=["x", "kind"], maxIter=2, numWorkers=2).fit(rows).transform(rows).collect()
"""

    def files_after_a_session():
        subprocess.run([sys.executable, "-c", program], env=os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, check=True)
        return {file.name: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nbc")}

    first = files_after_a_session()
    kernels = [name.partition("-")[0] for name in first if ".splitting._" in name or ".binning._" in name]
    assert "sparkps.learn.trees.splitting._search" in kernels
    assert len(set(kernels)) == len(kernels)  # The driver's warm-up compiled the very signatures that the fit needs.
    assert not any(unused in name for name in first for unused in ("word2vec", ".linear.", ".optim.", "_sum_sparse"))
    assert files_after_a_session() == first


@pytest.fixture
def cache_parents(tmp_path, monkeypatch):
    """The user's cache folder and the temporary folder, both empty."""
    home = tmp_path / "cache"
    temporary = tmp_path / "tmp"
    home.mkdir(0o700)
    temporary.mkdir()
    temporary.chmod(0o1777)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home))
    monkeypatch.setattr("tempfile.tempdir", str(temporary))
    return home, temporary


def test_the_folder_is_private_and_numba_cache_dir_wins(cache_parents, tmp_path, monkeypatch):
    folder = Path(cache_folder())
    assert folder.parent.parent == cache_parents[0]
    assert folder.stat().st_mode & 0o777 == folder.parent.stat().st_mode & 0o777 == 0o700
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "chosen"))
    assert Path(cache_folder()).parent.parent == tmp_path / "chosen"


@pytest.mark.parametrize("flaw", ["writable", "in a writable folder", "a link", "a file", "another user's"])
def test_a_folder_that_others_could_fill_is_passed_over(cache_parents, tmp_path, flaw):
    if flaw == "another user's" and os.geteuid():
        pytest.skip("only root can give a folder away")
    for parent in cache_parents:
        root = Path(cache_folder()).parent
        assert root.parent == parent
        if flaw == "writable":
            root.chmod(0o770)
        elif flaw == "in a writable folder":
            parent.chmod(0o777)
        elif flaw == "another user's":
            os.chown(root, 12345, -1)
        else:
            moved = root.rename(tmp_path / f"moved-{parent.name}")
            if flaw == "a link":
                root.symlink_to(moved)
            else:
                root.touch()
    assert cache_folder() is None


def test_kernels_run_where_no_folder_will_do(cache_parents):
    for parent in cache_parents:
        parent.chmod(0o777)
    assert kernel(mix.py_func)(0) == 0xE220A8397B1DCDAF  # SplitMix64's first number
    assert not any(list(parent.iterdir()) for parent in cache_parents)


def test_only_kernels_whose_source_is_in_the_hash_are_saved(cache_parents):
    assert kernel(lambda x: x + 1)(2) == 3
    kernel(mix.py_func)(0)
    assert [file.name.partition("-")[0] for file in Path(cache_folder()).glob("*.nbc")] == ["sparkps.jit.mix"]


def test_an_install_without_source_saves_nothing(cache_parents, monkeypatch):
    monkeypatch.setattr("sparkps.jit.cache._HAS_SOURCE", False)
    kernel(mix.py_func)(0)
    assert not any(list(parent.iterdir()) for parent in cache_parents)


def test_only_the_versions_last_used_are_kept(cache_parents):
    current = Path(cache_folder())
    current.rmdir()
    for age in range(12):
        (current.parent / str(age)).mkdir()
        os.utime(current.parent / str(age), (0, 1000 - age))
    assert cache_folder() == str(current)
    assert {folder.name for folder in current.parent.iterdir()} == {current.name, *map(str, range(7))}
