"""Row types: C structs that numpy, numba and mypy all understand from one declaration.

    class Segment(Row):
        size: Int32  # bytes
        port: Pair[UInt16]

    segments = Segment.zeros(100)  # a structured array
    segments[7].size  # one field of one row, in Python or in a kernel
    segments[Segment.size]  # a column, in Python

mypy checks the field's name in both forms. A row is a view: setting its fields changes its array. A row type that
derives from another has those fields first.
"""

import math
from collections.abc import Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    ClassVar,
    Generic,
    Self,
    TypeAlias,
    TypeVar,
    cast,
    get_args,
    get_origin,
    overload,
)

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

ALIGNMENT = 128  # bytes: two cache lines, since CPUs fetch them in pairs

T = TypeVar("T")
R = TypeVar("R", bound="Row")


class Column(str, Generic[R]):
    """The name of a field of `R`."""


class Field(Generic[T]):
    """On a row it is the field's value. On the row's class it is the name of the column."""

    def __init__(self, name: str) -> None:
        self._name = name

    @overload
    def __get__(self, row: None, owner: type[R]) -> Column[R]: ...
    @overload
    def __get__(self, row: "Row", owner: type["Row"]) -> T: ...
    def __get__(self, row: Any, owner: Any) -> Any:
        return self._name if row is None else row[self._name]

    def __set__(self, row: Any, value: T) -> None:
        row[self._name] = value


class Pair(Field[Array], Generic[T]):
    """Two numbers, such as one for each side: `Pair[UInt16]`. numba has no pairs of `Bool`."""


class Vector(Field[Array], Generic[T]):
    """A fixed number of values: `Annotated[Vector[Float32], 32]`."""


class Part(Field[R]):
    """A whole row inside another: `Part[TcpState]`. Kernels use its fields; Python uses its columns."""


Bool: TypeAlias = Annotated[Field[bool], np.bool_]
Int8: TypeAlias = Annotated[Field[int], np.int8]
Int16: TypeAlias = Annotated[Field[int], np.int16]
Int32: TypeAlias = Annotated[Field[int], np.int32]
Int64: TypeAlias = Annotated[Field[int], np.int64]
UInt8: TypeAlias = Annotated[Field[int], np.uint8]
UInt16: TypeAlias = Annotated[Field[int], np.uint16]
UInt32: TypeAlias = Annotated[Field[int], np.uint32]
UInt64: TypeAlias = Annotated[Field[int], np.uint64]
Float32: TypeAlias = Annotated[Field[float], np.float32]
Float64: TypeAlias = Annotated[Field[float], np.float64]

if TYPE_CHECKING:
    _Scalar = object  # or mypy would accept every attribute of a numpy scalar as a field
else:
    _Scalar = np.void


class Row(_Scalar):
    """One element of a structured array. Subclasses declare the fields."""

    FORMATS: ClassVar[dict[str, Any]] = {}  # numpy's format of each field, in order
    DTYPE: ClassVar[np.dtype[Any]]

    def __init_subclass__(cls) -> None:
        declared = cls.__annotations__
        cls.FORMATS = cls.FORMATS | {name: _format(annotation) for name, annotation in declared.items()}
        cls.DTYPE = np.dtype((cls, _struct(cls)))
        for name in declared:
            setattr(cls, name, Field(name))

    @classmethod
    def zeros(cls, shape: int | tuple[int, ...]) -> "Rows[Self]":
        """A large array takes memory only as it is written to."""
        return cast("Rows[Self]", aligned_zeros(shape, cls.DTYPE))

    @classmethod
    def empty(cls, shape: int | tuple[int, ...]) -> "Rows[Self]":
        """Rows of arbitrary content, for a kernel to fill in."""
        return cast("Rows[Self]", np.empty(shape, cls.DTYPE))

    @classmethod
    def new(cls) -> Self:
        """A single row of zeros, which a kernel can change in place."""
        return cls.zeros(1)[0]


class Rows(np.ndarray[Any, np.dtype[Any]], Generic[R]):
    """For annotations: a structured array of `R`. At run time it is a plain `ndarray`."""

    if TYPE_CHECKING:

        @overload  # type: ignore[override]
        def __getitem__(self, key: int | tuple[int, int]) -> R: ...
        @overload
        def __getitem__(self, key: Column[R]) -> Array: ...
        @overload
        def __getitem__(self, key: slice | Array | tuple[int, slice]) -> "Rows[R]": ...
        def __getitem__(self, key: Any) -> Any: ...

        def __setitem__(self, key: int | tuple[int, int] | Column[R] | slice | Array, value: Any) -> None: ...  # type: ignore[override]

        def __iter__(self) -> Iterator[R]: ...  # type: ignore[override]


def aligned_zeros(shape: int | tuple[int, ...], dtype: DTypeLike = np.float64) -> Array:
    """As `np.zeros`, but on cache lines of its own. Threads that write to neighbouring arrays would slow each other."""
    count = math.prod(shape) if isinstance(shape, tuple) else shape
    room = np.zeros(count * np.dtype(dtype).itemsize + 2 * ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, room, offset=-room.ctypes.data % ALIGNMENT)


def _struct(row_type: type[Row]) -> np.dtype[Any]:
    """The fields as a C compiler would lay them out."""
    return np.dtype(list(row_type.FORMATS.items()), align=True)


def _format(annotation: Any) -> Any:
    """numpy's format for a field with this annotation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Part:
        return _struct(arguments[0])
    if origin is Pair:
        return _format(arguments[0]), 2
    kind, detail = arguments
    if get_origin(kind) is Vector:
        return _format(get_args(kind)[0]), detail
    return detail


# numpy copies a structured array field by field. As opaque bytes it copies many times faster, so all copying of rows
# goes through these functions.


def _opaque(rows: Array) -> Array:
    return rows.view(f"V{rows.itemsize}")


def concatenate(parts: Sequence[Rows[R]]) -> Rows[R]:
    """A new array of all the rows, end to end."""
    return cast(Rows[R], np.concatenate([_opaque(part) for part in parts]).view(parts[0].dtype))


def copy(rows: Rows[R]) -> Rows[R]:
    """A new array of the same rows."""
    return concatenate([rows])


def take(rows: Rows[R], chosen: Array) -> Rows[R]:
    """A new array of the rows at these indices."""
    return cast(Rows[R], _opaque(rows).take(chosen).view(rows.dtype))
