"""Interface names, which packets and flows carry as small numbers."""

import socket
from collections.abc import Iterable

from trafficd.core.errors import InputError

ANY = "any"  # every interface of this host
MAX_INTERFACES = 4096  # one for each VLAN
MAX_NAME_LENGTH = 128  # Windows's names, the longest, have about 50 characters


def local_interfaces() -> list[str]:
    """The names of this host's interfaces."""
    return [name for _, name in socket.if_nameindex()]


def require_interfaces(names: Iterable[str]) -> None:
    """Raise an `InputError` unless this host has all of these."""
    for name in names:
        try:
            if name != ANY:
                socket.if_nametoindex(name)
        except OSError as error:
            raise InputError(name, f"no such interface; this host has {', '.join(local_interfaces())}") from error


class Interfaces:
    """The names met in a run. Number 0 stands for an unknown interface, and for every name past the limit."""

    def __init__(self) -> None:
        self._numbers = {"": 0}

    def number(self, name: str) -> int:
        """The number of this name, which is given one if it is new."""
        name = name[:MAX_NAME_LENGTH]
        if len(self._numbers) <= MAX_INTERFACES:
            self._numbers.setdefault(name, len(self._numbers))
        return self._numbers.get(name, 0)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def names(self) -> list[str]:
        """By number."""
        return list(self._numbers)
