"""Labelled flows, and how they are weighed and split."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trafficd.records import Array, Sequences


class Example(NamedTuple):
    label: str  # empty if there is none
    group: str
    steps: Array


@dataclass(frozen=True)
class Examples:
    labels: Array
    groups: Array  # numbers
    sequences: Sequences

    @staticmethod
    def of(examples: Iterable[Example]) -> "Examples":
        listed = list(examples)
        numbers: dict[str, int] = {}
        groups = np.array([numbers.setdefault(example.group, len(numbers)) for example in listed], int)
        spellings: dict[str, str] = {}  # letter case alone never tells classes apart
        labels = np.array([spellings.setdefault(example.label.casefold(), example.label) for example in listed], str)
        return Examples(labels, groups, Sequences.of([example.steps for example in listed]))

    def __len__(self) -> int:
        return len(self.labels)

    def __add__(self, other: "Examples") -> "Examples":
        groups = np.append(self.groups, other.groups + self.groups.max() + 1)
        sequences = Sequences.join((self.sequences, other.sequences))
        return Examples(np.append(self.labels, other.labels), groups, sequences)

    def take(self, chosen: Array) -> "Examples":
        return Examples(self.labels[chosen], self.groups[chosen], self.sequences.take(chosen))

    @property
    def weights(self) -> Array:
        """Within a class, each group's flows weigh one together."""
        _, classes = np.unique(self.labels, return_inverse=True)
        _, cell, sizes = np.unique(
            classes * (self.groups.max() + 1) + self.groups, return_inverse=True, return_counts=True
        )
        return 1 / sizes[cell]

    def folds(self, count: int, rng: np.random.Generator) -> Array:
        """A fold for each flow. A group stays whole, and goes where its rarest class has fewest groups so far."""
        names, classes = np.unique(self.labels, return_inverse=True)
        groups, group = np.unique(self.groups, return_inverse=True)
        pairs = np.unique(np.column_stack((group, classes)), axis=0)
        held = np.split(pairs[:, 1], np.flatnonzero(np.diff(pairs[:, 0])) + 1)
        spread = np.bincount(pairs[:, 1])
        filled, fold = np.zeros((len(names), count)), np.zeros(len(groups), int)
        for g in sorted(rng.permutation(len(groups)), key=lambda g: spread[held[g]].min()):
            rarest = held[g][spread[held[g]].argmin()]
            fold[g] = np.lexsort((filled.sum(axis=0), filled[rarest]))[0]
            filled[held[g], fold[g]] += 1
        return fold[group]
