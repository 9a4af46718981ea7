"""Errors that the user can put right, and how they are worded."""

import errno


class InputError(Exception):
    """Something that the user can put right. The message is one line: what is wrong, where, and why."""

    def __init__(self, source: object, cause: object) -> None:
        super().__init__(source, cause)

    def __str__(self) -> str:
        source, cause = self.args
        return f"{source}: {cause}"


def describe(error: BaseException) -> str:
    """An error as one line for the user."""
    if isinstance(error, OSError):
        if error.filename:
            return f"{error.filename}: {error.strerror}"
        if error.errno == errno.ENOSPC:  # our own outputs give their names
            return f"standard output or a temporary file: {error.strerror}"
        return str(error.strerror or error)
    if isinstance(error, MemoryError):
        return "out of memory; lower `flows.capacity` or `training.max_profiles`"
    return str(error)
