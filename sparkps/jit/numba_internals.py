"""Every use of numba and llvmlite. No other module imports either.

Most of what is used here isn't numba's public interface: its dispatcher, the hooks of its cache, the option
`_nrt`, LLVM's typed pointers, and its copy of cloudpickle. So pyproject.toml caps numba at the newest release
that is tested, and this is the one file to check before that cap is raised.
"""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Protocol

import llvmlite
import numba
import numpy as np
from llvmlite import ir
from numba import cloudpickle
from numba.core import cgutils, serialize, sigutils, types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic, models, register_model

Kernel = Callable[..., Any]
_config: Any = numba.config  # Its attributes are made at run time.
_DISPATCH_IS_SOUND = numba.version_info.short >= (0, 61)  # See `_PythonDispatcher`.


def configured_cache_dir() -> str:
    """Return the folder that `NUMBA_CACHE_DIR` names, or an empty text."""
    return str(_config.CACHE_DIR)


def compiler_identity() -> list[object]:
    """Return the compilers' versions, and those of numba's settings that change the compiled code."""
    settings = [getattr(_config, name) for name in ("BOUNDSCHECK", "OPT", "LOOP_VECTORIZE", "DEBUGINFO_DEFAULT")]
    return [numba.__version__, llvmlite.__version__, *settings]


def pickle_by_value(value: object) -> bytes:
    """Pickle a value that may hold lambdas or local classes.

    numba's cloudpickle spares the store PySpark's.
    """
    return bytes(cloudpickle.dumps(value))


# Compiling


class CacheFile(Protocol):
    """The file of one kernel, compiled for one signature and CPU."""

    def lock(self) -> AbstractContextManager[None]:
        """Keep other processes from compiling the same code at the same time."""

    def read(self) -> bytes | None:
        """Return the content, or None if there is none."""

    def write(self, content: bytes) -> None:
        """Save the content, if that can be done."""


FindCacheFile = Callable[[str, str, object], CacheFile | None]  # from a kernel's module, name and variant


def compile_lazily(function: Kernel, find_cache_file: FindCacheFile) -> Kernel:
    """Return what `numba.njit` would, but with numba's runtime off, and with our cache in place of numba's."""
    options: dict[str, object] = {
        "nopython": True,
        "nogil": True,
        "error_model": "numpy",
        "forceinline": True,
        "no_cfunc_wrapper": True,
        "_nrt": False,
    }
    dispatcher = _Dispatcher if _DISPATCH_IS_SOUND else _PythonDispatcher
    return dispatcher(function, options, find_cache_file)


class _Dispatcher(CPUDispatcher):
    """A kernel, which chooses or compiles the code for its arguments' types."""

    targetctx: Any

    def __init__(self, function: Kernel, options: dict[str, object], find_cache_file: FindCacheFile) -> None:
        super().__init__(function, targetoptions=options)
        self._find_cache_file = find_cache_file

    def compile(self, signature: Any) -> Any:
        """Return the code for a signature: from this process, from the cache, or from the compiler."""
        argument_types = tuple(sigutils.normalize_signature(signature)[0])
        with global_compiler_lock:  # Always before a file's lock, so that threads can't deadlock.
            file = None if argument_types in self.overloads else self._cache_file(argument_types)
            if file is None:
                self._cache = NullCache()
                return super().compile(signature)
            self._cache = _FileCache(file)
            with file.lock():
                return super().compile(signature)

    def __reduce__(self) -> Any:
        """Pickle by name. numba would send a copy, which every process would compile anew."""
        return self.py_func.__qualname__

    def _cache_file(self, argument_types: tuple[object, ...]) -> CacheFile | None:
        cpu = self.targetctx.codegen().magic_tuple()
        variant = [str(argument_type) for argument_type in argument_types], cpu
        return self._find_cache_file(self.py_func.__module__, self.py_func.__qualname__, variant)


