"""Ending a TCP connection: on purpose, or when its peer has vanished."""

import contextlib
import errno
import math
import socket
import struct

_LONGEST = 32_767  # seconds; Linux takes no more for a keep-alive's timing
_FOREVER = 2**31 - 1  # seconds


def hold_lease(connection: socket.socket, seconds: float, sending: bool) -> None:
    """Make the kernel break an idle connection when its peer's kernel has been silent for about `seconds`.

    With `sending`, it also breaks when what this end sends isn't taken for that long. That is wrong for a
    shard, whose client may leave a reply unread while it waits for another shard.
    """
    seconds = min(seconds, _LONGEST)
    idle = max(1, int(seconds / 3))
    interval = max(1, int(seconds / 15))
    options = {
        "TCP_KEEPIDLE": idle,
        "TCP_KEEPALIVE": idle,  # the same, on macOS
        "TCP_KEEPINTVL": interval,
        "TCP_KEEPCNT": max(1, round((seconds - idle) / interval)),
        "TCP_USER_TIMEOUT": math.ceil(seconds * 1000) if sending else 0,
    }
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in options.items():
        with contextlib.suppress(AttributeError, OSError):  # This platform lacks the option.
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


def limit_waits(connection: socket.socket, seconds: float | None) -> None:
    """Have a read or a write that makes no progress for so long raise a BlockingIOError or a TimeoutError.

    None stands for no limit. Python's own time-out polls before every call. The kernel's costs nothing, but TLS would
    take it for a cue to retry.
    """
    if type(connection) is not socket.socket:
        connection.settimeout(seconds)
        return
    connection.settimeout(None)
    interval = struct.pack("ll", *divmod(math.ceil(min(seconds or 0, _FOREVER) * 1e6), 10**6))
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, interval)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, interval)


def lease_ended(error: Exception) -> bool:
    """Say whether the kernel gave up on the peer.

    It reports the last routing error in place of a time-out, if any.
    """
    return isinstance(error, OSError) and error.errno in (errno.ETIMEDOUT, errno.EHOSTUNREACH, errno.ENETUNREACH)


def interrupt(connection: socket.socket) -> None:
    """Wake the threads that are blocked on this socket."""
    with contextlib.suppress(OSError):
        # An SSLSocket's own `shutdown` takes its TLS away from under those threads.
        socket.socket.shutdown(connection, socket.SHUT_RDWR)
