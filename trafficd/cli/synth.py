"""`trafficd synth`."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.core.errors import InputError
from trafficd.core.sequences import Sequences
from trafficd.protocols import parse_transport
from trafficd.storage.atomic import PUBLIC, atomic_write
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination, check_outputs
from trafficd.tools.synthesis.flows import Synthesizer
from trafficd.tools.synthesis.packets import is_synthetic, write_pcap

log = logging.getLogger(__name__)

ATYPICAL_SHARE = 0.2  # of draws that were kept


def synth(
    label: str, transport: str | None, flows: int, seed: int, port: int, output: Path, model: Path | None
) -> None:
    """Write a capture of flows drawn from one class."""
    check_outputs([Destination(output, FileKind.CAPTURE, is_synthetic)], [model])
    if output.suffix.lower() in (".gz", ".pcapng"):
        raise InputError(output, "synth writes plain pcap; name the file .pcap")
    loaded = Model.load(model)
    synthesizer = Synthesizer(loaded, label, parse_transport(transport or ""))
    name = synthesizer.label.casefold().encode(errors="replace")
    rng = np.random.default_rng([seed, *name])  # so that classes get other clients
    with terminal.progress("Sampling", flows) as advance, atomic_write(output, PUBLIC) as out:

        def batches() -> Iterator[Sequences]:
            for batch in synthesizer.flows(flows, rng):
                yield batch
                advance(len(batch.lengths))

        write_pcap(out.file, batches(), loaded.classes.index(synthesizer.label), port, rng)

    share = synthesizer.kept / synthesizer.drawn
    what = f"{flows} {synthesizer.label} flows"
    log.info("%s: %s; %.0f%% of those drawn were recognised, and kept", output, what, 100 * share)
    if synthesizer.one_sided:
        log.warning("only one side of these sends data, so replay gives their class as `best`, and no label")
    if share < ATYPICAL_SHARE:
        log.warning("so few that these flows are not typical of the class")
