"""Pythons that lack sparkps or other packages. They borrow the rest from this one, through symbolic links."""

import shlex
import sys
import sysconfig
from pathlib import Path

from tests.support.paths import ROOT


def borrowed(folder, without=()):
    """Fill a folder for PYTHONPATH with this environment's packages, except sparkps and those named."""
    folder.mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "sparkps" not in entry.name and entry.name not in without:
            (folder / entry.name).symlink_to(entry)
    return folder


def python(folder, without=(), sparkps=ROOT / "sparkps"):
    """Return an executable that runs this Python with only those packages, and the folder `sparkps` if there is one."""
    packages = borrowed(folder / "packages", without)
    if sparkps:
        (packages / "sparkps").symlink_to(sparkps)
    place = shlex.quote(str(packages))
    executable = shlex.quote(sys.executable)
    script = folder / "python"
    script.write_text(f'#!/bin/sh\ncd {place}\nPYTHONPATH={place} exec {executable} -S "$@"\n')
    script.chmod(0o755)
    return str(script)


def altered(folder, old, new):
    """Return a sparkps whose `__init__.py` differs from the checkout's."""
    copy = folder / "sparkps"
    copy.mkdir()
    for entry in (ROOT / "sparkps").iterdir():
        if entry.name == "__init__.py":
            assert old in entry.read_text()
            (copy / entry.name).write_text(entry.read_text().replace(old, new))
        elif entry.name != "__pycache__":
            (copy / entry.name).symlink_to(entry)
    return copy
