"""Interface names, which packets and flows carry as small numbers."""

MAX_INTERFACES = 4096
MAX_NAME = 128


class Interfaces:
    """Number 0 stands for an unknown interface, and for every name past the limit."""

    def __init__(self) -> None:
        self._numbers = {"": 0}

    def number(self, name: str) -> int:
        name = name[:MAX_NAME]
        if len(self._numbers) <= MAX_INTERFACES:
            self._numbers.setdefault(name, len(self._numbers))
        return self._numbers.get(name, 0)

    def __len__(self) -> int:
        return len(self._numbers)

    @property
    def names(self) -> list[str]:
        return list(self._numbers)
