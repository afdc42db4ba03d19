"""`doctor()` and its command, on sound sessions and on broken ones."""

import contextlib
import re
import socket
import subprocess
import sys

import pytest

import sparkps as ps
from sparkps.doctor import disks, doctor, environments
from sparkps.settings import Settings
from tests.support import pythons


def lines_of(output):
    """Undo the wrapping and the padding."""
    return re.sub(r"\n? +", " ", output)


@pytest.fixture
def examine(spark, capsys):
    def report(**settings):
        with contextlib.ExitStack() as stack:
            for name, value in settings.items():
                spark.conf.set(f"spark.sparkps.{name}", value)
                stack.callback(spark.conf.unset, f"spark.sparkps.{name}")
            return doctor(spark), lines_of(capsys.readouterr().out)

    return report


def test_the_documented_call_finds_a_sound_session_sound(spark, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (pythons.ROOT / "docs/deployment.md").read_text()
    exec(re.search(r"```python\n(from sparkps.doctor.*?)```", page, re.S)[1], {"spark": spark})
    report = lines_of(capsys.readouterr().out)
    assert "ok slots 4 on 1 executor" in report
    assert len(re.findall(r'ok routes With placement="(driver|barrier)", .* reached 127.0.0.1:', report)) == 2
    assert len(re.findall(r"ok cache .* kept in /", report)) == 2
    assert re.search(r"ok routes 4 workers on .* reached each other", report)
    assert re.search(r"spill A worker holds [\d,]+ MiB of rows .* has [\d,.]+ GiB free", report)
    assert report.endswith("Found no problems.\n")


def test_a_storage_path_is_tried_from_both_sides_and_left_clean(spark, tmp_path):
    def check(path):
        return disks.check_storage(spark, Settings(), 2, path)

    assert (check(tmp_path).status, list(tmp_path.iterdir())) == ("ok", [])
    assert check(None).status == "skipped"
    assert re.match(r"PROBLEM storage Spark can't reach nowhere:/x", " ".join(check("nowhere:/x")))


def test_a_local_directory_that_takes_nothing_or_is_nearly_full_is_named(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(disks, "on_executors", lambda _, probe, *rest: [probe()])
    monkeypatch.setattr(disks, "_LEAST_FREE_BYTES", 2**60)
    (finding,) = disks.check_spill(spark, Settings(worker_memory=5 << 20), 1)
    assert re.match(r"warning spill A worker holds 5 MiB .* spark\.local\.dir", " ".join(finding))
    monkeypatch.setenv("SPARK_LOCAL_DIRS", str(tmp_path / "gone"))
    (finding,) = disks.check_spill(spark, Settings(), 1)
    assert re.match(r"PROBLEM spill .* can't spill them to .*gone: No such file", " ".join(finding))


@pytest.mark.cluster
def test_missing_packages_other_code_and_bad_settings_are_all_named(spark, examine, tmp_path, monkeypatch):
    other = pythons.altered(tmp_path, "__version__ =", "__version__  =")
    monkeypatch.setattr(spark.sparkContext, "pythonExec", pythons.python(tmp_path, ["pandas"], other))
    sound, report = examine(leese="5s", timeout="soon")
    assert not sound
    assert re.search(r"PROBLEM executors .* pandas is missing; .* but other code\. Install", report)
    assert "did you mean spark.sparkps.lease?" in report
    assert "spark.sparkps.timeout is 'soon'" in report
    assert "skipped routes" in report
    assert report.endswith("Found 3 problems.\n")


@pytest.mark.cluster
def test_a_wrong_address_is_named_with_its_setting(examine):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.2", 0))  # It doesn't listen. The shard has the same port of 127.0.0.1.
        port = deaf.getsockname()[1]
        sound, report = examine(host="127.0.0.2", ports=port)
    assert not sound
    assert re.search(rf"PROBLEM routes .* can't connect to shard 0 at 127.0.0.2:{port}.*spark.sparkps.host", report)


@pytest.mark.cluster
def test_a_cluster_without_a_free_slot_is_a_problem(spark, examine):
    with pytest.warns(UserWarning, match="every task slot"), ps.ParameterStore(spark, "barrier", num_shards=4):
        sound, report = examine()
    assert not sound
    assert "PROBLEM slots None is free" in report


@pytest.mark.cluster
def test_tasks_that_dont_finish_are_given_up(spark, examine, tmp_path, monkeypatch):
    slow = pythons.altered(tmp_path, "__version__ =", "__import__('time').sleep(60)\n__version__ =")
    monkeypatch.setattr(spark.sparkContext, "pythonExec", pythons.python(tmp_path, sparkps=slow))
    sound, report = examine(meetingTimeout="1s")
    assert not sound
    assert "PROBLEM executors The checks' tasks didn't finish within 1 s" in report


def test_versions_and_caches_are_checked_for_each_kind_of_executor():
    driver = environments.surveyor()()

    def on(host, cache=driver["cache"], **versions):
        return driver | {"host": host, "cache": cache, "versions": driver["versions"] | versions}

    surveys = [on("a"), on("b"), on("c", numba="0.58.1"), on("d", scipy="99.0"), on("e", None), on("f", sparkps="9")]
    report = "\n".join(map(" ".join, environments.of_executors(surveys, driver)))
    assert "ok executors 2 executors on a, b:" in report
    assert re.search(r"PROBLEM executors 1 executor on c: .*numba is 0.58.1, but must be 0.59 or newer", report)
    assert "warning executors 1 executor on d: scipy is 99.0" in report
    assert re.search(r"warning cache 1 executor on e: .*spark.executorEnv.NUMBA_CACHE_DIR", report)
    assert re.search(r"PROBLEM executors 1 executor on f: .*sparkps is 9, but the driver's", report)


def command(*options, python=sys.executable):
    done = subprocess.run([python, "-m", "sparkps", "doctor", *options], capture_output=True, text=True)
    assert "Traceback" not in done.stderr
    return done.returncode, lines_of(done.stdout), done.stderr


@pytest.mark.cluster
def test_the_command_takes_spark_submits_options_and_fails_on_a_problem(tmp_path):
    python = f"spark.pyspark.python={pythons.python(tmp_path, sparkps=None)}"
    status, report, _ = command("--master", "local[1]", "--conf", python)
    assert status == 1
    assert "warning slots 1, so a fit has one worker" in report
    assert re.search(r"PROBLEM executors .* sparkps is missing", report)


@pytest.mark.cluster
def test_the_command_says_when_spark_wont_start():
    status, _, errors = command("--no-such-option")
    assert status == 1
    assert "Spark didn't start" in errors


@pytest.mark.cluster
def test_the_command_names_a_package_that_the_driver_lacks(tmp_path):
    status, report, _ = command("--master", "local[1]", python=pythons.python(tmp_path, ["numba"]))
    assert status == 1
    assert "PROBLEM driver numba is missing" in report


@pytest.mark.cluster
def test_the_command_says_when_no_connect_server_listens_and_hides_the_token():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        status, _, errors = command("--remote", f"sc://127.0.0.1:{unheard.getsockname()[1]}/;token=hush")
    assert status == 1
    assert "No Spark Connect server answers" in errors
    assert "hush" not in errors


@pytest.mark.cluster
def test_under_connect_it_checks_slots_routes_and_storage(tmp_path):
    pytest.importorskip("grpc")
    status, report, _ = command("--remote", "local[2]", "--path", tmp_path)
    assert status == 0
    assert "ok executors" in report
    assert re.search(r"ok slots Up to 2\.\nok routes 2 workers .*\nok storage The driver and", report, re.S)


def test_a_package_that_is_too_old_for_pyspark_is_a_problem(monkeypatch):
    monkeypatch.setattr("pyarrow.__version__", "1.0.0")
    assert "must be installed" in environments.surveyor()()["broken"]["pyarrow"]
