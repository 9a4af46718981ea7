"""Models, baselines and inventories on disk: a NumPy archive of plain arrays and a JSON header. None of it is run."""

import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any, TypeVar

import msgspec
import numpy as np

from trafficd.files import InputError, drafting
from trafficd.records import Array

H = TypeVar("H")

MAX_BYTES = 1 << 30  # unpacked
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
    KeyError,
    ValueError,
    EOFError,
    RuntimeError,
    MemoryError,
    OSError,
    OverflowError,
    SyntaxError,
    TypeError,
)


class _Stamp(msgspec.Struct):
    format: str
    version: int


def save(path: Path, kind: str, version: int, header: object, arrays: Mapping[str, Any]) -> None:
    text = msgspec.json.encode({"format": f"trafficd {kind}", "version": version} | msgspec.to_builtins(header))
    with drafting(path) as draft:
        np.savez_compressed(draft.file, header=np.frombuffer(text, np.uint8), **arrays)
        draft.file.flush()
        with suppress(OSError):  # a pipe cannot be synced
            os.fsync(draft.file.fileno())


@contextmanager
def opened(
    path: Path, kind: str, version: int, header: type[H], dtypes: Mapping[str, type]
) -> Iterator[tuple[H, dict[str, Array]]]:
    """The header and arrays, of any version up to this. A `ValueError` from the block is reported as damage too."""
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise InputError(path, f"not a trafficd {kind}")
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as stored:
                if "header" not in stored:
                    raise InputError(path, f"not a trafficd {kind}")
                if stored.zip and sum(member.file_size for member in stored.zip.infolist()) > MAX_BYTES:
                    raise InputError(path, f"it unpacks to more than {MAX_BYTES >> 30} GiB, the limit for a {kind}")
                text = bytes(stored["header"].data)
                stamp = msgspec.json.decode(text, type=_Stamp)
                if stamp.format != f"trafficd {kind}":
                    raise InputError(path, f"a {stamp.format[:40]}, not a {kind}")
                if not 1 <= stamp.version <= version:
                    raise InputError(path, f"{kind} format {stamp.version} needs another release; this reads {version}")
                arrays = {name: np.ascontiguousarray(stored[name]) for name in dtypes}
            for name, array in arrays.items():
                require(array.dtype == dtypes[name], name)
            yield msgspec.json.decode(text, type=header), arrays
        except (*DAMAGE, AttributeError, msgspec.DecodeError) as error:
            raise InputError(path, f"damaged {kind}: {error}") from error


def require(condition: object, name: str) -> None:
    if not condition:
        raise ValueError(f"`{name}` is not as it should be")
