"""`trafficd baseline`."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import msgspec

from trafficd.anomaly.baseline import Baseline
from trafficd.capture.bpf import filtered
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.cli import terminal
from trafficd.config import load_config
from trafficd.core.display import format_counts
from trafficd.core.errors import InputError
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination, check_outputs
from trafficd.storage.paths import first_with_content, total_size
from trafficd.training.accepted import read_accepted
from trafficd.training.baseline import learn_baseline
from trafficd.training.normal import NormalSample, observe

log = logging.getLogger(__name__)


def baseline(
    captures: Sequence[Path],
    accept: Path | None,
    baseline: Path | None,
    alone: bool,
    trainer: str | None,
    output: Path,
    config: Path | None,
) -> None:
    """Learn a baseline and save it. It may replace the one that it adds to."""
    settings, files = load_config(config, baseline=baseline), find_captures(captures)
    check_outputs([Destination(output, FileKind.ARCHIVE)], [*files, accept, config])
    known, sample = Baseline.load(settings.baseline), NormalSample()
    accepted = read_accepted(accept) if accept else None
    with terminal.progress("Listening", total_size(files)) as advance:
        source = filtered(Reader(first_with_content([output]), advance).read_all(files), settings.filter)
        alarms = observe(sample, source, settings, known, accepted)
    if not (accepted or any(runs.total_weight for runs in sample.runs())):
        raise InputError(captures[0], "there is no traffic to learn from")
    if not alone:
        sample.add_baseline(known)
    for alarm in accepted or ():
        sample.add_accepted(alarm)

    anomaly = msgspec.structs.replace(settings.anomaly, trainer=trainer or settings.anomaly.trainer)
    with terminal.progress("Learning", None):
        learnt = learn_baseline(sample.runs(), anomaly)
    learnt.save(output)
    if alarms and not accepted:
        kinds = format_counts(Counter(alarm.kind for alarm in alarms))
        log.warning("these alarms in the captures were learnt as normal: %s; to learn only some, use --accept", kinds)
    log.info("%s: thresholds %.0f for TCP, %.0f for UDP and %.0f for ICMP", output, *learnt.thresholds)