class _PythonDispatcher(_Dispatcher):
    """A kernel that chooses its code in Python, for numba before 0.61.

    Those releases lose the first 40 bytes of a tuple's type (numba's pull request 9119), and then run code
    that was compiled for another dtype.
    """

    def __init__(self, function: Kernel, options: dict[str, object], find_cache_file: FindCacheFile) -> None:
        super().__init__(function, options, find_cache_file)
        self._by_type_key: dict[object, Kernel] = {}

    def __call__(self, *arguments: Any) -> Any:
        key = _type_key(arguments)
        if key not in self._by_type_key:
            self._by_type_key[key] = self.compile(tuple(map(numba.typeof, arguments)))
        return self._by_type_key[key](*arguments)


def _type_key(value: object) -> object:
    """Return all that a value's numba type depends on, in a fraction of `numba.typeof`'s time."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim, value.flags.num
    if isinstance(value, tuple):
        return type(value), *map(_type_key, value)
    if isinstance(value, int) and value >= 1 << 63:
        return np.uint64
    return type(value)


class _FileCache(NullCache):
    """The hooks by which numba loads and saves compiled code, for one file."""

    def __init__(self, file: CacheFile) -> None:
        self._file = file

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the compiled code, or None if the file is missing or damaged."""
        content = self._file.read()
        if content is None:
            return None
        try:
            state = pickle.loads(content)
        except (EOFError, pickle.UnpicklingError):
            return None
        context.refresh()
        return CompileResult._rebuild(context, *state)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        """Save the compiled code, unless it holds addresses in this process."""
        if not compiled.library.has_dynamic_globals:
            self._file.write(serialize.dumps(compiled._reduce()))


# Intrinsics. Each function returns its signature, and a function that generates its LLVM instructions.

_INT32 = ir.IntType(32)


def _prefetching(at_end: bool) -> Kernel:
    """Return the intrinsic that prefetches a row's first byte, or its last."""

    def prefetch(typing_context: Any, array: Any, row: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array_type, row_type = signature.args
            array_value, row_value = arguments
            view = context.make_array(array_type)(context, builder, array_value)
            stride = builder.extract_value(view.strides, 0)
            offset = builder.mul(context.cast(builder, row_value, row_type, types.intp), stride)
            if at_end:
                offset = builder.add(offset, builder.sub(stride, stride.type(1)))
            address = builder.gep(builder.bitcast(view.data, cgutils.voidptr_t), [offset])
            prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT32, _INT32, _INT32])
            function = cgutils.get_or_insert_function(builder.module, prototype, "llvm.prefetch.p0")
            builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # read, keep in all caches, data
            return context.get_dummy_value()

        return types.void(array, row), generate

    return intrinsic(prefetch)


prefetch = _prefetching(at_end=False)
prefetch_end = _prefetching(at_end=True)


# SIMD vectors, which `sparkps.kernels.simd` describes

LANES = 16  # float32 values in a cache line; where registers are narrower, the compiler uses several
SHORT_LANES = 8
_MATRIX = types.float32[:, ::1]


class _VectorType(types.Type):
    """The numba type of a SIMD vector."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        super().__init__(f"Vector({dtype}, {lanes})")
        self.dtype = dtype
        self.lanes = lanes


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """How numba represents a SIMD vector in LLVM."""

    def __init__(self, manager: Any, numba_type: Any) -> None:
        lane = manager.lookup(numba_type.dtype).get_value_type()
        super().__init__(manager, numba_type, ir.VectorType(lane, numba_type.lanes))


_VECTOR = _VectorType(types.float32, LANES)


def _short_vector_in(array: Any) -> _VectorType:
    """Return the type of an array's short vectors."""
    if array.layout != "C" or not isinstance(array.dtype, types.Float):
        raise TypeError(f"SIMD vectors need a contiguous array of floats, not {array}")
    return _VectorType(array.dtype, SHORT_LANES)


