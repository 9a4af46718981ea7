"""Building on a model, with none of the flows that it was trained on.

The base's codebook, profiles and calibration stay as they are. Flows that it gets wrong, or is not sure of, get
profiles of their own beside those, and the second pass goes on learning. Nothing is forgotten because the base also
*rehearses* (Robins, "Catastrophic forgetting, rehearsal and pseudorehearsal", 1995): flows are drawn from its own
profiles, and must keep the answers that it gives them. So must the site's unlabelled flows that it calls unknown.

The constants here were chosen by trial, with `benchmarks/sites.py`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from trafficd.classify.codebook import Feature
from trafficd.classify.confidence import BIAS
from trafficd.classify.network import Network
from trafficd.classify.sampling import FlowSampler
from trafficd.classify.scoring import Scorer
from trafficd.classify.submodel import Submodel
from trafficd.config import TrainingSettings
from trafficd.core.display import display_name
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.core.sequences import FlowKind, Sequences
from trafficd.core.verdicts import CONFIDENT, VerdictRow
from trafficd.hmm.bank import MAX_EMISSIONS, MAX_PROFILES, Bank
from trafficd.hmm.discriminative import LabelledSymbols, MmiSettings, train_mmi
from trafficd.hmm.symbols import CHANNELS
from trafficd.protocols import OTHER
from trafficd.training.augmentation import make_variants
from trafficd.training.calibration import FITTING_WEIGHT
from trafficd.training.examples import Examples
from trafficd.training.quantizer import alphabet_of
from trafficd.training.recipe import JITTER, TrainingSet, balance_classes, class_numbers, weighted
from trafficd.training.second_pass import REHEARSED, adapt_network

REHEARSALS = 6000  # flows drawn from the base
UNKNOWN_REHEARSALS, FULL_UNKNOWN_WEIGHT = 2000, 30  # drawn from the site's unknown flows, once they weigh so much
CLASS_POWER = 0.7  # a class's pull is its weight to this power

NEW_PROFILES = 128  # at most, unless there are many classes; the data decides
NEW_PRIOR = 0.3  # of the new profiles together, beside the base's 1
MMI_ROUNDS, REHEARSAL_WEIGHT = 16, 0.3  # the second beside a site flow's 1

# The site's share of the network's draws, once its flows weigh so much or bring a new class. With less, it falls as
# the root of the weight.
SITE_SHARE, FULL_WEIGHT = 0.7, 50
NEW_CLASS_BIAS = 1.0  # on the logit of its confidence: with few flows, a new class is less sure than it should be
NEVER = -30.0  # the base's logit for a class that it lacks


def adapt(base: Submodel, kind: FlowKind, flows: Examples, weights: Array, settings: TrainingSettings) -> Submodel:
    """The base, having also learnt these flows of its kind. Those without a label are only rehearsed."""
    flows, is_labelled = replace(flows, sequences=flows.sequences.cut(base.packet_cap)), flows.labels != ""
    adaptation = _Adaptation(
        base=base,
        kind=kind,
        names=sorted({*base.classes, *flows.labels.tolist()} - {OTHER, ""}),
        examples=flows.take(is_labelled),
        weights=weights[is_labelled],
        unlabelled=flows.sequences.take(~is_labelled),
        unlabelled_weights=weights[~is_labelled],
        settings=_with_shape_of(base, settings),
    )
    names = adaptation.names
    coefficients = np.tile(base.coefficients.mean(axis=0), (len(names), 1))
    coefficients[:, BIAS] += NEW_CLASS_BIAS
    coefficients[adaptation.places[:-1]] = base.coefficients
    return replace(base, classes=names, bank=adaptation.bank(), network=adaptation.network(), coefficients=coefficients)


def _with_shape_of(base: Submodel, settings: TrainingSettings) -> TrainingSettings:
    """What is read of a flow, and how large the second pass is, only the base can say."""
    codebook, positions = base.codebook, np.arange(1, base.length + 1)
    masks = {
        display_name(Feature(feature)): mask
        for feature, mask in zip(codebook.features, codebook.feature_mask.T, strict=True)
    }
    return msgspec.structs.replace(
        settings,
        unit="burst" if codebook.bursts else "packet",
        length=base.length,
        packet_cap=base.packet_cap,
        features=TrainingSettings().features,
        positions={name: tuple(positions[mask].tolist()) for name, mask in masks.items() if not mask.all()},
        hidden_units=len(base.network.scales),
    )


@dataclass(frozen=True)
class _Adaptation:
    """One submodel's, in the making."""

    base: Submodel
    kind: FlowKind
    names: list[str]  # of the classes that it will have
    examples: Examples
    weights: Array  # by example
    unlabelled: Sequences
    unlabelled_weights: Array
    settings: TrainingSettings

    @cached_property
    def places(self) -> Array:
        """By class of the base, and last for `other`: its new number."""
        return class_numbers(self.names, np.array([*self.base.classes, OTHER]))

    @cached_property
    def _rng(self) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed)

    @cached_property
    def _sampler(self) -> FlowSampler:
        return FlowSampler(self.base, self.kind)

    @cached_property
    def _rehearsal(self) -> Sequences:
        """Each class has as large a share as it has of the base's profiles."""
        shares = np.diff(self.base.bank.class_bounds) / len(self.base.bank.classes)
        counts = {c: math.ceil(REHEARSALS * shares[c]) for c in np.flatnonzero(shares).tolist()}
        parts = [self._sampler.draw(c, count, self._rng) for c, count in counts.items()]
        weights = self.unlabelled_weights * (self._answers(self.unlabelled)[0] == len(self.names))
        if weights.any() and not self._has_new_class:  # of which there may be more among them
            count = int(UNKNOWN_REHEARSALS * min(1, weights.sum() / FULL_UNKNOWN_WEIGHT))
            parts.append(self.unlabelled.take(self._rng.choice(len(weights), count, p=weights / weights.sum())))
        return Sequences.join(parts)

    @property
    def _has_new_class(self) -> bool:
        return len(self.names) > len(self.base.classes)

    def _answers(self, sequences: Sequences) -> tuple[Array, Array]:
        """The base's label for each, by its new number, and its confidence."""
        verdicts = Scorer(self.base).classify(sequences)
        return self.places[np.where(verdicts[VerdictRow.reason], -1, verdicts[VerdictRow.best])], verdicts[
            VerdictRow.confidence
        ]

    def bank(self) -> Bank:
        """The base's profiles, and new ones. Only those are trained to beat their rivals."""
        base, classes = self.base, class_numbers(self.names, self.examples.labels)
        balanced = balance_classes(self.weights, classes, CLASS_POWER)
        balanced /= balanced.mean()
        answers, confidence = self._answers(self.examples.sequences)
        hard = np.flatnonzero((answers != classes) | ((confidence < CONFIDENT) & (classes < len(self.names))))
        if not len(hard):  # and so no class is new
            return base.bank

        alphabet = alphabet_of(base.codebook, self._sampler.background, self.settings.smoothing)
        sequences = self.examples.sequences.take(hard)
        data = TrainingSet(
            kind=self.kind,
            settings=msgspec.structs.replace(self.settings, max_profiles=self._room_for_profiles()),
            names=self.names,
            sequences=sequences,
            classes=classes[hard],
            weights=self.weights[hard],
            balanced=balanced[hard],
            codebook=base.codebook,
            alphabet=alphabet,
            symbols=base.codebook.encode(sequences, base.length),
            rng=self._rng,
        )
        added = data.fit_bank()
        added = added._replace(priors=added.priors + FITTING_WEIGHT * math.log(NEW_PRIOR))
        bank, is_new = base.bank.extended(self.places, weighted(added, alphabet, base.weights))

        rehearsed, _ = self._answers(self._rehearsal)
        flows = LabelledSymbols(
            base.codebook.encode(Sequences.join([self.examples.sequences, self._rehearsal]), base.length),
            np.concatenate((classes, rehearsed)),
            np.concatenate((balanced, np.full(len(rehearsed), REHEARSAL_WEIGHT))),
        )
        by_channel = base.weights[:CHANNELS] * (base.codebook.features > 0)
        rounds = min(MMI_ROUNDS, self.settings.discriminative_rounds)
        train_mmi(
            bank,
            alphabet,
            flows,
            MmiSettings(rounds, np.sqrt(by_channel / by_channel.max()), is_new, JITTER),
            self._rng,
        )
        return bank

    def _room_for_profiles(self) -> int:
        """How many may be added."""
        profiles, codewords, columns = self.base.bank.emissions.shape
        room, classes = min(MAX_PROFILES, MAX_EMISSIONS // (codewords * columns)) - profiles, len(self.names) + 1
        if room < classes:
            raise InputError("the base model", "it has no room for more profiles; build on an earlier one")
        return min(max(NEW_PROFILES, 2 * len(set(self.examples.labels.tolist()))), room)

    def network(self) -> Network:
        """The base's second pass, trained on."""
        outputs = np.zeros((len(self.names) + 1, len(self.base.network.scales)), np.float32)
        biases = np.full(len(outputs), NEVER, np.float32)
        outputs[self.places], biases[self.places] = self.base.network.output_weights, self.base.network.output_biases
        widened = self.base.network._replace(output_weights=outputs, output_biases=biases)

        has_variants = self.settings.augment and self.kind != FlowKind.PARTIAL_TCP  # which are made of whole ones
        variants = make_variants(self.examples, self.weights, self.kind, self._rng) if has_variants else []
        flows = Examples.join([self.examples, *(each.examples for each in variants)])
        classes = class_numbers(self.names, flows.labels)
        weights = balance_classes(
            np.concatenate([self.weights, *(each.weights for each in variants)]), classes, CLASS_POWER
        )
        share, rehearsals = SITE_SHARE, len(self._rehearsal.traits)
        if not self._has_new_class:
            share *= math.sqrt(min(1, self.weights.sum() / FULL_WEIGHT))
        return adapt_network(
            widened,
            Sequences.join([flows.sequences, self._rehearsal]),
            np.concatenate((classes, np.full(rehearsals, REHEARSED))),
            np.concatenate((share * weights / weights.sum(), np.full(rehearsals, (1 - share) / rehearsals))),
            self.settings,
            self._rng,
        )
