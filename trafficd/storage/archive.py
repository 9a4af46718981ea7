"""Models, baselines and inventories on disk: a NumPy archive of plain arrays and a JSON header. None of it is run."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any, BinaryIO, Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.storage.atomic import PUBLIC, atomic_write

H = TypeVar("H")
T = TypeVar("T")

MAX_BYTES = 1 << 30  # unpacked: twice the largest bank that training makes

# All that zipfile, numpy and msgspec raise on damaged bytes.
DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    msgspec.DecodeError,
    TokenError,
    AttributeError,
    LookupError,
    ValueError,
    EOFError,
    RuntimeError,
    OSError,
    OverflowError,
    SyntaxError,
    TypeError,
)


class _Identity(msgspec.Struct):
    """The part of the header that every kind and version has."""

    format: str
    version: int


class Contents(NamedTuple, Generic[H]):
    """An open archive."""

    version: int
    json: bytes  # of its header
    header_type: type[H]
    members: Mapping[str, Any]
    prefix: str = ""  # of the names of the arrays

    @property
    def header(self) -> H:
        return self.header_as(self.header_type)

    def header_as(self, header_type: type[T]) -> T:
        """For a version whose header was of another type."""
        return msgspec.json.decode(self.json, type=header_type)

    def under(self, prefix: str) -> "Contents[H]":
        """The arrays whose names start so, by the rest of their names."""
        return self._replace(prefix=prefix)

    def array(self, name: str, dtype: type) -> Array:
        """Unpack one array, which must be of this type."""
        array = np.ascontiguousarray(self.members[self.prefix + name])
        require(array.dtype == dtype, name)
        return array

    def fill(self, rows: Array) -> None:
        """Give each column of these rows the array of its name, which must be of its type and shape."""
        for name in rows.dtype.names or ():
            array = self.array(name, rows[name].dtype.type)
            require(array.shape == rows[name].shape, name)
            rows[name] = array


class Format(NamedTuple, Generic[H]):
    """One kind of archive."""

    kind: str
    version: int  # that is written; all earlier ones are read too
    header_type: type[H]
    mode: int = PUBLIC  # of a new file. The service's user must be able to read a model

    def save(self, path: Path, header: H, arrays: Mapping[str, Any]) -> None:
        """Write atomically, and through to the disk."""
        identity = _Identity(f"trafficd {self.kind}", self.version)
        text = msgspec.json.encode(msgspec.to_builtins(identity) | msgspec.to_builtins(header))
        with atomic_write(path, self.mode) as output:
            np.savez_compressed(output.file, header=np.frombuffer(text, np.uint8), **arrays)
            output.file.flush()
            with suppress(OSError):  # a pipe cannot be synced
                os.fsync(output.file.fileno())

    @contextmanager
    def open(self, file: BinaryIO, name: object) -> Iterator[Contents[H]]:
        """Read an archive, whose name is for messages. What the block finds wrong with it is reported as damage."""
        if file.read(2) != b"PK":
            raise InputError(name, f"not a trafficd {self.kind}")
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as members:
                if "header" not in members:
                    raise InputError(name, f"not a trafficd {self.kind}")
                if members.zip and sum(member.file_size for member in members.zip.infolist()) > MAX_BYTES:
                    limit = f"{MAX_BYTES >> 30} GiB, the limit for a {self.kind}"
                    raise InputError(name, f"it unpacks to more than {limit}")
                text = bytes(members["header"].data)
                version = self._version_of(text, name)
                yield Contents(version, text, self.header_type, members)
        except MemoryError as error:
            if math.prod(getattr(error, "shape", ())) > MAX_BYTES:  # numpy's tells the size that was asked for
                raise InputError(name, f"damaged {self.kind}: an array claims to be larger than its file") from error
            raise InputError(name, f"out of memory while loading the {self.kind}") from error
        except DAMAGE as error:
            raise InputError(name, f"damaged {self.kind}: {error}") from error

    def _version_of(self, header: bytes, name: object) -> int:
        """The archive's version, if it is of this kind and can be read."""
        found = msgspec.json.decode(header, type=_Identity)
        if found.format != f"trafficd {self.kind}":
            raise InputError(name, f"a {found.format[:40]}, not a {self.kind}")
        if not 1 <= found.version <= self.version:
            cause = f"{self.kind} format {found.version} needs another release; this reads {self.version}"
            raise InputError(name, cause)
        return found.version


def require(condition: object, name: str) -> None:
    """Inside `Format.open`, report this part of the archive as damaged unless the condition holds."""
    if not condition:
        raise ValueError(f"`{name}` is not as it should be")
