"""`trafficd train`."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.cli.inputs import LabelledInputs
from trafficd.cli.outputs import require_one_stdout
from trafficd.config import Config, TrainingSettings, load_config
from trafficd.core.display import Table, display_name, format_figure
from trafficd.core.errors import InputError
from trafficd.protocols import OTHER, TRANSPORT_NAMES
from trafficd.storage.atomic import atomic_write
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination
from trafficd.storage.paths import STDIO
from trafficd.training import gain, lesson, site, sources, trainer, unknown
from trafficd.training.examples import Example, Examples
from trafficd.training.gain import Gain
from trafficd.training.lesson import Outcome
from trafficd.training.ports import Liar, PortLabels

log = logging.getLogger(__name__)

# The training settings that a base model has fixed.
OF_THE_BASE = ("unit", "length", "packet_cap", "features", "positions", "codewords", "exact_sizes", "hidden_units")


def train(
    inputs: Sequence[Path],
    labels: Sequence[Path],
    model: Path | None,
    alone: bool,
    trust_ports: bool,
    unknown_groups: Path | None,
    output: Path,
    config: Path | None,
) -> None:
    """Train a model, save it, and say what it has gained.

    The setting `model` is not the base, since it names what a sensor uses, which is often this command's own output.
    """
    require_one_stdout({"--output": output, "--unknown": unknown_groups})
    settings = load_config(config)
    found = LabelledInputs(
        inputs, labels, Destination(output, FileKind.ARCHIVE), [config], [Destination(unknown_groups)]
    )
    if unknown_groups:
        unknown.refuse_to_replace_names(unknown_groups)
    old, rng = Model.load(model), np.random.default_rng(settings.training.seed)
    flows, liars = _read(found, old, settings, trust_ports, rng)
    labelled = sources.usable(flows, inputs[0])

    names = {flow.label for flow in labelled} - {OTHER}
    names_groups = bool(found.labels and found.labels.of_services)
    if not (alone or names_groups or len(names) < 2 or lesson.shares_a_class(old, labelled)):
        log.info("no label is a class of the base model, so training alone")
        alone = True
    _warn_before(labelled, None if alone else old, settings.training)
    with terminal.progress("Training", 1) as advance:
        outcome = lesson.learn(flows, old, alone, settings.training, advance)
    new = _able_to_say_unknown(outcome.model, rng)
    new.save(output)
    if unknown_groups:
        groups = unknown.group_unknown([flow for flow in flows if not flow.label], new, rng)
        with atomic_write(unknown_groups) as out:
            out.file.write(unknown.format_groups(groups))
        log.info("%s: %d groups of unknown flows; fill in labels, and give it to --labels", unknown_groups, len(groups))

    log.info(
        "%s: %d classes in %d profiles, from %d flows", output, len(new.classes), new.profiles, len(outcome.examples)
    )
    _print_tables(outcome, liars, stderr=STDIO in (output, unknown_groups))
    _warn_after(outcome.gains, [] if alone else gain.forgotten_classes(old, new, rng))


def _read(
    inputs: LabelledInputs, old: Model, settings: Config, trust_ports: bool, rng: np.random.Generator
) -> tuple[list[Example], list[Liar]]:
    """A fair sample of the flows, labelled or not, and the liars among their services."""
    ports = PortLabels(old, settings) if trust_ports else None
    packet_cap = max(old.packet_cap, settings.training.packet_cap)
    with inputs.reading(settings.flows, packet_cap, by_folder=not trust_ports) as read:
        wanted = filter(sources.is_classifiable, ports.label(read) if ports else read)
        flows, count = site.sample_fairly(wanted, lesson.MOST_ALONE, rng)
    if count > len(flows):
        log.info("took a fair sample of the %s flows", f"{count:,}")
    return ports.vet(flows) if ports and flows else (flows, [])


def _warn_before(flows: Sequence[Example], base: Model | None, settings: TrainingSettings) -> None:
    regrouped, _ = site.regroup(flows, site.HOLD_OUT_GROUPS)
    for caution in trainer.thin_classes(Examples.of(regrouped), [*base.classes, OTHER] if base else []):
        log.warning("%s", caution)
    changed = [name for name in OF_THE_BASE if getattr(settings, name) != getattr(TrainingSettings(), name)]
    if base and changed:
        log.warning("the base model fixes these settings, so they count only with --alone: %s", ", ".join(changed))


def _able_to_say_unknown(model: Model, rng: np.random.Generator) -> Model:
    """The model without the submodels that name everything. If none would be left, it is an error."""
    failed = gain.kinds_that_name_everything(model, rng)
    kept = {kind: submodel for kind, submodel in model.submodels.items() if not {kind, kind.usual} & {*failed}}
    remedy = "add flows labelled `other`, or of more classes, or build on a base model"
    if not kept:
        raise InputError("the labels", f"the model would name every flow and never say unknown; {remedy}")
    for kind in failed:
        log.warning("%s flows are left out, since the model would never say unknown; %s", display_name(kind), remedy)
    return replace(model, submodels=kept)


def _print_tables(outcome: Outcome, liars: list[Liar], stderr: bool) -> None:
    """The services that were left out, and then the gain by class."""
    console = terminal.console(stderr)
    if liars:
        rows = [(TRANSPORT_NAMES[each.service.proto], str(each.service), *each[1:]) for each in liars]
        console.print("Left out, since their shape contradicts their port:")
        console.print(terminal.renderable(Table("Transport|Service|>Flows|Port says|Looks like", rows)), "", sep="\n")
    counts = Counter(outcome.examples.labels.tolist())
    counts[gain.ALL] = len(outcome.examples)
    gains = {each.name: (each.flows, format_figure(each.before), format_figure(each.after)) for each in outcome.gains}
    by_class = [
        (name, counts[name], *gains.get(name, (0, "-", "-")))
        for name in [*sorted(counts.keys() - {gain.ALL}), gain.ALL]
    ]
    if gains:
        console.print(f"Recall of the old model and the new, on flows held out by {outcome.held_out_by}:")
    else:
        console.print("Too few flows to hold any out, so the gain is not known:")
    console.print(terminal.renderable(Table("Class|>Flows|>Held out|>Old|>New", by_class)))


def _warn_after(gains: list[Gain], forgotten: list[str]) -> None:
    if worse := [each.name for each in gains if each.is_loss]:
        log.warning("the new model is worse than the old on held-out flows of: %s", ", ".join(worse))
    if forgotten:
        log.warning(
            "the new model is worse on typical flows of these classes; check the labels: %s", ", ".join(forgotten)
        )
