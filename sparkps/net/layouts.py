"""Fixed binary headers, for the messages whose form comes again and again.

A message's *layout* is its nesting and the types of its items, without their values. It is written with these letters:

| Letters | Item | Its field in the header |
|---|---|---|
| `[` and `]` | a list or a tuple | |
| `n`, `e` | None, an empty dict | |
| `b`, `i`, `f` | a boolean, an integer, a float | 1, 8 and 8 bytes |
| `s` | a string | All strings follow the fields, with a NUL between them. |
| a capital and a digit | an array: its dtype's place in `DTYPES`, and its number of axes | 4 bytes for each axis |

So `[protocol.pull(table, keys, True)]` has the layout `[[ssD1b]]`, whatever its table and its number of keys.

Each layout is compiled into a writer and a reader, which have no loop and take one call of `struct`. So every operation
of `sparkps.store.protocol` gets its header from its one definition, and so does any other message. A peer chooses only
the letters of a layout. No text of the peer's is compiled.
"""

import functools
import re
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sparkps.jit import Array

DTYPES = tuple(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8")))
MARK = b"="  # starts a layout in a header, as no JSON text does
# A writer gives a message's header and its arrays, or None if the message doesn't suit the layout.
Writer = Callable[[Any], tuple[bytes, Sequence[Array]] | None]
# A reader takes a batch, its header's end, and a function that gives the next array for a dtype, a shape and its bytes.
Reader = Callable[[bytearray, int, Callable[[np.dtype, tuple[int, ...], int], Array]], Any]

_MAX_LETTERS = 160
_MAX_DEPTH = 12
_MAX_AXES = 9
_COMPILED = 1024  # layouts that a process keeps
_CAPITALS = {dtype: chr(ord("A") + at) for at, dtype in enumerate(DTYPES)}
_INTEGERS = frozenset([int, *(dtype.type for dtype in DTYPES if dtype.kind in "iu")])
_FLOATS = frozenset([float, np.float32, np.float64])
_LETTERS = {type(None): "n", bool: "b", str: "s"} | dict.fromkeys(_INTEGERS, "i") | dict.fromkeys(_FLOATS, "f")
_TOKEN = re.compile(r"[A-L][0-9]|.", re.DOTALL)
# For each letter of a number, its code in `struct`, and the test of its type.
_NUMBERS = {"b": ("?", "is bool"), "i": ("q", "in integers"), "f": ("d", "in floats")}
_UNFIT = (TypeError, UnicodeError, struct.error)  # for what isn't a string, a lone surrogate, and a number out of range
_GLOBALS = {"ndarray": np.ndarray, "integers": _INTEGERS, "floats": _FLOATS, "unfit": _UNFIT}

_WRITER = """
def function(message):
    match message:
        case {pattern} if {tests}:
            try:
                text = {text}
                if {is_text_sound}:
                    return pack(len(text) + {size}, layout, {fields}) + text, ({arrays})
            except unfit:
                pass
"""
_READER = """
def function(batch, end, array):
    ({targets}) = unpack_from(batch)
    {strings}
    return {value}
"""


def layout_of(message: Any) -> bytes | None:
    """Return a message's layout, or None if it is too long or too deep, or holds something that has no letter."""
    letters: list[str] = []
    if isinstance(message, list | tuple) and _spell(message, letters, 1):
        layout = "".join(letters).encode()
        if len(layout) <= _MAX_LETTERS:
            return layout
    return None


def _spell(items: Sequence[Any], letters: list[str], depth: int) -> bool:
    """Append the letters of a list, and say whether that could be done."""
    if len(letters) + len(items) > _MAX_LETTERS or depth > _MAX_DEPTH:
        return False
    letters.append("[")
    for item in items:
        kind = type(item)
        if kind in _LETTERS:
            letters.append(_LETTERS[kind])
        elif kind is np.ndarray and item.dtype in _CAPITALS and item.ndim <= _MAX_AXES:
            letters.append(f"{_CAPITALS[item.dtype]}{item.ndim}")
        elif kind is dict and not item:
            letters.append("e")
        elif not (isinstance(item, (list, tuple)) and _spell(item, letters, depth + 1)):
            return False
    letters.append("]")
    return True


@functools.lru_cache(_COMPILED)
def writer_for(layout: bytes) -> Writer:
    """Return the writer of a layout. Its header is `[length of the rest: 8 bytes] = layout = fields strings`."""
    code = _Code(layout)
    marked = MARK + layout + MARK
    header = struct.Struct(f"<Q{len(marked)}s{code.formats}")
    source = _WRITER.format(
        pattern=code.pattern,
        tests=" and ".join(code.tests) or "True",
        text=f"'\\0'.join(({_listed(code.strings)})).encode()" if code.strings else "b''",
        is_text_sound=f"text.count(0) == {len(code.strings) - 1}" if code.strings else "True",
        size=header.size - 8,
        fields=_listed(code.fields),
        arrays=_listed(code.arrays),
    )
    return _compile(source, pack=header.pack, layout=marked)


@functools.lru_cache(_COMPILED)
def reader_for(layout: bytes) -> Reader:
    """Return the reader of a layout. Raise a ValueError if it is malformed."""
    code = _Code(layout)
    header = struct.Struct(f"<{8 + len(layout) + 2 * len(MARK)}x{code.formats}")
    strings = f"{_listed(code.strings)} = batch[{header.size}:end].decode().split('\\0')" if code.strings else ""
    source = _READER.format(targets=_listed(code.targets), strings=strings, value=code.value)
    return _compile(source, unpack_from=header.unpack_from)


class _Code:
    """The pieces of Python that a layout's writer and reader are made of. Item number k is called `vk`."""

    def __init__(self, layout: bytes) -> None:
        self.pattern = ""  # that the writer matches a message with
        self.tests: list[str] = []  # that its items must pass
        self.formats = ""  # of the fields
        self.fields: list[str] = []  # what the writer packs
        self.targets: list[str] = []  # what the reader unpacks
        self.value = ""  # what the reader returns
        self.strings: list[str] = []
        self.arrays: list[str] = []
        if len(layout) > _MAX_LETTERS or not layout.startswith(b"["):
            raise ValueError("the peer sent a malformed layout")
        tokens = _TOKEN.findall(layout.decode("ascii"))
        depth = 0
        for number, token in enumerate(tokens, 1):
            depth += (token == "[") - (token == "]")
            if depth > _MAX_DEPTH or (depth == 0) != (number == len(tokens)):
                raise ValueError("the peer sent a layout whose brackets don't match")
            pattern, value = self._add(token, f"v{number}")
            comma = "" if token == "[" or depth == 0 else ","
            self.pattern += pattern + comma
            self.value += value + comma

    def _add(self, token: str, name: str) -> tuple[str, str]:
        """Take in one token, and return what stands for it in the pattern and in the value."""
        if token == "[":
            return "[", "["
        if token == "]":
            return "]", "]"
        if token == "n":
            return "None", "None"
        if token == "e":
            self.tests.append(f"type({name}) is dict and not {name}")
            return name, "{}"
        if token == "s":
            self.strings.append(name)  # `join` tests its type.
            return name, name
        if token in _NUMBERS:
            code, test = _NUMBERS[token]
            self.tests.append(f"type({name}) {test}")
            self.formats += code
            self.fields.append(name)
            self.targets.append(name)
            return name, name
        if len(token) == 2:
            return name, self._add_array(name, ord(token[0]) - ord("A"), int(token[1]))
        raise ValueError("the peer sent a layout with an unknown letter")

    def _add_array(self, name: str, dtype: int, axes: int) -> str:
        lengths = [f"{name}_{axis}" for axis in range(axes)]
        self.tests.append(f"type({name}) is ndarray and {name}.ndim == {axes} and {name}.dtype == dtype{dtype}")
        self.formats += "I" * axes
        self.fields += [f"len({name})"] if axes == 1 else [f"{name}.shape[{axis}]" for axis in range(axes)]
        self.targets += lengths
        self.arrays.append(name)
        size = " * ".join([str(DTYPES[dtype].itemsize), *lengths])
        return f"array(dtype{dtype}, ({_listed(lengths)}), {size})"


def _listed(names: list[str]) -> str:
    return "".join(f"{name}, " for name in names)


def _compile(source: str, **names: Any) -> Any:
    names |= _GLOBALS | {f"dtype{at}": dtype for at, dtype in enumerate(DTYPES)}
    exec(compile(source, "<layout>", "exec"), names)
    return names["function"]
