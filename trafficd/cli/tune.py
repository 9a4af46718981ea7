"""`trafficd tune`."""

import logging
import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import msgspec
import yaml

from trafficd import config as settings
from trafficd.cli import terminal
from trafficd.cli.learning import reading
from trafficd.files import STANDARD_STREAM, InputError, drafting, first_existing, refuse_overwrite, require_writable
from trafficd.text import Table
from trafficd.training import sources
from trafficd.tuning.tuner import Tuner

log = logging.getLogger(__name__)

HEADING = b"# From `trafficd tune`, for `trafficd train --config`.\n"
SEARCHED = ("length", "features", "positions", "codewords", "exact_sizes")


def tune(
    inputs: Sequence[Path], labels: Path | None, budget: float, cost: float, output: Path, config: Path | None
) -> None:
    if math.isnan(cost):
        raise click.UsageError("--cost must be a number")
    deadline, chosen = time.monotonic() + budget, settings.load(config)
    refuse_overwrite([output], [config])
    require_writable(output)
    _refuse_foreign(output, chosen)
    with reading(inputs, labels, chosen, chosen.training.packet_cap, output) as read:
        examples = sources.labelled(read, inputs[0])
    with terminal.countdown(deadline) as tell:
        outcome = Tuner(chosen.training, cost, deadline, tell).tune(examples)

    with drafting(output) as draft:
        draft.file.write(HEADING)
        written = _differences(msgspec.structs.replace(chosen, training=outcome.chosen.settings))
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


def _differences(config: settings.Config) -> dict[str, Any]:
    """What is not at its default, and all that was searched."""
    found, usual = msgspec.to_builtins(config), msgspec.to_builtins(settings.Config())
    training = {
        key: value for key, value in found["training"].items() if key in SEARCHED or value != usual["training"][key]
    }
    paths = {key: str(Path(found[key]).absolute()) for key in settings.PATHS if found[key] not in (None, "-")}
    return {key: value for key, value in found.items() if value != usual[key]} | paths | {"training": training}


def _refuse_foreign(output: Path, config: settings.Config) -> None:
    """Only an earlier result is replaced, and only if no setting outside `training` would be lost."""
    if first_existing([output]):
        with output.open("rb") as file:
            ours = file.read(len(HEADING)) == HEADING
        if not ours or _differences(settings.load(output)) | {"training": 0} != _differences(config) | {"training": 0}:
            remedy = "choose another name, and give --config to carry settings over"
            raise InputError(output, f"that file holds more than a result of `tune`; {remedy}")
