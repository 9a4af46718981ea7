"""Fitting a baseline's HMMs and thresholds to a sample of normal traffic."""

import numpy as np

from trafficd.anomaly.alphabet import FLOOR
from trafficd.anomaly.baseline import Baseline
from trafficd.anomaly.streams import WINDOW
from trafficd.config import AnomalySettings
from trafficd.core import ragged
from trafficd.hmm import ergodic
from trafficd.hmm.ants import ant_colony
from trafficd.hmm.ergodic import Ergodic, Runs
from trafficd.protocols import FAMILIES
from trafficd.training.provenance import provenance

# Nats. A symbol that was never seen costs 28, so a dull sample must still allow five of those in a window, and a
# dirty one no more than ten.
HIGHEST_THRESHOLD, LOWEST_THRESHOLD = -160.0, -280.0
HEADROOM = 2.0  # windows that were learnt score far better than new ones that are just as normal


def learn_baseline(samples: list[Runs], settings: AnomalySettings) -> Baseline:
    """From the runs of each family."""
    models = [_fit(runs, settings) for runs in samples]
    thresholds = [_threshold(model, runs, settings.quantile) for model, runs in zip(models, samples, strict=True)]
    stacked = Ergodic(*map(np.stack, zip(*models, strict=True)))
    history = provenance(trainer=settings.trainer, quantile=settings.quantile)
    return Baseline(stacked, np.array(thresholds), samples, history)


def blank_baseline() -> Baseline:
    """One that knows nothing and raises nothing, with which to gather the first sample."""
    empty = learn_baseline([Runs.of([])] * len(FAMILIES), AnomalySettings())
    return Baseline(empty.models, np.full(len(FAMILIES), -np.inf), empty.samples, {})


def _fit(runs: Runs, settings: AnomalySettings) -> Ergodic:
    start = ergodic.from_counts(runs, FLOOR)
    if not runs.total_weight:
        return start
    if settings.trainer == "ant-colony":
        return ant_colony(start, runs, FLOOR, np.random.default_rng(0))
    return ergodic.baum_welch(start, runs, FLOOR)


def _threshold(model: Ergodic, runs: Runs, quantile: float) -> float:
    """From a low quantile of the scores of normal windows, one of which ends at each symbol."""
    if not runs.total_weight:
        return HIGHEST_THRESHOLD
    totals = np.append(0, np.cumsum(ergodic.log_probabilities(model, runs)))
    ends = np.arange(1, len(totals))
    lengths = np.minimum(ragged.positions(runs.bounds) + 1, WINDOW)
    scores = totals[ends] - totals[ends - lengths]
    return float(np.clip(HEADROOM * np.quantile(scores, quantile), LOWEST_THRESHOLD, HIGHEST_THRESHOLD))
