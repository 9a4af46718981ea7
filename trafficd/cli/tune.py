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

from trafficd.cli import terminal
from trafficd.cli.inputs import LabelledInputs
from trafficd.config import PATH_KEYS, Config, load_config
from trafficd.core.display import Table
from trafficd.storage.atomic import PUBLIC, atomic_write
from trafficd.storage.formats import TUNED_HEADING, FileKind
from trafficd.storage.guard import Destination
from trafficd.storage.paths import STDIO
from trafficd.training.examples import Examples
from trafficd.training.tuning.tuner import Outcome, Tuner

log = logging.getLogger(__name__)

SEARCHED = ("length", "features", "positions", "codewords", "exact_sizes")  # keys under `training`


def tune(
    inputs: Sequence[Path], labels: Sequence[Path], budget: float, cost: float, output: Path, config: Path | None
) -> None:
    """Search for training settings, and write them with the other settings that were given."""
    if math.isnan(cost):
        raise click.UsageError("--cost must be a number")
    deadline = time.monotonic() + budget
    settings = load_config(config)

    def loses_no_setting(earlier: Path) -> bool:
        return _changed_outside_training(load_config(earlier)) == _changed_outside_training(settings)

    found = LabelledInputs(inputs, labels, Destination(output, FileKind.TUNED_SETTINGS, loses_no_setting), [config])
    examples = Examples.of(found.read_usable(settings.flows, settings.training.packet_cap))
    with terminal.countdown(deadline) as tell:
        outcome = Tuner(settings.training, cost, deadline, tell).tune(examples)

    tuned = msgspec.structs.replace(settings, training=outcome.chosen.settings)
    written = _changed_outside_training(tuned) | {"training": _changed_in_training(tuned)}
    with atomic_write(output, PUBLIC) as out:
        out.file.write(TUNED_HEADING)
        yaml.safe_dump(written, out.file, encoding="utf-8", sort_keys=False, default_flow_style=None)
    _show(outcome, output)


def _changed_outside_training(config: Config) -> dict[str, Any]:
    """The settings that are not at their default, with paths that hold from any folder."""
    values, defaults = msgspec.to_builtins(config), msgspec.to_builtins(Config())
    changed = {key: value for key, value in values.items() if value != defaults[key] and key != "training"}
    return changed | {key: str(Path(values[key]).absolute()) for key in PATH_KEYS if values[key] not in (None, "-")}


def _changed_in_training(config: Config) -> dict[str, Any]:
    """Those that are not at their default, and all that were searched."""
    values, defaults = msgspec.to_builtins(config.training), msgspec.to_builtins(Config().training)
    return {key: value for key, value in values.items() if key in SEARCHED or value != defaults[key]}


def _show(outcome: Outcome, output: Path) -> None:
    rows = [
        (name, one.settings.length, one.features, one.settings.codewords, f"{one.accuracy:.4f}")
        for name, one in (("Starting", outcome.given), ("Chosen", outcome.chosen))
    ]
    console = terminal.console(stderr=output == STDIO)
    console.print(terminal.renderable(Table("Settings|>Units|>Features|>Codewords|>Accuracy", rows)), "", sep="\n")
    console.print(f"Trained on {outcome.trained_on:,} flows, and checked on {outcome.checked_on:,} of other groups.")
    cause = "there was no time to search; raise --budget"
    if outcome.tried:
        cause = "nothing better held up in the check"
        console.print(
            f"{outcome.insensitive} features were dropped as insensitive, and {outcome.tried:,} subsets tried."
        )
    if outcome.chosen is outcome.given:
        log.warning("%s has the starting settings: %s", output, cause)
