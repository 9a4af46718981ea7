"""`trafficd train`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from trafficd.cli import terminal
from trafficd.cli.inputs import LabelledInputs
from trafficd.config import load_config
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination
from trafficd.training import trainer

log = logging.getLogger(__name__)


def train(inputs: Sequence[Path], labels: Sequence[Path], output: Path, config: Path | None) -> None:
    """Train a model and save it."""
    settings = load_config(config)
    found = LabelledInputs(inputs, labels, Destination(output, FileKind.ARCHIVE), [config])
    examples = found.read_usable(settings.flows, settings.training.packet_cap)
    for caution in trainer.thin_classes(examples):
        log.warning("%s", caution)
    with terminal.progress("Training", 1) as advance:
        model = trainer.train(examples, settings.training, advance)
    model.save(output)
    counts = len(model.classes), model.profiles, len(examples)
    log.info("%s: %d classes in %d profiles, from %d flows", output, *counts)
