"""`trafficd tune`."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec
import yaml

from trafficd import config as settings
from trafficd.cli import terminal
from trafficd.cli.learning import reading
from trafficd.files import STANDARD_STREAM, drafting, refuse_overwrite, require_writable
from trafficd.text import Table
from trafficd.training import sources
from trafficd.tuning.tuner import Tuner

log = logging.getLogger(__name__)


def tune(
    inputs: Sequence[Path], labels: Path | None, budget: float, cost: float, output: Path, config: Path | None
) -> None:
    if math.isnan(cost):
        raise click.UsageError("--cost must be a number")
    deadline, chosen = time.monotonic() + budget, settings.load(config)
    refuse_overwrite([output], [config])
    require_writable(output)
    with reading(inputs, labels, chosen, chosen.training.packet_cap, output) as read:
        examples = sources.labelled(read, inputs[0])
    with terminal.countdown(deadline) as tell:
        outcome = Tuner(chosen.training, cost, deadline, tell).tune(examples)

    found, usual = (msgspec.to_builtins(part) for part in (outcome.chosen.settings, settings.TrainingSettings()))
    searched = ("length", "features", "positions", "codewords", "exact_sizes")
    written = {"training": {key: value for key, value in found.items() if key in searched or value != usual[key]}}
    if chosen.flows != settings.FlowSettings():  # these shape the examples too
        written["flows"] = msgspec.to_builtins(chosen.flows)
    with drafting(output) as draft:
        draft.file.write(b"# From `trafficd tune`, for `trafficd train --config`.\n")
        yaml.safe_dump(written, draft.file, encoding="utf-8", sort_keys=False, default_flow_style=None)

    rows = [
        (name, one.settings.length, one.features, one.settings.codewords, f"{one.accuracy:.4f}")
        for name, one in (("Starting", outcome.given), ("Chosen", outcome.chosen))
    ]
    out = terminal.console(stderr=output == STANDARD_STREAM)
    out.print(terminal.drawn(Table("Settings|>Units|>Features|>Codewords|>Accuracy", rows)), "", sep="\n")
    out.print(f"Trained on {outcome.trained_on:,} flows, and checked on {outcome.checked_on:,} of other groups.")
    if outcome.tried:
        out.print(f"{outcome.insensitive} features were dropped as insensitive, and {outcome.tried:,} subsets tried.")
    if outcome.chosen is outcome.given:
        cause = (
            "nothing better held up in the check" if outcome.tried else "there was no time to search; raise --budget"
        )
        log.warning("%s has the starting settings: %s", output, cause)
