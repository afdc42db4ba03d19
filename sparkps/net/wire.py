"""Messages on a socket: one Arrow IPC stream in each direction, after both ends have proved the secret.

A message is JSON data with numpy arrays in it. Every record batch has one uint8 column, padded to 8 bytes:

    first batch     [header length: 8 bytes] [header] [small arrays, in order], each padded to 8 bytes
    further ones    the large arrays, in order, at most CHUNK bytes a batch

An array is large if it would take the small ones beyond `_INLINE` bytes. Large arrays are written from their own
memory and read into their final place, so neither end copies them.

A form of message that comes often has a fixed binary header, which `sparkps.net.layouts` describes. Any other header is
JSON, in which an array stands as {"__array__": [dtype, shape]}. A pickle also has a "signature" there, which
`sparkps.net.signatures` describes.

Building or parsing Arrow's framing takes longer than most messages take to cross a socket, yet the framings
of two batches differ only where they state the length. So a stream opens with a sample batch, which pyarrow
writes and reads, and every later batch has the sample's framing with its own length put in.
"""

import hmac
import json
import math
import secrets
import socket
import struct
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from sparkps.errors import LimitError, UnreachableError
from sparkps.jit import Array
from sparkps.net import layouts
from sparkps.net.signatures import Signatures
from sparkps.net.streams import LENGTH, Sink, Source
from sparkps.store.buffers import allocate
from sparkps.store.functions import Packed

GREETING = b"sparkps\x06"  # the last byte is the protocol's version
CHUNK = 4 << 20
BROKEN = (OSError, EOFError, ValueError, pa.ArrowException)
_INLINE = 32 << 10  # small arrays fill this much of the first batch
_MAX_FRAME = 64 << 20
_OFTEN = 32  # messages of one layout in a process, from which it is worth compiling
_COUNTED = 4096  # layouts
_WRITERS = 24  # that one channel tries
_PADDING = [bytes(-size % 8) for size in range(8)]
_NOTHING = bytearray()
_MARK = ord(layouts.MARK)
_SAMPLE_LENGTH = 1000  # No other field of a framing has this value.
_SAMPLE = _SAMPLE_LENGTH.to_bytes(8, "little")
_SCHEMA = pa.schema([pa.field("bytes", pa.uint8(), nullable=False)])
_DTYPES = {dtype.str: dtype for dtype in layouts.DTYPES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}
_SAMPLE_BATCH = pa.record_batch([np.zeros(_SAMPLE_LENGTH, np.uint8)], schema=_SCHEMA).serialize().to_pybytes()
_FRAMING = _SAMPLE_BATCH[:-_SAMPLE_LENGTH].split(_SAMPLE)  # what stands between the lengths
_uses: dict[bytes, int] = {}  # by layout, how many messages had it and found no writer in their channel


class Transport(Protocol):
    """What a channel's bytes go through. A blocking socket is one."""

    def sendall(self, data: bytes | memoryview, /) -> None:
        """Send all the bytes, or take them to send later."""

    def recv_into(self, target: memoryview, /) -> int:
        """Wait for some bytes, put them in `target`, and return their number. That is 0 at the end of the stream."""


