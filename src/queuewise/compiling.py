"""Compile plain functions, and the methods of named tuples, with Numba.

Compiled code here allocates nothing and counts no references: counting them for each array of each tuple that a
call passes would cost more than the call's own work. Python makes the arrays, and holds them for the whole call.
Calls are inlined, since each would otherwise copy every array of its tuples.
Numba 0.68 often fails to type the `:=` operator, so compiled code does without it.
"""

from __future__ import annotations

import fcntl
import hashlib
import inspect
import itertools
import logging
import sys
import time
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import IO, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numba
import numpy as np
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload, overload_method, register_jitable
from numpy.typing import NDArray

log = logging.getLogger(__name__)

Integers = NDArray[np.int64]
Numbers = NDArray[np.float64]
Flags = NDArray[np.bool_]
Variables = Any
"""Named numbers that compiled code can change, which the fields of a tuple cannot be."""

_P = ParamSpec("_P")
_T = TypeVar("_T")
_OPTIONS: Any = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True, "forceinline": True}
_LONGEST_WAIT_SECONDS = 180
_PARAMETERS_OF_METHODS: dict[str, list[str]] = {}


def variables(**values: float) -> Variables:
    return np.rec.array([tuple(values.values())], dtype=[(name, type(value)) for name, value in values.items()])[0]


def integers(length: int, value: int = 0) -> Integers:
    # Pages of zeros cost no memory until they are written.
    return np.full(length, value, np.int64) if value else np.zeros(length, np.int64)


def compiled(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Let compiled code call this function. Python still calls the original."""
    return register_jitable(**_options_for(function))(function)


def compiled_methods(cls: type[_T]) -> type[_T]:
    """Let compiled code call this named tuple's methods.

    Numba looks methods up by name alone: those of one name must have the same parameters, and no field may have it.
    """
    for name, method in vars(cls).items():
        if inspect.isfunction(method) and method.__module__ == cls.__module__:
            parameters = list(inspect.signature(method).parameters)
            if name not in _PARAMETERS_OF_METHODS:
                _look_up_in_class(name, method)
            if _PARAMETERS_OF_METHODS.setdefault(name, parameters) != parameters:
                raise TypeError(f"Another class has a compiled method {name}, with other parameters.")
    return cls


def _look_up_in_class(name: str, like: Callable[..., Any]) -> None:
    def choose(*types: Any) -> Any:
        return getattr(types[0].instance_class, name, None)

    choose.__signature__ = inspect.signature(like)  # type: ignore[attr-defined]
    options: Any = {"jit_options": _options_for(like), "strict": False}
    overload_method(numba.types.BaseNamedTuple, name, **options)(choose)


def _options_for(function: Callable[..., Any]) -> Any:
    """Numba returns a view of an array only where it counts references. These arrays have no count to change."""
    returns_view = function.__annotations__["return"] in ("Integers", "Numbers")
    return _OPTIONS | {"_nrt": returns_view, "pipeline_class": _InlinedCompiler}


class _InlinedCode(JITCodeLibrary):
    """Code that is only ever inlined. Numba would optimize it, and make machine code, at each level of calls."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda *_: None)


class _InlinedCompiler(Compiler):
    def define_pipelines(self) -> Any:
        state: Any = self.state
        state.library = cast("Any", _InlinedCode)(state.targetctx.codegen(), state.func_id.func_qualname)
        return cast("Any", super()).define_pipelines()


@compiled_methods
class Ragged(NamedTuple):
    """Rows of different lengths."""

    first: Integers
    """Where each row begins, and then the number of items."""
    items: Integers

    def row(self, number: int) -> Integers:
        return self.items[self.first[number] : self.first[number + 1]]


def ragged(rows: Sequence[Sequence[int]]) -> Ragged:
    return Ragged(np.cumsum([0, *map(len, rows)]), np.fromiter(itertools.chain.from_iterable(rows), np.int64))


class EntryPoint(Generic[_P, _T]):
    """Where Python enters compiled code, without the GIL. It is compiled once for each set of types, and cached."""

    def __init__(self, function: Callable[_P, _T]) -> None:
        self._function = function
        self._kernels: dict[tuple[Any, ...], Callable[_P, _T]] = {}

    def __call__(self, *arguments: _P.args, **unused: _P.kwargs) -> _T:
        return self.compiled_for(*arguments, **unused)(*arguments, **unused)

    def compiled_for(self, *arguments: _P.args, **unused: _P.kwargs) -> Callable[_P, _T]:
        types = tuple(map(numba.typeof, arguments))
        if types not in self._kernels:
            self._kernels[types] = self._compile(types)
        return self._kernels[types]

    def _compile(self, types: tuple[Any, ...]) -> Callable[_P, _T]:
        # Numba sees only changes to the function's own file, and processes that compile different types at once can
        # overwrite each other's code. So the name of the cache's file tells apart both sources and types.
        package = Path(__file__).parent / self._function.__module__.split(".")[1]
        sources = sorted(package.rglob("*.py"))
        digest = hashlib.sha256(b"".join(path.read_bytes() for path in (Path(__file__), *sources)))
        digest.update(repr(types).encode())
        function = FunctionType(self._function.__code__, self._function.__globals__)
        function.__qualname__ += "_" + digest.hexdigest()[:16]
        try:
            return cast("Callable[_P, _T]", _compiled_with_cache(function, types))
        except (_NoCacheError, OSError):
            log.warning("No folder can hold compiled code, so each run compiles it. Set NUMBA_CACHE_DIR to one.")
            return cast("Callable[_P, _T]", numba.njit(nogil=True, **_OPTIONS)(function).compile(types))


class _NoCacheError(Exception):
    """Numba found no folder that it can write to."""


def _compiled_with_cache(function: FunctionType, types: tuple[Any, ...]) -> Any:
    """Numba trusts its files, and would run damaged machine code. So they are used only if they match our checksum."""
    try:
        kernel = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    except RuntimeError as error:
        raise _NoCacheError from error
    folder, name = Path(kernel.stats.cache_path), function.__qualname__
    python = f"py{sys.version_info.major}{sys.version_info.minor}"
    pattern, record = f"*.{name}-*.{python}*.nb[ic]", folder / f"{name}.{python}.crc"

    def checksum() -> bytes:
        return b" ".join(b"%08x" % zlib.crc32(path.read_bytes()) for path in sorted(folder.glob(pattern)))

    with record.open("a+b") as file:
        _wait_for_other_compilers(file)
        if record.read_bytes() != checksum():
            for path in folder.glob(pattern):
                path.unlink(missing_ok=True)
        entry = kernel.compile(types)
        if kernel.stats.cache_misses:
            with suppress(OSError):
                record.write_bytes(checksum())
    return entry


def _wait_for_other_compilers(record: IO[bytes]) -> None:
    """Workers that start together then compile once. Without locks, or if one hangs, each compiles for itself."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    with suppress(OSError):
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(record, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return
            time.sleep(0.05)


def shift(values: NDArray[Any], start: int, stop: int, by: int) -> None:
    """Move values[start:stop] this many places up, or down."""
    values[start + by : stop + by] = values[start:stop]


_memmove = numba.types.ExternalFunction("memmove", numba.types.voidptr(*[numba.types.int64] * 3))


def _shift_in_place(values: Any, start: int, stop: int, by: int) -> None:
    # Numba's own assignment of overlapping slices allocates a copy.
    address = np.int64(values.ctypes.data) + start * values.itemsize
    _memmove(address + by * values.itemsize, address, (stop - start) * values.itemsize)


overload(shift, jit_options=_OPTIONS, strict=False)(lambda values, start, stop, by: _shift_in_place)
