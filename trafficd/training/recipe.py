"""The training set, and the steps that turn it into a submodel.

The constants here were chosen by trial, on the data that `docs/classifier.md` describes. Each says what it trades.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from trafficd.classify.codebook import Codebook
from trafficd.classify.network import Network
from trafficd.classify.submodel import Submodel
from trafficd.config import TrainingSettings
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.core.sequences import FlowKind, Sequences
from trafficd.hmm import fitting
from trafficd.hmm.bank import MAX_EMISSIONS, MAX_PROFILES, Bank, Component
from trafficd.hmm.discriminative import LabelledSymbols, MmiSettings, train_mmi
from trafficd.hmm.mixture import split_class
from trafficd.hmm.symbols import CHANNELS, Alphabet, Symbols
from trafficd.protocols import OTHER, TCP, UDP
from trafficd.training.augmentation import Variants, make_outliers, make_variants
from trafficd.training.calibration import CASCADES, FITTING_WEIGHT, LOWEST_THRESHOLD, PRIOR_COEFFICIENTS, HeldOut
from trafficd.training.examples import Examples
from trafficd.training.quantizer import channels_of, fit_codebook
from trafficd.training.second_pass import train_network

MIN_HELD_OUT_WEIGHT = 200  # or with a few large groups, the calibration could never leave its prior
# Datagrams, and connections seen in part, keep less to one order, so that a larger bank earns nothing on them.
SMALL_LENGTH, SMALL_PROFILES, FEWER_CODEWORDS = (
    8,
    {FlowKind.UDP: 256, FlowKind.PARTIAL_TCP: 64, FlowKind.MULTICAST: 64},
    4,
)

# Each power lies between 0, at which all count the same, and 1, at which each counts by its size.
GROUP_POWER = 0.3  # a group of n flows weighs n to this power, so that a chatty capture cannot become its class
# A class's prior and its pull in training are its weight to a power, so that rare ones count. Most UDP flows are two
# datagrams, which say so little that the natural priors serve better.
BANK_POWERS = {TCP: 0.5, UDP: 0.9}
NETWORK_POWERS = {TCP: 0.7, UDP: 0.9}
PROFILE_POWER = 0.7  # a class's share of the profiles is its need to this power

PROFILES_PER_ROOT_FLOW = 6  # with more, profiles have too few flows each and learn them by heart
# Little data leaves room between narrow profiles. So under this many flows, one profile in so many is fitted to a
# coarser split of its class, at a fraction of the prior.
BROAD_UNDER_FLOWS, BROAD_EVERY, BROAD_SHARE = 20_000, 12, 0.1
LENGTH_COUNT = 0.3  # a pseudocount of usual lengths, for profiles of few flows
LENGTH_FLOOR = 0.03  # the least odds of a length, so that a flow cut short loses at most 3.5 nats
GAP_COST = 3.0  # nats; with cheap gaps, a wrong profile can match by skipping what it dislikes
MAX_UPDATES = 1_500_000  # flows times rounds of discriminative training; it bounds the time on large data
JITTER, JITTER_FLOWS = 0.5, 7000  # past so many flows the jitter falls, since real ones then cover the neighbours

Progress = Callable[[float], None]  # hears of each share of the work done


def settings_for(kind: FlowKind, settings: TrainingSettings) -> TrainingSettings:
    """The settings are those of whole TCP connections. A datagram is a whole message, and so a unit of its own."""
    if kind == FlowKind.TCP:
        return settings
    if kind.proto == UDP:
        features = tuple(name for name in settings.features if name not in ("head", "tail")) or ("size",)
        settings = msgspec.structs.replace(settings, unit="packet", features=features)
    return msgspec.structs.replace(
        settings,
        length=min(settings.length, SMALL_LENGTH),
        max_profiles=min(settings.max_profiles, SMALL_PROFILES[kind]),
        codewords=max(settings.codewords // FEWER_CODEWORDS, 2),
    )


def class_numbers(names: list[str], labels: Array) -> Array:
    """By the sorted names of the classes, after which `other` comes."""
    return np.where(labels == OTHER, len(names), np.searchsorted(names, labels))


def held_out(examples: Examples, kind: FlowKind, names: list[str], chosen: Array) -> HeldOut:
    """Some of these examples. Flows of one group are not independent evidence, so here each group counts about once."""
    classes, by_group = class_numbers(names, examples.labels), examples.weights
    weights = balance_classes(by_group, classes, BANK_POWERS[kind.proto])
    weights *= max(by_group.sum(), min(len(weights), MIN_HELD_OUT_WEIGHT)) / weights.sum()
    return HeldOut(examples.sequences.take(chosen), classes[chosen], weights[chosen])


@dataclass(frozen=True)
class TrainingSet:
    """Flows of one kind, made ready to learn from: the real ones, and then those made from them."""

    kind: FlowKind
    settings: TrainingSettings
    names: list[str]  # of the classes, without `other`
    sequences: Sequences
    classes: Array  # by flow; `other` is the last
    weights: Array  # by flow, with large groups scaled down
    balanced: Array  # the same, with large classes scaled down too, and a mean of one
    codebook: Codebook
    alphabet: Alphabet
    symbols: Symbols  # of the flows that the bank learns from, which are the first
    rng: np.random.Generator

    @staticmethod
    def of(examples: Examples, kind: FlowKind, names: list[str], settings: TrainingSettings) -> "TrainingSet":
        """Weigh and augment the examples, which may be of any kind. Then fit the codebook, and encode them."""
        rng = np.random.default_rng(settings.seed)
        examples = replace(examples, sequences=examples.sequences.cut(settings.packet_cap))
        by_group, is_own = examples.weights ** (1 - GROUP_POWER), examples.kinds == kind
        real = Variants(examples.take(is_own), by_group[is_own])
        parts = [real]
        if settings.augment:
            parts += [*make_variants(examples, by_group, kind, rng), make_outliers(*real, kind, rng)]
        flows = Examples.join([part.examples for part in parts])
        classes, weights = class_numbers(names, flows.labels), np.concatenate([part.weights for part in parts])
        balanced = balance_classes(weights, classes, BANK_POWERS[kind.proto])

        # A profile scores any beginning of its flows, so for whole connections it is the real ones that teach best.
        for_bank = np.arange(len(real.weights) if kind == FlowKind.TCP else len(flows))
        balanced /= balanced[for_bank].mean()
        codebook, alphabet = fit_codebook(flows.take(for_bank), balanced[for_bank], settings)
        if (len(names) + 1) * len(alphabet) * settings.length > MAX_EMISSIONS:
            raise InputError("training", "the model would be too large; lower `exact_sizes` or `length`")
        symbols = codebook.encode(flows.sequences.take(for_bank), settings.length)
        return TrainingSet(
            kind, settings, names, flows.sequences, classes, weights, balanced, codebook, alphabet, symbols, rng
        )

    @property
    def _for_bank(self) -> Array:
        return np.arange(len(self.symbols.lengths))

    def fit_bank(self, progress: Progress = lambda _: None) -> Bank:
        """A mixture of profiles for each class, by maximum likelihood."""
        chosen, mixtures = self._for_bank, []
        for c, max_profiles in enumerate(self._profiles_by_class(chosen)):
            mine = chosen[self.classes[chosen] == c]
            mixtures.append(list(self._fit_mixture(mine, max_profiles)) if len(mine) else [])
            progress(len(mine) / len(chosen))
        return Bank.of(mixtures, self.settings.length, FITTING_WEIGHT)

    def _profiles_by_class(self, chosen: Array) -> Array:
        """The most profiles for each class: one, and a share of the rest that grows with its data."""
        classes = len(self.names) + 1
        room = MAX_EMISSIONS // (len(self.alphabet) * self.settings.length)
        budget = min(self.settings.max_profiles, MAX_PROFILES, room, PROFILES_PER_ROOT_FLOW * math.sqrt(len(chosen)))
        need = np.bincount(self.classes[chosen], np.sqrt(self.weights[chosen]), classes) ** PROFILE_POWER
        return np.asarray(1 + (max(budget - classes, 0) * need / need.sum()).astype(int))

    def _fit_mixture(self, mine: Array, max_profiles: int) -> Iterator[Component]:
        """The narrow profiles of one class, and then the broad ones."""
        symbols, weights, settings = self.symbols.take(mine), self.weights[mine], self.settings
        pseudocounts = fitting.GAPPED_PRIOR if settings.gapped else fitting.UNGAPPED_PRIOR
        class_prior = (weights.sum() / self.weights[self._for_bank].sum()) ** BANK_POWERS[self.kind.proto]
        broad = 0
        if len(self._for_bank) < BROAD_UNDER_FLOWS:
            broad = round(max_profiles / BROAD_EVERY + 0.3)  # from three profiles on, one is broad
        for count, share in ((max_profiles - broad, 1.0), (broad, BROAD_SHARE)):
            if count == 0:
                continue
            for members in split_class(symbols, weights, self.alphabet, count, self.rng):
                given = fitting.FitInput(symbols.take(members), weights[members], self.alphabet, pseudocounts)
                prior = share * weights[members].sum() / weights.sum() * class_prior
                yield Component(prior, fitting.fit(given, settings.length, settings.surgery), self._length_odds(given))

    def _length_odds(self, given: fitting.FitInput) -> Array:
        """[n]: how much likelier these sequences are to have n symbols than all are."""
        counts = np.bincount(given.symbols.lengths, given.weights, self.settings.length + 1)
        odds: Array = (counts / self._usual_lengths + LENGTH_COUNT) / (counts.sum() + LENGTH_COUNT)
        return (1 - LENGTH_FLOOR) * odds + LENGTH_FLOOR

    @cached_property
    def _usual_lengths(self) -> Array:
        counts: Array = np.bincount(self.symbols.lengths, self.balanced[self._for_bank], self.settings.length + 1) + 1
        return counts / float(counts.sum())

    def fit_network(self) -> Network:
        """The second pass."""
        weights = balance_classes(self.weights, self.classes, NETWORK_POWERS[self.kind.proto])
        return train_network(self.sequences, self.classes, weights, len(self.names) + 1, self.settings, self.rng)

    def make_submodel(self, bank: Bank, weights: Array, network: Network) -> Submodel:
        """The bank with the weights from `fit_weights`, trained discriminatively, and with a default calibration."""
        chosen = self._for_bank
        by_channel, bank = weights[:CHANNELS], weighted(bank, self.alphabet, weights)
        mmi = MmiSettings(
            rounds=min(self.settings.discriminative_rounds, math.ceil(MAX_UPDATES / len(chosen))),
            rates=np.sqrt(by_channel / by_channel.max()),
            is_trainable=np.ones(len(bank.priors), bool),
            jitter=JITTER * min(1, JITTER_FLOWS / len(chosen)),
        )
        flows = LabelledSymbols(self.symbols, self.classes[chosen], self.balanced[chosen])
        train_mmi(bank, self.alphabet, flows, mmi, self.rng)
        return Submodel(
            classes=self.names,
            codebook=self.codebook,
            bank=bank,
            weights=weights,
            background=self.alphabet.background.astype(np.float32),
            network=network,
            packet_cap=self.settings.packet_cap,
            cascade=CASCADES[-1],
            coefficients=np.tile(PRIOR_COEFFICIENTS, (len(self.names), 1)),
            min_confidence=LOWEST_THRESHOLD,
            needs_both_sides=False,
        )


def weighted(bank: Bank, alphabet: Alphabet, weights: Array) -> Bank:
    """A bank from `fit_bank`, with the weights of each channel and of the transitions, and the cost of gaps."""
    return bank.reweighted(
        weights[channels_of(alphabet)] / FITTING_WEIGHT, weights[CHANNELS] / FITTING_WEIGHT, GAP_COST
    )


def balance_classes(weights: Array, classes: Array, power: float) -> Array:
    """The weights of flows, scaled so that each class's total is raised to this power."""
    return np.asarray(weights * np.bincount(classes, weights)[classes] ** (power - 1))
