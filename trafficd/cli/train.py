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
    settings, on_stderr = load_config(config), STDIO in (output, unknown_groups)
    found = LabelledInputs(
        inputs, labels, Destination(output, FileKind.ARCHIVE), [config], [Destination(unknown_groups)]
    )
    if unknown_groups:
        unknown.refuse_to_replace_names(unknown_groups)
    old, rng = Model.load(model), np.random.default_rng(settings.training.seed)
    flows, liars = _read(found, old, settings, trust_ports, rng)
    _print_liars(liars, on_stderr)
    if not any(flow.label for flow in flows):
        _list_unknown(flows, old, unknown_groups, rng)
        if trust_ports:
            raise InputError(inputs[0], "no flow is on a well-known port that can be believed, so no model was written")
    labelled = sources.usable(flows, inputs[0])

    names_services = trust_ports or bool(found.labels and found.labels.of_services)
    if not (alone or names_services) and lesson.is_another_task(old, labelled):
        log.info("no label is a class of the base model, so training alone")
        alone = True
    _check_before(labelled, None if alone else old, settings.training, by_folder=not (labels or trust_ports))
    with terminal.progress("Training", 1) as advance:
        outcome = lesson.learn(flows, old, alone, settings.training, advance)
    new = _able_to_say_unknown(outcome.model, rng)
    new.save(output)
    counts = len(new.classes), new.profiles, len(outcome.examples)
    log.info("%s: %d classes in %d profiles, from %d flows", output, *counts)

    _list_unknown(flows, new, unknown_groups, rng)
    _print_gains(outcome, on_stderr)
    _warn_after(outcome._replace(model=new), [] if alone else gain.forgotten_classes(old, new, rng))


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


def _check_before(flows: Sequence[Example], base: Model | None, settings: TrainingSettings, by_folder: bool) -> None:
    """Warn of what may spoil the lesson. A folder's name that has become the label of everything is an error."""
    regrouped, _ = site.regroup(lesson.prepare(flows, base, np.random.default_rng(0)), site.HOLD_OUT_GROUPS)
    examples = Examples.of(regrouped)
    if base:
        for name, others in gain.contradicted_labels(base, examples).items():
            if by_folder and flows[0].key and (examples.labels == name).all():
                cause = f"this folder's name would label flows that look like {', '.join(others)}"
                raise InputError(name, f"{cause}; give --labels or --trust-ports, or a folder for each class")
            log.warning("most flows labelled %s look like %s; check the labels", name, ", ".join(others))
        if changed := [name for name in OF_THE_BASE if getattr(settings, name) != getattr(TrainingSettings(), name)]:
            log.warning("the base model fixes these settings, so they count only with --alone: %s", ", ".join(changed))
    for caution in trainer.thin_classes(examples, [*base.classes, OTHER] if base else []):
        log.warning("%s", caution)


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


def _list_unknown(flows: Sequence[Example], model: Model, path: Path | None, rng: np.random.Generator) -> None:
    """Write the groups of the unlabelled flows that the model cannot name, if they were asked for."""
    if not path:
        return
    groups = unknown.group_unknown([flow for flow in flows if not flow.label], model, rng)
    with atomic_write(path) as out:
        out.file.write(unknown.format_groups(groups))
    if groups:
        log.info("%s: %d groups of unknown flows; fill in their labels, and give it to --labels", path, len(groups))
    elif any(flow.key for flow in flows):
        log.info("%s: no service without a label stays unknown", path)
    else:
        log.warning("%s: flow files hold no addresses, so their flows cannot be grouped", path)


def _print_liars(liars: list[Liar], stderr: bool) -> None:
    if liars:
        console = terminal.console(stderr)
        rows = [(TRANSPORT_NAMES[each.service.proto], str(each.service), *each[1:]) for each in liars]
        console.print("Left out, since their shape contradicts their port:")
        console.print(terminal.renderable(Table("Transport|Service|>Flows|Port says|Looks like", rows)), "", sep="\n")


def _print_gains(outcome: Outcome, stderr: bool) -> None:
    console, counts = terminal.console(stderr), dict(sorted(Counter(outcome.examples.labels.tolist()).items()))
    counts[gain.ALL] = len(outcome.examples)
    gains = {each.name: (each.flows, format_figure(each.before), format_figure(each.after)) for each in outcome.gains}
    if gains:
        console.print(f"Recall of the old model and the new, on flows held out by {outcome.held_out_by}:")
    else:
        console.print("Too few flows to hold any out, so the gain is not known:")
    rows = [(name, count, *gains.get(name, (0, "-", "-"))) for name, count in counts.items()]
    console.print(terminal.renderable(Table("Class|>Flows|>Held out|>Old|>New", rows)))


def _warn_after(outcome: Outcome, forgotten: list[str]) -> None:
    if missing := sorted(set(outcome.examples.labels.tolist()) - {*outcome.model.classes, OTHER}):
        log.warning("not learnt, for want of whole connections or of enough UDP flows: %s", ", ".join(missing))
    if worse := [each.name for each in outcome.gains if each.is_loss]:
        log.warning("the new model is worse than the old on held-out flows of: %s", ", ".join(worse))
    if forgotten:
        log.warning("the new model is worse on typical flows of these; check the labels: %s", ", ".join(forgotten))
