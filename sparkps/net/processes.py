"""Starting a server in a process of its own, and learning its port."""

import json
import os
import pickle
import select
import subprocess
import sys
from collections.abc import Callable

from sparkps import errors
from sparkps.errors import SparkPSError, UnreachableError


def start_server(main: Callable[[], None], arguments: object) -> "subprocess.Popen[bytes]":
    """Start a Python that calls a module's function, with the pickled `arguments` on its standard input."""
    command = [sys.executable, "-c", f"import {main.__module__}; {main.__module__}.{main.__name__}()"]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # A session of its own keeps Ctrl-C in a shell from reaching it.
    process = subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
    )
    assert process.stdin
    pickle.dump(arguments, process.stdin)
    process.stdin.flush()
    return process


def port_of(process: "subprocess.Popen[bytes]", seconds: float) -> int:
    """Return the port that a server's process reports, or raise the error that it reports."""
    assert process.stdout
    readable, _, _ = select.select([process.stdout], [], [], seconds)
    line = process.stdout.readline() if readable else b""
    if not line:
        raise UnreachableError("a server's process didn't start; its errors are on standard error")
    answer = json.loads(line)
    if isinstance(answer, dict):
        raise errors.rebuild(answer)
    return int(answer)


def report_port(listen: Callable[[], int]) -> None:
    """In the server's process, call the function that starts it, and report its port or its error."""
    try:
        answer: object = listen()
    except SparkPSError as error:
        answer = errors.describe(error)
    print(json.dumps(answer), flush=True)
    # No one reads the pipe again, and a server function may print.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.stdout = sys.stderr
