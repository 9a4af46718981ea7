"""How trafficd is compiled: every numba option is set here.

Compiled code never allocates. It works in arrays that Python hands it, so it needs no reference counts.
`kernel` marks what Python calls; `inline` and `routine` mark what only kernels call. Bounds checks are
not inherited, so each function that reads untrusted bytes is marked `parser` or `parser_kernel` itself.
"""

import functools
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import platformdirs
from llvmlite import binding, ir
from numba.core.caching import FunctionCache
from numba.extending import intrinsic, overload, register_jitable

F = TypeVar("F", bound=Callable[..., Any])

wide: Callable[[Any], int] = cast(Any, np.int64)  # in compiled code, `int` leaves a narrow integer narrow

log = logging.getLogger(__name__)

CACHE_LINE = 64

_CHECK_ALL = bool(numba.config.BOUNDSCHECK)
_OPTIONS = {"_nrt": False, "error_model": "numpy"}


@functools.cache
def _cache_folder() -> Path | None:
    """Named by all the sources, since numba's own check misses an edit to a callee in another file."""
    digest = hashlib.sha256(f"{sys.version} {numba.__version__} {_CHECK_ALL}".encode())
    for source in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(hashlib.sha256(source.read_bytes()).digest())
    root = os.environ.get("CACHE_DIRECTORY") or platformdirs.user_cache_dir("trafficd")
    folder = Path(root, digest.hexdigest()[:16])
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    if os.access(folder, os.W_OK):
        return folder
    log.warning("%s is not writable, so every run compiles afresh; set XDG_CACHE_HOME to a folder that is", root)
    return None


@functools.cache
def _announce() -> None:
    log.info("compiling for this machine, which takes up to a minute the first time a command runs")


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache, but a damaged entry is rebuilt and a full disk is no error."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            # The public method first imports all of numba's compiler, which doubles the time to start.
            compiled = self._load_overload(signature, context)
        except Exception:
            compiled = None
            with suppress(OSError):
                self.flush()
        if compiled is None:
            _announce()
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # The cache would also keep the kernel's IR, for others to inline, and parse it at every start. None calls a
        # kernel, so all that is needed of it is the names of its entry points.
        names = compiled.fndesc.llvm_func_name, compiled.fndesc.llvm_cpython_wrapper_name
        compiled.library._shared_module = binding.parse_assembly(
            "\n".join(f'@"{name}" = global i8 0' for name in names)
        )
        with suppress(OSError):
            super().save_overload(signature, compiled)


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer, word = ir.IntType(8).as_pointer(), ir.IntType(32)
        start = builder.bitcast(context.make_array(array)(context, builder, arguments[0]).data, pointer)
        hint = builder.module.declare_intrinsic(
            "llvm.prefetch", [pointer], ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
        )
        builder.call(hint, [builder.gep(start, [arguments[1]]), word(0), word(3), word(1)])  # to read, keep, data

    return numba.void(array, numba.int64), emit


def prefetch(array: Any, byte: int) -> None:
    """Start fetching that byte of an array into the cache. Any offset is safe."""


@overload(prefetch, jit_options=_OPTIONS | {"forceinline": True})  # type: ignore[untyped-decorator]
def _compiled_prefetch(array: Any, byte: Any) -> Any:
    def implementation(array: Any, byte: Any) -> None:
        _prefetch(array, byte)

    return implementation


def _kernel(function: F, checked: bool) -> F:
    compiled = numba.njit(function, nogil=True, boundscheck=checked, no_cfunc_wrapper=True, **_OPTIONS)
    if not numba.config.DISABLE_JIT and (folder := _cache_folder()):
        theirs, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        compiled._cache = _Cache(function)
        numba.config.CACHE_DIR = theirs
    return cast(F, compiled)


def _callee(function: F, **options: bool) -> F:
    return cast(F, register_jitable(no_cfunc_wrapper=True, **_OPTIONS, **options)(function))


def kernel(function: F) -> F:
    return _kernel(function, checked=False)


def parser_kernel(function: F) -> F:
    return _kernel(function, checked=True)


def routine(function: F) -> F:
    return _callee(function)


def inline(function: F) -> F:
    return _callee(function, forceinline=True)


def parser(function: F) -> F:
    return _callee(function, forceinline=True, boundscheck=True)
