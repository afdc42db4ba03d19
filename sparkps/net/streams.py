"""The bytes of a channel, in few system calls: reading ahead, and joining small writes."""

import struct
from collections.abc import Callable

LENGTH = struct.Struct("<Q")
_AHEAD = 40 << 10  # bytes that one read may take; nearly every first batch fits
_JOINED = 256 << 10  # Up to this size, copying a piece is cheaper than another system call.


class Source:
    """Reads batches, or exact numbers of bytes, through `recv_into`, and counts them in `bytes`."""

    def __init__(self, recv_into: Callable[[memoryview], int]) -> None:
        self.recv_into = recv_into
        self.bytes = 0
        self._buffer = bytearray(_AHEAD)
        self._view = memoryview(self._buffer)
        self._start = 0  # The buffer's bytes from here to `_end` have yet to be read.
        self._end = 0
        self._framing: list[bytes] = []
        self._framing_size = 0

    def expect(self, framing: list[bytes]) -> None:
        """Take the framing of the peer's batches: what stands between the places where it states their length."""
        self._framing = framing
        self._framing_size = len(LENGTH.pack(0).join(framing))

    def read_batch(self, limit: int) -> bytearray:
        """Return the data of the next batch, unless that has more than `limit` bytes."""
        if self._start == self._end:
            count = self.recv_into(self._view) or _closed()
            length = count - self._framing_size
            is_one_batch = 0 < length <= limit and self._buffer.startswith(LENGTH.pack(length).join(self._framing))
            if is_one_batch:
                self.bytes += count
                return self._buffer[self._framing_size : count]
            self._start = 0
            self._end = count
        return self.read(self.read_length(), limit)

    def read_length(self) -> int:
        """Read a batch's framing, and return the length of its data."""
        framing = self.read(self._framing_size)
        (length,) = LENGTH.unpack_from(framing, len(self._framing[0]))
        if LENGTH.pack(length).join(self._framing) != framing:
            raise ValueError("the peer sent a malformed batch")
        return length

    def read(self, size: int, limit: int | None = None) -> bytearray:
        """Return the next bytes, in memory of their own. A `size` that the peer has stated needs a `limit`."""
        if limit is not None and size > limit:
            raise ValueError(f"the peer announced a frame of {size} bytes")
        start = self._start
        end = start + size
        if end > self._end:
            if size > _AHEAD:
                data = bytearray(size)
                self.read_into(memoryview(data))
                return data
            self._fill(size)
            start = 0
            end = size
        self._start = end
        self.bytes += size
        return self._buffer[start:end]

    def read_into(self, target: memoryview) -> None:
        """Fill `target`. What hasn't been read ahead goes there directly."""
        size = len(target)
        start = self._start
        filled = min(size, self._end - start)
        target[:filled] = self._view[start : start + filled]
        self._start += filled
        while filled < size:
            filled += self.recv_into(target[filled:]) or _closed()
        self.bytes += size

    def _fill(self, size: int) -> None:
        """Move the unread bytes to the buffer's start, and receive until there are at least `size`."""
        filled = self._end - self._start
        if filled:
            self._view[:filled] = self._view[self._start : self._end]
        self._start = 0
        self._end = filled
        while self._end < size:
            self._end += self.recv_into(self._view[self._end :]) or _closed()


def _closed() -> int:
    raise EOFError("the connection was closed")


class Sink:
    """Writes through `sendall`, and counts in `bytes`. It never changes a buffer that it has passed on."""

    def __init__(self, sendall: Callable[[bytes | memoryview], None]) -> None:
        self.sendall = sendall
        self._pieces: list[bytes | memoryview] = []
        self.bytes = 0

    def write(self, data: bytes | memoryview) -> None:
        """Keep a small piece for `flush`, or send a large one as it is."""
        size = len(data)
        self.bytes += size
        if size <= _JOINED:
            self._pieces.append(data)
        else:
            self.flush()
            self.sendall(data)

    def flush(self, last: bytes = b"") -> None:
        """Send the pieces that were kept, and then `last`, in one packet."""
        self.bytes += len(last)
        if self._pieces:
            last = b"".join([*self._pieces, last])
            self._pieces = []
        if last:
            self.sendall(last)