def _vector_address(context: Any, builder: Any, signature: Any, arguments: Any, vector_type: _VectorType) -> Any:
    """Return the address that an array and an index stand for, or a matrix, a row and a column."""
    array, start, *column = arguments
    view = context.make_array(signature.args[0])(context, builder, array)
    if column:
        start = builder.add(builder.mul(start, builder.extract_value(view.shape, 1)), *column)
    return builder.bitcast(builder.gep(view.data, [start]), context.get_value_type(vector_type).as_pointer())


def _generate_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_vector_address(context, builder, signature, arguments, signature.return_type), align=4)


def _generate_store(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    *position, vector = arguments
    builder.store(vector, _vector_address(context, builder, signature, position, signature.args[-1]), align=4)
    return context.get_dummy_value()


def _generate_broadcast(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    vector = context.get_value_type(signature.return_type)
    in_first_lane = builder.insert_element(vector(None), *arguments, _INT32(0))
    return _shuffled(builder, in_first_lane, [0] * vector.count)


def _shuffled(builder: Any, vector: Any, indices: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INT32, len(indices)), indices))


def _load(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    return _VECTOR(_MATRIX, types.intp, types.intp), _generate_load


def _load_short(typing_context: Any, array: Any, start: Any) -> Any:
    return _short_vector_in(array)(array, types.intp), _generate_load


def _store(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    return types.void(_MATRIX, types.intp, types.intp, _VECTOR), _generate_store


def _store_short(typing_context: Any, array: Any, start: Any, value: Any) -> Any:
    return types.void(array, types.intp, _short_vector_in(array)), _generate_store


def _broadcast(typing_context: Any, value: Any) -> Any:
    return _VECTOR(types.float32), _generate_broadcast


def _broadcast_short(typing_context: Any, value: Any) -> Any:
    return _VectorType(value, SHORT_LANES)(value), _generate_broadcast


def _widened(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fpext(*arguments, context.get_value_type(signature.return_type))

    return _VectorType(types.float64, value.lanes)(value), generate


def _add(typing_context: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, arguments: builder.fadd(*arguments)


def _subtract(typing_context: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, arguments: builder.fsub(*arguments)


def _multiply(typing_context: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, arguments: builder.fmul(*arguments)


def _divide(typing_context: Any, a: Any, b: Any) -> Any:
    return a(a, a), lambda context, builder, signature, arguments: builder.fdiv(*arguments)


def _choosing(comparison: str) -> Kernel:
    """Return the intrinsic that takes the first vector's lanes where they compare so, and else the second's."""

    def choose(typing_context: Any, a: Any, b: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *arguments), *arguments)

        return a(a, a), generate

    return intrinsic(choose)


def _multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        *factors, term = arguments
        return builder.fadd(builder.fmul(*factors), term)

    return a(a, a, a), generate


def _horizontal_sum(typing_context: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (vector,) = arguments
        distance = value.lanes
        while distance := distance // 2:
            partners = [lane ^ distance for lane in range(value.lanes)]
            vector = builder.fadd(vector, _shuffled(builder, vector, partners))
        return builder.extract_element(vector, _INT32(0))

    return value.dtype(value), generate


vector_load: Kernel = intrinsic(_load)
vector_load_short: Kernel = intrinsic(_load_short)
vector_store: Kernel = intrinsic(_store)
vector_store_short: Kernel = intrinsic(_store_short)
vector_broadcast: Kernel = intrinsic(_broadcast)
vector_broadcast_short: Kernel = intrinsic(_broadcast_short)
vector_widened: Kernel = intrinsic(_widened)
vector_add: Kernel = intrinsic(_add)
vector_subtract: Kernel = intrinsic(_subtract)
vector_multiply: Kernel = intrinsic(_multiply)
vector_divide: Kernel = intrinsic(_divide)
vector_minimum = _choosing("<")
vector_maximum = _choosing(">")
vector_multiply_add: Kernel = intrinsic(_multiply_add)
vector_horizontal_sum: Kernel = intrinsic(_horizontal_sum)