class Channel:
    """One authenticated connection. It raises one of `BROKEN` when the peer or its data fail."""

    def __init__(
        self,
        connection: socket.socket,
        secret: bytes,
        max_bytes: int | None,
        serving: bool,
        certificate: bytes = b"",
        admit: Callable[[], bool] = lambda: True,
    ) -> None:
        """Authenticate a connection, as its server if `serving`, and otherwise as its client.

        `max_bytes` limits what a message may make this end allocate. `certificate` is the server's, under
        TLS. A server calls `admit` once its peer has proved the secret. If that says no, both ends raise a
        LimitError.
        """
        self.socket = connection
        self.source = Source(connection.recv_into)
        self.sink = Sink(connection.sendall)
        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            sending, receiving = self._authenticate(hmac.digest(secret, certificate, "sha256"), serving, admit)
        except BaseException:
            self.close()
            raise
        self.sink.write(_SCHEMA.serialize().to_pybytes() + _SAMPLE_BATCH)
        self._has_sample = False  # whether the opening of the peer's stream has been read
        self._signed = Signatures(sending)
        self._checked = Signatures(receiving)
        self._packer = _Packer(self._signed)
        self._unpacker = _Unpacker(max_bytes)

    def send(self, message: Any) -> None:
        """Write a message. If this raises a LimitError, nothing has been written."""
        first, large = self._packer.pack(message)
        if len(first) > _MAX_FRAME:
            raise LimitError(
                f"a message has {len(first):,} bytes outside its arrays, above the fixed limit of {_MAX_FRAME:,}; "
                "put long lists of numbers in numpy arrays"
            )
        self._signed.messages += 1
        framing = LENGTH.pack(len(first)).join(_FRAMING)
        if not large:
            self.sink.flush(framing + first)
            return
        self.sink.write(framing + first)
        for array in large:
            self._write_array(array)
        self.sink.flush()

    def receive(self, into: Sequence[Array] = ()) -> Any:
        """Read a message. A large array goes to an array of `into` with its shape and dtype, if there is one."""
        if not self._has_sample:
            self._read_sample()
        unpacker = self._unpacker
        message = unpacker.unpack(self.source.read_batch(_MAX_FRAME), into)
        if unpacker.large:
            for array in unpacker.take_large():
                self._read_array(array)
        while unpacker.pickles:
            self._checked.check(*unpacker.pickles.pop())
        self._checked.messages += 1
        return message

    def use(self, transport: Transport) -> None:
        """Have all further bytes go through another transport on the same socket."""
        self.source.recv_into = transport.recv_into
        self.sink.sendall = transport.sendall

    def close(self) -> None:
        """Close the socket."""
        self.socket.close()

    def _write_array(self, array: Array) -> None:
        """Write the batches of a large array."""
        if array.flags.c_contiguous:
            blocks: Iterable[Array] = (array,)
        else:
            rows = _rows_per_chunk(array.nbytes // len(array))
            blocks = (np.ascontiguousarray(array[row : row + rows]) for row in range(0, len(array), rows))
        for block in blocks:
            data = block.data.cast("B")
            for start in range(0, len(data), CHUNK):
                self._write(data[start : start + CHUNK])

    def _write(self, data: memoryview) -> None:
        """Write one batch."""
        padding = _PADDING[len(data) & 7]
        self.sink.write(LENGTH.pack(len(data) + len(padding)).join(_FRAMING))
        self.sink.write(data)
        if padding:
            self.sink.write(padding)

    def _read_array(self, array: Array) -> None:
        """Fill a large array from its batches."""
        rest = array.data.cast("B")
        while rest:
            length = self.source.read_length()
            if not 0 < length < len(rest) + 8:
                raise ValueError("the peer sent a batch that doesn't fit its array")
            self.source.read_into(rest[:length])
            if length > len(rest):
                self.source.read(length - len(rest))
            rest = rest[length:]

    def _read_sample(self) -> None:
        """Read the opening of the peer's stream, and learn its framing."""
        schema = self._read_metadata()
        framing = self._read_metadata()
        stream = pa.ipc.open_stream(schema + framing + self.source.read(_SAMPLE_LENGTH))
        if not stream.schema.equals(_SCHEMA) or len(stream.read_all()) != _SAMPLE_LENGTH or _SAMPLE not in framing:
            raise ValueError("the peer's stream doesn't open with the sample batch")
        self.source.expect(framing.split(_SAMPLE))  # The peer's pyarrow may be another.
        self._has_sample = True

    def _read_metadata(self) -> bytes:
        start = self.source.read(8)  # a marker, and the length of the rest
        return bytes(start + self.source.read(int.from_bytes(start[4:], "little"), _MAX_FRAME))

    def _authenticate(self, key: bytes, serving: bool, admit: Callable[[], bool]) -> tuple[bytes, bytes]:
        """Have both ends prove the secret, and return the keys for the pickles that this end sends and receives.

        Each end signs the other's challenge. All sizes are fixed, so nothing is parsed before the proof.
        """
        challenge = secrets.token_bytes(32)
        self.socket.sendall(GREETING + challenge)
        greeting = self.source.read(len(GREETING) + 32)
        if not greeting.startswith(GREETING):
            raise UnreachableError("the peer isn't a sparkps store of this version")
        mine = b"server" if serving else b"client"
        theirs = b"client" if serving else b"server"
        their_challenge = bytes(greeting[len(GREETING) :])
        proof = hmac.digest(key, mine + their_challenge, "sha256")
        if not serving:
            self.socket.sendall(proof)
        if not hmac.compare_digest(self.source.read(32), hmac.digest(key, theirs + challenge, "sha256")):
            raise UnreachableError("the peer doesn't know the store's secret")
        if serving:
            admitted = admit()
            self.socket.sendall(proof + bytes([admitted]))
        else:
            admitted = self.source.read(1) == b"\x01"
        if not admitted:
            raise LimitError("the server has no room for another connection")
        return (
            hmac.digest(key, b"pickles of the " + mine + challenge + their_challenge, "sha256"),
            hmac.digest(key, b"pickles of the " + theirs + their_challenge + challenge, "sha256"),
        )


class _Packer:
    """Turns a message into its first batch and its large arrays."""

    def __init__(self, signatures: Signatures | None = None) -> None:
        self._signatures = signatures
        self._encoder = json.JSONEncoder(default=self._stand_in, check_circular=False, separators=(",", ":"))
        self._writers: deque[layouts.Writer] = deque(maxlen=_WRITERS)  # the newest first
        self._arrays: list[Array] = []  # that the encoder has met

    def pack(self, message: Any) -> tuple[bytes, list[Array]]:
        for write in self._writers:
            if written := write(message):
                break
        else:
            written = self._write_by_new_layout(message) or self._write_json(message)
        header, arrays = written
        pieces = [header, _PADDING[len(header) & 7]]
        large = []
        room = _INLINE
        for array in arrays:
            size = array.nbytes
            if size > room:
                large.append(array)
            else:
                pieces += array.tobytes(), _PADDING[size & 7]
                room -= size + 7 & -8
        return b"".join(pieces), large

    def _write_by_new_layout(self, message: Any) -> tuple[bytes, Sequence[Array]] | None:
        """Count a message that suits none of the writers. If its layout comes often, take on a writer for that."""
        layout = layouts.layout_of(message)
        if layout is None:
            return None
        if len(_uses) > _COUNTED:
            _uses.clear()
        uses = _uses[layout] = _uses.get(layout, 0) + 1
        if uses < _OFTEN:
            return None
        write = layouts.writer_for(layout)
        if written := write(message):
            self._writers.appendleft(write)
        return written

    def _write_json(self, message: Any) -> tuple[bytes, Sequence[Array]]:
        try:
            text = self._encoder.encode(message).encode()
            return LENGTH.pack(len(text)) + text, self._arrays
        finally:
            self._arrays = []

    def _stand_in(self, array: Any) -> Any:
        """Return what stands for a numpy array or number in JSON, and set an array aside."""
        if not isinstance(array, np.ndarray):
            return array.item()
        self._arrays.append(array)
        entry: dict[str, Any] = {"__array__": [_NAMES[array.dtype], array.shape]}
        if type(array) is Packed and self._signatures:
            entry["signature"] = self._signatures.sign(array)
        return entry


class _Unpacker:
    """Turns a first batch into its message, and the large arrays in it that are still to be filled."""

    def __init__(self, max_bytes: int | None) -> None:
        self._decoder = json.JSONDecoder(object_hook=self._value_of)
        self._max_bytes = max_bytes
        self.pickles: list[tuple[Array, object]] = []  # with their signatures, which the caller must check
        self.large: list[Array] = []  # which the caller must take and fill
        self._declared = 0  # their bytes
        self._spare: Sequence[Array] = ()  # arrays that may serve as the next large ones
        self._first = _NOTHING
        self._offset = 0  # of the next small array in the first batch
        self._last_offset = 0  # at which small arrays must end

    def unpack(self, first: bytearray, into: Sequence[Array]) -> Any:
        try:
            end = 8 + LENGTH.unpack_from(first)[0]
            if end > len(first):
                raise ValueError("the peer sent a header that is longer than its batch")
            self._first = first
            self._spare = into
            self._offset = offset = end + 7 & -8
            self._last_offset = offset + _INLINE
            if first[8] == _MARK:
                return layouts.reader_for(bytes(first[9 : first.index(_MARK, 9)]))(first, end, self._next_array)
            return self._decoder.raw_decode(first[8:end].decode())[0]
        except (TypeError, LookupError, OverflowError, RecursionError, struct.error) as error:
            raise ValueError(f"the peer sent a malformed header ({type(error).__name__})") from None
        finally:
            self._first = _NOTHING
            self._spare = ()

    def take_large(self) -> list[Array]:
        large = self.large
        self.large = []
        self._declared = 0
        return large

    def _value_of(self, entry: dict[str, Any]) -> Any:
        """Return the array that a JSON object stands for, or the object itself."""
        if "__array__" not in entry:
            return entry
        name, shape = entry["__array__"]
        dtype = _DTYPES[name]
        size = dtype.itemsize
        for length in shape:
            if type(length) is not int or length < 0 or size >> 63:
                raise ValueError("the peer sent an array of an impossible shape")
            size *= length
        array = self._next_array(dtype, tuple(shape), size)
        if "signature" not in entry:
            return array
        self.pickles.append((array, entry["signature"]))
        return array.view(Packed)

    def _next_array(self, dtype: np.dtype, shape: tuple[int, ...], size: int) -> Array:
        """Return the message's next array. Its place follows from the sizes, so it is aligned and overlaps no other."""
        offset = self._offset
        if offset + size <= self._last_offset:
            self._offset = offset + size + 7 & -8
            return np.ndarray(shape, dtype, self._first, offset)  # This refuses one beyond the batch.
        self._declared += size
        check_size(self._declared, self._max_bytes)
        spare = self._spare
        if spare and (spare[0].shape, spare[0].dtype) == (shape, dtype) and spare[0].flags.c_contiguous:
            array = spare[0]
            self._spare = spare[1:]
        else:
            array = allocate(shape, dtype)
        self.large.append(array)
        return array


def _rows_per_chunk(row_bytes: int) -> int:
    """Return how many rows of a strided array, such as weights beside their state, are gathered at a time.

    A chunk's length is a multiple of 8 bytes, so that only the last may need padding.
    """
    least = 8 // math.gcd(8, row_bytes)
    return least * max(1, CHUNK // (least * row_bytes))


def check_size(size: int, limit: int | None) -> None:
    """Raise a LimitError if a message of this many bytes is above the limit."""
    if limit is not None and size > limit:
        raise LimitError(
            f"a message of {size:,} bytes is above the limit of {limit:,}; "
            "send less at once, use more shards, or raise spark.sparkps.maxMessageBytes"
        )
