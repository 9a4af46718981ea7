"""How trafficd is compiled: every numba option is set here.

Compiled code never allocates. It works in arrays that Python hands it, so it needs no reference counts.

| Decorator | Called by | Checks bounds |
|---|---|---|
| `kernel` | Python. It releases the GIL, and its machine code is cached. | no |
| `inline` | compiled code, into which it is copied | no |
| `routine` | compiled code, as a real call: for what is large or rare | no |
| `vector_routine` | as a `routine`, but it may reorder sums of floats, so that they vectorise | no |
| `parser_kernel`, `parser` | as `kernel` and `inline`, for what reads untrusted bytes | yes |

Bounds checks are not inherited, so each function that needs them asks for them. Called from Python, an `inline`,
`routine` or `parser` runs as plain Python.

Five of numba's private names are used, so `pyproject.toml` bounds its version. If one is renamed, trafficd fails at
once, and does not quietly compile at every start.
- The option `_nrt`, which turns reference counts off. With them, a replay takes two and a half times as long.
- A kernel's `_cache`, so that a damaged entry or a full disk cannot stop the daemon.
- The cache's `_impl_class`, to choose its folder. numba's own choice passes over one that is read-only.
- The cache's `_load_overload`. The public method first imports numba's compiler, which adds a third to a short run.
- A compiled library's `_shared_module`, its IR. Parsing that again at every start adds a sixth to a short run.
"""

import functools
import hashlib
import logging
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

import numba
import numpy as np
import platformdirs
from llvmlite import binding, ir
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.extending import intrinsic, overload, register_jitable

log = logging.getLogger(__name__)

F = TypeVar("F", bound=Callable[..., Any])

int64: Callable[[Any], int] = cast(Any, np.int64)  # in compiled code, `int` would leave a narrow integer narrow

CACHE_LINE = 64  # bytes, on x86 and most ARM

_CHECK_ALL_BOUNDS = bool(numba.config.BOUNDSCHECK)  # the fuzzer sets NUMBA_BOUNDSCHECK
_OPTIONS = {"_nrt": False, "error_model": "numpy"}  # the error model: division needs no test for zero

# What unpickling and LLVM raise on a damaged cache file. A change in numba would raise others, which are not caught.
_CACHE_DAMAGE = (pickle.UnpicklingError, EOFError, OSError, ValueError, OverflowError, MemoryError, RuntimeError)


def fingerprint(package: Path) -> str:
    """A hash of all that the compiled code depends on.

    numba looks only at a kernel's own file, but a kernel has the functions, constants and row types of others baked
    into it. So every source file counts.
    """
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {_CHECK_ALL_BOUNDS}".encode())
    for source in sorted(package.rglob("*.py")):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    return digest.hexdigest()[:16]


@functools.cache
def _cache_folder() -> Path:
    """Where compiled code is kept. It may be read-only, as in a container's image, or not be there at all."""
    root = os.environ.get("CACHE_DIRECTORY") or platformdirs.user_cache_dir("trafficd")
    return Path(root, fingerprint(Path(__file__).parent.parent))


@functools.cache
def _say_once_that_it_compiles() -> None:
    log.info("compiling for this machine, which takes up to a minute the first time a command runs")
    with suppress(OSError):
        _cache_folder().mkdir(parents=True, exist_ok=True)
    if not os.access(_cache_folder(), os.W_OK):
        root = _cache_folder().parent
        log.warning("%s is not writable, so every run compiles afresh; set XDG_CACHE_HOME to a folder that is", root)


def _replace_private(owner: object, name: str, value: object) -> None:
    """Set one of numba's attributes. If it has been renamed this fails, where a plain assignment would do nothing."""
    getattr(owner, name)
    setattr(owner, name, value)


class _Locator(NamedTuple):
    """Tells numba where one kernel is cached. The fingerprint in the folder's name stands for all its other checks."""

    folder: Path

    @staticmethod
    def from_function(function: Callable[..., Any], _source: str) -> "_Locator":
        return _Locator(_cache_folder() / function.__module__)

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)

    def get_source_stamp(self) -> None:
        """No file's time counts, so that a copy of an installation can use a copy of its cache."""

    def get_disambiguator(self) -> str:
        return "kernel"


class _CacheImplementation(CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache, but a damaged entry is rebuilt and a full disk is no error."""

    _impl_class = _CacheImplementation

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            compiled = self._load_overload(signature, context)
        except _CACHE_DAMAGE:
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _say_once_that_it_compiles()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # The IR is kept for other functions to inline. None calls a kernel, so the names of its entry points will do.
        names = compiled.fndesc.llvm_func_name, compiled.fndesc.llvm_cpython_wrapper_name
        stub = binding.parse_assembly("\n".join(f'@"{name}" = global i8 0' for name in names))
        _replace_private(compiled.library, "_shared_module", stub)
        with suppress(OSError):
            super().save_overload(signature, compiled)


def _compile_for_python(function: F, check_bounds: bool) -> F:
    compiled = numba.njit(function, nogil=True, boundscheck=check_bounds, no_cfunc_wrapper=True, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        _replace_private(compiled, "_cache", _Cache(function))
    return cast(F, compiled)


def _compile_for_kernels(function: F, **options: object) -> F:
    return cast(F, register_jitable(no_cfunc_wrapper=True, **_OPTIONS, **options)(function))


def kernel(function: F) -> F:
    """Compiled, for Python to call."""
    return _compile_for_python(function, check_bounds=False)


def parser_kernel(function: F) -> F:
    """A `kernel` with bounds checks."""
    return _compile_for_python(function, check_bounds=True)


def routine(function: F) -> F:
    """Compiled, for kernels to call."""
    return _compile_for_kernels(function)


def vector_routine(function: F) -> F:
    """A `routine` whose sums may differ in their last bits from one kind of CPU to another."""
    return _compile_for_kernels(function, fastmath={"reassoc", "contract", "nsz"})


def inline(function: F) -> F:
    """Compiled into each kernel that calls it."""
    return _compile_for_kernels(function, forceinline=True)


def parser(function: F) -> F:
    """An `inline` with bounds checks."""
    return _compile_for_kernels(function, forceinline=True, boundscheck=True)


def prefetch(array: Any, byte: int) -> None:
    """Start fetching that byte of an array into the CPU's cache. Any offset is safe. In Python it does nothing."""


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    """LLVM's `llvm.prefetch`."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        start = builder.bitcast(context.make_array(array)(context, builder, arguments[0]).data, pointer)
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        )
        for_reading, keep_close, as_data = word(0), word(3), word(1)
        builder.call(hint, [builder.gep(start, [arguments[1]]), for_reading, keep_close, as_data])

    return numba.void(array, numba.int64), emit


@overload(prefetch, jit_options=_OPTIONS | {"forceinline": True})  # type: ignore[untyped-decorator]
def _compiled_prefetch(array: Any, byte: Any) -> Any:
    def implementation(array: Any, byte: Any) -> None:
        _prefetch(array, byte)

    return implementation
