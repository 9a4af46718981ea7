"""Which of a model's classes each port stands for: by convention, or by the site's own word."""

import logging
from collections.abc import Iterable, Mapping

import numpy as np

from trafficd.core.display import printable
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.core.verdicts import NO_CLASS
from trafficd.protocols import APPLICATIONS, CUSTOMARY_PORTS, FAMILIES, FAMILY_OF, WITH_PORTS, spelt_as

log = logging.getLogger(__name__)

MAX_OWNERS = 4  # of one port


class PortMap:
    """A port's *owners* are the classes that it stands for. A class that is no protocol has only the site's ports."""

    def __init__(
        self, classes: list[str], classes_on: Mapping[int, set[str]], site_ports: Iterable[tuple[str, str, range]] = ()
    ) -> None:
        """`classes_on` has the classes of each transport, and `site_ports` is from `Config.site_ports`."""
        self.classes = classes
        self.owners = np.full((len(WITH_PORTS), 1 << 16, MAX_OWNERS), NO_CLASS, np.int16)  # [family, port], padded
        self.hints = np.full((len(WITH_PORTS), 1 << 16), NO_CLASS, np.int16)  # the class of a customary port
        self.carries = np.zeros((len(WITH_PORTS), len(classes)), bool)  # [family, class]
        self.roams = np.zeros((len(WITH_PORTS), len(classes)), bool)  # the same: it is often found on any port
        self.negotiated = np.array([name in APPLICATIONS and APPLICATIONS[name].negotiated for name in classes])
        for proto in WITH_PORTS:
            self.carries[FAMILY_OF[proto]] = [name in classes_on[proto] for name in classes]
            self.roams[FAMILY_OF[proto]] = [name in CUSTOMARY_PORTS[proto] for name in classes]
            for c, name in enumerate(classes):
                if name in classes_on[proto] and name in APPLICATIONS:
                    self.owners[FAMILY_OF[proto], list(APPLICATIONS[name].ports.get(proto, ())), 0] = c
                    self.hints[FAMILY_OF[proto], list(CUSTOMARY_PORTS[proto].get(name, ()))] = c

        numbers = {name: c for c, name in enumerate(classes)}
        named, used = set(), set()
        for name, transport, ports in site_ports:
            number = numbers.get(spelt_as(classes, name))
            family = FAMILIES.index(transport)
            named.add(name)
            if number is not None and self.carries[family, number]:
                used.add(name)
                self._add(number, self.owners[family, ports.start : ports.stop])
        if unused := ", ".join(sorted(named - used)):
            log.warning("ports: left out, since the model has no such class on that transport: %s", printable(unused))

    def _add(self, c: int, owners: Array) -> None:
        """Put class c after the owners of each of these ports, unless it is among them."""
        new = np.flatnonzero((owners != c).all(axis=1))
        places = (owners[new] != NO_CLASS).sum(axis=1)
        if (places == MAX_OWNERS).any():
            raise InputError(f"ports.{self.classes[c]}", f"a port can stand for at most {MAX_OWNERS} protocols")
        owners[new, places] = c

    def owners_of(self, proto: int, port: int) -> list[str]:
        return [self.classes[c] for c in self.owners[FAMILY_OF[proto], port] if c != NO_CLASS]

    def ports_of(self, c: int, proto: int) -> Array:
        return np.flatnonzero((self.owners[FAMILY_OF[proto]] == c).any(axis=1))
