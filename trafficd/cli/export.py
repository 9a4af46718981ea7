"""`trafficd export`."""

import logging
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from trafficd.cli import terminal
from trafficd.cli.inputs import LabelledInputs
from trafficd.cli.outputs import report_partial
from trafficd.config import Config, load_config
from trafficd.storage.atomic import PUBLIC, atomic_write
from trafficd.storage.guard import Destination
from trafficd.storage.paths import total_size
from trafficd.training import flowfile, sources

log = logging.getLogger(__name__)


def export(
    captures: Sequence[Path], labels: Sequence[Path], output: Path, config: Path | None, scheduler: str | None
) -> None:
    """Write a flow file, here or with a cluster's help."""
    settings, faults = load_config(config), 0
    inputs = LabelledInputs(captures, labels, Destination(output), [config])
    with atomic_write(output, PUBLIC) as out:
        if scheduler is None:
            with inputs.reading(settings.flows, settings.training.packet_cap) as examples:
                count = flowfile.write(out.file, output, flowfile.encode(examples))
        else:
            count, faults = _export_on_cluster(scheduler, inputs, settings, out.file, output)
            report_partial(faults, [out])
    if faults:
        sys.exit(1)
    log.info("%s: %d flows", output, count)
    if output.is_file() and not flowfile.is_flow_file(output):
        log.warning("`train` knows a flow file by its name; end this one in .jsonl or .jsonl.gz")


def _export_on_cluster(
    address: str, inputs: LabelledInputs, settings: Config, file: BinaryIO, output: Path
) -> tuple[int, int]:
    """Returns how many flows were written, and how many files could not be read."""
    from trafficd.tools.cluster.client import connect

    labelled = 0
    with (
        terminal.progress("Reading", total_size(inputs.files)) as advance,
        connect(address, inputs.files, inputs.protected_output, advance) as cluster,
    ):

        def encoded() -> Iterator[bytes]:
            nonlocal labelled
            for result in cluster.export(inputs.files, inputs.labels, settings):
                labelled += result.value or 0
                yield from result.records()

        count = flowfile.write(file, output, encoded())
    if cluster.faults and not count:
        sys.exit(1)
    if inputs.labels:
        sources.require_match(inputs.labels, inputs.files, labelled)
    return count, cluster.faults
