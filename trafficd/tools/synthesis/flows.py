"""Flows of one class, for test traffic."""

from collections.abc import Iterator

import numpy as np

from trafficd.classify.model import Model
from trafficd.classify.sampling import FlowSampler
from trafficd.classify.scoring import Scorer
from trafficd.classify.submodel import Submodel
from trafficd.core.errors import InputError
from trafficd.core.sequences import FlowKind, Sequences
from trafficd.core.verdicts import UnknownReason, VerdictRow
from trafficd.protocols import TCP, TRANSPORT_NAMES, UDP, spelt_as

DRAWS = 2000  # at once, so that numpy's cost for each call is small
MIN_KEPT, GRACE = 0.002, 10  # drawing is given up once so many flows fewer than this share have been kept
ONE_SIDED_SHARE = 0.8  # of a class's draws, above which it is taken to be one-sided by nature


class Synthesizer:
    """Draws flows of one class."""

    def __init__(self, model: Model, label: str, proto: int | None = None) -> None:
        """The flows are of the kind in which the class has its largest share, and of TCP if it runs on both."""
        self.label = spelt_as(model.classes, label)
        if self.label not in model.classes:
            raise InputError(label, f"the model has no such class; it has {', '.join(model.classes)}")
        proto = proto or (TCP if self.label in model.classes_on(TCP) else UDP)
        shares = {
            kind: _share_of_profiles(submodel, self.label)
            for kind, submodel in model.submodels.items()
            if kind.proto == proto and kind != FlowKind.PARTIAL_TCP and self.label in submodel.classes
        }
        if not shares:
            raise InputError(label, f"the model has learnt no whole {TRANSPORT_NAMES[proto]} flows of this class")
        kind = max(shares, key=shares.__getitem__)
        self._submodel = model.submodels[kind]
        self._sampler = FlowSampler(self._submodel, kind)
        self._class = self._submodel.classes.index(self.label)
        self.drawn = self.kept = 0  # flows
        self.one_sided = False  # this model never labels such flows, so it is enough that their class is `best`

    def flows(self, count: int, rng: np.random.Generator) -> Iterator[Sequences]:
        """Draws are kept only if the model gives them their label."""
        scorer = Scorer(self._submodel)
        has_profiles = self._class in self._submodel.bank.classes
        while count > 0:
            if not has_profiles or self.kept < MIN_KEPT * self.drawn - GRACE:
                cause = "hardly any flow drawn from this class gets its label, so none was written"
                raise InputError(self.label, cause)
            drawn = self._sampler.draw(self._class, DRAWS, rng)
            verdicts = scorer.classify(drawn)
            reasons = verdicts[VerdictRow.reason]
            if not self.drawn and self._submodel.needs_both_sides:
                self.one_sided = bool(np.mean(reasons == UnknownReason.TOO_SHORT) > ONE_SIDED_SHARE)
            expected = UnknownReason.TOO_SHORT if self.one_sided else UnknownReason.NONE
            kept = np.flatnonzero((verdicts[VerdictRow.best] == self._class) & (reasons == expected))
            self.drawn += DRAWS
            self.kept += len(kept)
            if len(kept):
                yield drawn.take(kept[:count])
            count -= len(kept)


def _share_of_profiles(submodel: Submodel, name: str) -> float:
    return float(np.mean(submodel.bank.classes == submodel.classes.index(name)))
