"""Labelled flows, and how they are weighed and split.

A *group* is flows that are not independent of each other, such as those of one capture.
"""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from ipaddress import ip_address
from typing import NamedTuple

import numpy as np

from trafficd.core.rows import Array, Rows
from trafficd.core.sequences import DataPacket, FlowKind, Sequences, Traits, kinds_of


class ServiceKey(NamedTuple):
    """A server's address as an integer, its port and the transport."""

    server: int
    port: int
    proto: int

    def __str__(self) -> str:
        return format_endpoint(self.server, self.port)


class ConnectionKey(NamedTuple):
    """The 5-tuple, with addresses as integers."""

    client: int
    client_port: int
    server: int
    server_port: int
    proto: int

    @property
    def reversed(self) -> "ConnectionKey":
        return ConnectionKey(self.server, self.server_port, self.client, self.client_port, self.proto)

    @property
    def service(self) -> ServiceKey:
        return ServiceKey(self.server, self.server_port, self.proto)


def format_endpoint(host: int, port: int) -> str:
    """As in a URL."""
    address = ip_address(host)
    return f"{address}:{port}" if address.version == 4 else f"[{address}]:{port}"


class Example(NamedTuple):
    """One flow, as in a line of a flow file."""

    label: str  # empty if there is none
    group: str
    packets: Rows[DataPacket]
    traits: Traits = Traits()
    key: ConnectionKey | None = None  # these two are not in a flow file
    start: float = 0.0  # Unix seconds
    is_by_port: bool = False  # its label is only what its port stands for


def sequences_of(examples: list[Example]) -> Sequences:
    return Sequences.of([example.packets for example in examples], [example.traits for example in examples])


def factorize(values: Iterable[Hashable]) -> Array:
    """A number for each value, from 0 in the order of first sight. Equal values get the same."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(value, len(numbers)) for value in values], int)


@dataclass(frozen=True)
class Examples:
    """Many labelled flows, as arrays."""

    labels: Array  # strings
    groups: Array  # numbers
    sequences: Sequences

    @staticmethod
    def of(examples: Iterable[Example]) -> "Examples":
        """Labels that differ only in letter case take the spelling of the first."""
        listed = list(examples)
        groups = factorize(example.group for example in listed)
        spellings: dict[str, str] = {}
        labels = np.array([spellings.setdefault(example.label.casefold(), example.label) for example in listed], str)
        return Examples(labels, groups, sequences_of(listed))

    @staticmethod
    def join(parts: list["Examples"]) -> "Examples":
        """The flows of all the parts, which number their groups alike."""
        labels, groups = (
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.groups for part in parts]),
        )
        return Examples(labels, groups, Sequences.join([part.sequences for part in parts]))

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Examples") -> "Examples":
        """The flows of both, which share no group."""
        return Examples.join([self, replace(other, groups=other.groups + self.groups.max() + 1)])

    def take(self, chosen: Array) -> "Examples":
        """The flows that these indices or this mask choose."""
        return Examples(self.labels[chosen], self.groups[chosen], self.sequences.take(chosen))

    @property
    def kinds(self) -> Array:
        """The `FlowKind` of each flow."""
        return kinds_of(self.sequences.traits)

    @property
    def is_scored_together(self) -> Array:
        """By flow. Connections seen in part seldom get a label, so they are scored apart unless all are such."""
        is_whole: Array = self.kinds != FlowKind.PARTIAL_TCP
        return is_whole if is_whole.any() else ~is_whole

    @property
    def weights(self) -> Array:
        """Within a class and a kind of flow, each group's flows weigh one together."""
        _, classes = np.unique(self.labels, return_inverse=True)
        class_and_group = (classes * len(FlowKind) + self.kinds) * (self.groups.max(initial=0) + 1) + self.groups
        _, which, sizes = np.unique(class_and_group, return_inverse=True, return_counts=True)
        return 1 / sizes[which]

    def folds(self, count: int, rng: np.random.Generator) -> Array:
        """A fold for each flow, such that groups stay whole and classes are spread evenly.

        It is iterative stratification (Sechidis et al., 2011). The groups with the rarest classes are placed first.
        Each goes where its rarest class has fewest groups so far, and on a tie to the emptiest fold.
        """
        names, classes = np.unique(self.labels, return_inverse=True)
        groups, group_of_flow = np.unique(self.groups, return_inverse=True)
        pair_groups, pair_classes = np.unique(np.column_stack((group_of_flow, classes)), axis=0).T
        classes_in = np.split(pair_classes, np.flatnonzero(np.diff(pair_groups)) + 1)  # by group
        groups_with = np.bincount(pair_classes)  # by class

        placed = np.zeros((len(names), count))  # [class, fold]: groups
        fold_of_group = np.zeros(len(groups), int)
        for group in sorted(rng.permutation(len(groups)), key=lambda group: groups_with[classes_in[group]].min()):
            its_classes = classes_in[group]
            rarest = its_classes[groups_with[its_classes].argmin()]
            fold_of_group[group] = np.lexsort((placed.sum(axis=0), placed[rarest]))[0]
            placed[its_classes, fold_of_group[group]] += 1
        return fold_of_group[group_of_flow]
