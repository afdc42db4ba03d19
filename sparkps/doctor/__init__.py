"""`doctor()` checks that a Spark session can run sparkps, and says what to change. See docs/deployment.md."""

from __future__ import annotations

import os
import textwrap
from collections.abc import Generator, Iterator

from pyspark.sql import SparkSession

from sparkps.doctor import environments
from sparkps.doctor.findings import OK, PROBLEM, SKIPPED, WARNING, Finding, counted
from sparkps.doctor.probes import on_executors
from sparkps.errors import SparkPSError, require
from sparkps.settings import PREFIX, Settings, misspellings
from sparkps.spark.cluster.properties import UNLIMITED
from sparkps.spark.cluster.sessions import property_names
from sparkps.spark.cluster.slots import Slots
from sparkps.spark_internals import executor_count, is_connect

__all__ = ["doctor"]

_CONNECT_TASKS = 8
_ARRIVAL_SECONDS = 30.0


def doctor(spark: SparkSession | None = None, path: str | os.PathLike[str] | None = None) -> bool:
    """Check that a Spark session can run sparkps, and print a line for each check, with what to change.

    It checks the driver's and the executors' packages and kernel caches, the `spark.sparkps.*` settings, the
    task slots, the routes to shards and between workers, the room for spilled rows, and a storage path. For that it
    runs a few short jobs. The command `sparkps doctor` does the same.

    Args:
        spark: The session to check. By default it is the current one, or a new one.
        path: A folder that you mean to use for checkpoints or models. The driver and tasks write to it, and clean up.

    Returns:
        Whether no check found a problem. Warnings and skipped checks don't count.
    """
    spark = SparkSession.builder.getOrCreate() if spark is None else spark
    require(hasattr(spark, "createDataFrame"), f"doctor takes a SparkSession, not {spark!r}")
    problems = 0
    for finding in _examine(spark, path):
        print(_wrapped(finding), flush=True)
        if finding.status == PROBLEM:
            problems += 1
    print(f"Found {counted(problems, 'problem')}." if problems else "Found no problems.")
    return not problems


def _wrapped(finding: Finding) -> str:
    head = f"{finding.status:<9}{finding.topic:<11}"
    return textwrap.fill(
        finding.text,
        width=120,
        initial_indent=head,
        subsequent_indent=" " * len(head),
        break_long_words=False,
        break_on_hyphens=False,
    )


def _examine(spark: SparkSession, path: str | os.PathLike[str] | None) -> Iterator[Finding]:
    """Yield the findings as they are made.

    A check is skipped if one that it depends on has found a problem.
    """
    survey = environments.surveyor()
    driver = survey()
    yield from environments.of_driver(driver, spark.version, is_connect(spark))
    if driver["broken"]:
        yield Finding(SKIPPED, "executors", "The other checks need the driver's packages.")
        return
    from sparkps.doctor import disks, routes  # It imports them.

    settings, settings_are_sound = yield from _check_settings(spark)
    tasks = _CONNECT_TASKS
    if not is_connect(spark):
        slots = Slots.of(spark)
        finding = _check_slots(spark, slots)
        yield finding
        tasks = slots.usable()
        if finding.status == PROBLEM:
            yield Finding(SKIPPED, "executors", "Their packages, caches, disks and routes need a free slot.")
            return
    try:
        executors = on_executors(spark, survey, tasks, settings.meeting_timeout)
        findings = list(environments.of_executors(executors, driver))
    except SparkPSError as error:
        executors = []
        findings = [Finding(PROBLEM, "executors", str(error))]
    yield from findings
    if any(finding.status == PROBLEM for finding in findings):
        yield Finding(SKIPPED, "routes", "They and the disks can be tried once the executors can run sparkps.")
        return
    if not settings_are_sound:
        yield Finding(SKIPPED, "routes", "They and the disks can be tried once the settings are mended.")
        return
    if is_connect(spark):
        yield from routes.under_connect(spark)
    else:
        reached = environments.count_executors(executors)
        known = executor_count(spark.sparkContext)
        if reached < known:
            yield Finding(SKIPPED, "executors", f"Only {reached} of {known} got a task; the others may be busy.")
        yield from routes.check(spark, settings, reached)
    yield from disks.check_spill(spark, settings, tasks)
    yield disks.check_storage(spark, settings, tasks, path)


def _check_settings(spark: SparkSession) -> Generator[Finding, None, tuple[Settings, bool]]:
    """Yield the findings on the settings.

    Return the settings, as far as they can be read, and whether all could.
    """
    from sparkps.spark.run.placement import settings_of  # It imports the driver's packages.

    names = property_names(spark)
    faults = misspellings(names)
    properties = {name: spark.conf.get(name) for name in sorted(names) if name.startswith(PREFIX)}
    try:
        settings = Settings.parse({name: text for name, text in properties.items() if not misspellings([name])})
        if not faults:
            settings = settings_of(spark)  # These also follow Spark's own properties.
    except SparkPSError as error:
        settings = Settings()
        faults = [*faults, str(error)]
    yield from (Finding(PROBLEM, "settings", fault) for fault in faults)
    if not faults:
        shown = ", ".join(f"{name}={text}" for name, text in properties.items())
        yield Finding(OK, "settings", shown or "All defaults.")
    return settings, not faults


def _check_slots(spark: SparkSession, slots: Slots) -> Finding:
    more = "add executors or cores (spark.executor.instances, spark.executor.cores), or lower spark.task.cpus"
    if slots.capacity.single_jvm:
        more = "use a master such as local[*], or lower spark.task.cpus"
    if slots.capacity.elastic:
        most = slots.ceiling()
        limit = "no limit" if most >= UNLIMITED // 2 else f"up to {most}"
        return Finding(OK, "slots", f"{slots.gather(most, 0)} now, and {limit} as the cluster grows.")
    promised = slots.ceiling()
    free = slots.gather(promised, _ARRIVAL_SECONDS if slots.any_left() or promised > 1 else 0)
    if 1 < free < promised:
        return Finding(WARNING, "slots", f"Only {free} of the {promised} that the settings ask for have come.")
    if not free:
        return Finding(PROBLEM, "slots", f"None is free, so no fit can start. Close any barrier stores, or {more}.")
    if free == 1:
        return Finding(WARNING, "slots", f"1, so a fit has one worker. For more, {more}.")
    executors = counted(executor_count(spark.sparkContext), "executor")
    return Finding(OK, "slots", f"{free} on {executors}, for workers and barrier shards.")
