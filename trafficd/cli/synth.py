"""`trafficd synth`."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.files import InputError, drafting, first_existing
from trafficd.records import Sequences
from trafficd.synthesis import packets
from trafficd.synthesis.flows import Synthesizer

log = logging.getLogger(__name__)

ATYPICAL = 0.2


def synth(label: str, flows: int, seed: int, port: int, output: Path, model: Path | None) -> None:
    if first_existing([output]) and not packets.is_synthetic(output):
        raise InputError(output, "synth did not write that file, so it is never overwritten; choose another name")
    if output.suffix.lower() in (".gz", ".pcapng"):
        raise InputError(output, "synth writes plain pcap; name the file .pcap")
    synthesizer, rng = (
        Synthesizer(Model.load(model), label),
        np.random.default_rng([seed, *label.casefold().encode(errors="replace")]),
    )
    with terminal.progress("Sampling", flows) as advance, drafting(output) as draft:

        def batches() -> Iterator[Sequences]:
            for batch in synthesizer.flows(flows, rng):
                yield batch
                advance(len(batch.bounds) - 1)

        packets.write(draft.file, batches(), synthesizer.number, port, rng)
    share = synthesizer.fitting / synthesizer.drawn
    log.info(
        "%s: %d %s flows; %.0f%% of those drawn were recognised, and kept",
        output,
        flows,
        synthesizer.label,
        100 * share,
    )
    if synthesizer.one_sided:
        log.warning("only one side of these sends data, so replay gives their class as `best`, and no label")
    if share < ATYPICAL:
        log.warning("so few that these flows are not typical of the class")
