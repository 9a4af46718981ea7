"""`trafficd label`."""

import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.cli import terminal
from trafficd.core.display import format_counts
from trafficd.core.errors import InputError
from trafficd.storage.guard import Destination, check_outputs
from trafficd.storage.paths import STDIO, first_with_content
from trafficd.training import tshark

log = logging.getLogger(__name__)


def label(captures: Sequence[Path], output: Path) -> None:
    """Write a labels file, by tshark's dissectors."""
    tshark.require_tshark()
    files = find_captures(captures)
    check_outputs([Destination(output)], files)
    reader = Reader(first_with_content([output]))
    for file in files:
        if file == STDIO or (file.exists() and not file.is_file()):
            raise InputError(file, "labels name their capture, so it must be a file")
        for _ in reader.read(file):  # our reader names a bad file's fault better than tshark does
            pass
    with terminal.progress("Dissecting", len(files)) as advance:
        labels = tshark.write_labels(output, files, advance)
    log.info("%s: %d flows: %s", output, len(labels), format_counts(Counter(labels)) or "none recognised")
