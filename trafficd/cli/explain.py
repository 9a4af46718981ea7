"""`trafficd explain`."""

from pathlib import Path

import numpy as np

from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.classify import explanation
from trafficd.classify.classifier import Classifier, name_verdicts
from trafficd.classify.codebook import Feature
from trafficd.classify.explanation import Explanation
from trafficd.classify.model import Model
from trafficd.classify.submodel import Submodel
from trafficd.cli import terminal
from trafficd.config import load_config
from trafficd.core.display import Table, display_name, printable
from trafficd.core.endpoints import CLIENT, SERVER
from trafficd.core.errors import InputError
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.rows import Rows
from trafficd.core.sequences import DataPacket, FlowKind, TraitRow, kinds_of
from trafficd.core.verdicts import CLASSIFIED_NAMES, NO_CLASS, UnknownReason, VerdictRow, has_verdict
from trafficd.engine.assembler import FlowAssembler
from trafficd.protocols import TCP, TRANSPORT_NAMES
from trafficd.storage.atomic import atomic_write
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination, check_outputs
from trafficd.storage.paths import STDIO

MAX_RIVALS = 6  # rows, with the winner's; those further down are far behind
STATE_NAMES = ("client match", "server match", "insert", "delete")


def explain(capture: Path, flow: int | None, report: Path | None, config: Path | None, model: Path | None) -> None:
    """Print why one flow got its verdict, and perhaps draw it."""
    settings = load_config(config, model=model)
    check_outputs([Destination(report, FileKind.PAGE)], [capture, config, model])
    classifier = Classifier(Model.load(settings.model), settings.classifier)
    found = _find(capture, flow, FlowAssembler(settings.flows, classifier.model.packet_cap))
    classifier.label(found)
    row, packets = found.rows[0], found.sequences.at(0)
    label, best, confidence, reason = name_verdicts(found.verdicts, classifier.model.classes)[0]

    title = f"Flow {row.id}, {_endpoint(row, CLIENT)} -> {_endpoint(row, SERVER)}: {label}"
    if reason:
        title += f" ({reason})"
    summary, why, tables = "Neither side sent data.", None, {}
    scorer = classifier.scorer(FlowKind(kinds_of(found.sequences.traits)[0]))
    if len(packets) and scorer is None:
        summary = f"The model has learnt no {TRANSPORT_NAMES[row.proto]} flows."
    elif len(packets) and scorer:
        why = explanation.explain(scorer, found.sequences)
        when = _why_reading_stopped(why.verdict, len(packets), why.submodel)
        summary = (
            f"The best class is {best}, with confidence {confidence:.3f} ({scorer.min_confidence:.2f} is needed),"
            f" when {when} after {why.verdict.packets_read} data packets."
        )
        tables = _tables(why, packets, classifier.model.classes)
    if report:
        from trafficd.output.report.explanation import explanation_page

        with atomic_write(report) as out:
            out.file.write(explanation_page(title, summary, why, tables))
    console = terminal.console(stderr=report == STDIO)
    console.print(printable(title), printable(summary), sep="\n")
    for caption, table in tables.values():
        console.print("", caption, "", terminal.renderable(table), sep="\n")


def _find(capture: Path, wanted: int | None, assembler: FlowAssembler) -> FlowBatch:
    """The flow with that id, or else the earliest of the most complete flows, TCP before UDP, as a batch of one."""
    candidates = []
    for flows in assembler.flows(Reader().read_all(find_captures([capture]))):
        rows = flows.rows
        starts, lengths = rows[FlowRow.start], rows[FlowRow.data_packets]
        fitting = np.flatnonzero(has_verdict(rows[FlowRow.proto]) if wanted is None else rows[FlowRow.id] == wanted)
        if len(fitting):
            is_partial = flows.sequences.traits[TraitRow.missed] != UnknownReason.NONE
            flaws = 4 * (lengths < 2) + 2 * is_partial + (rows[FlowRow.proto] != TCP)  # too short is the worst
            i = fitting[np.lexsort((starts[fitting], flaws[fitting]))[0]]
            rank = flaws[i], starts[i], -lengths[i]  # of a long flow's records, the one that has seen most
            candidates.append((rank, flows.take(np.array([i]))))
    if not candidates:
        what = f"{CLASSIFIED_NAMES} flow" if wanted is None else f"flow {wanted}"
        raise InputError(capture, f"it holds no {what}")
    _, found = min(candidates, key=lambda candidate: candidate[0])
    if not has_verdict(found.rows[0].proto):
        cause = f"flow {wanted} is not {CLASSIFIED_NAMES}, and only such flows are labelled"
        raise InputError(capture, cause)
    return found


def _why_reading_stopped(verdict: VerdictRow, packets: int, model: Submodel) -> str:
    if verdict.clear_lead:
        return "it was clearly ahead"
    if verdict.packets_read < packets or packets == model.packet_cap:
        return "the model had read all that it can"
    return "the sequence ended"


def _endpoint(flow: FlowRow, side: int) -> str:
    host, port = flow.address(side), flow.port[side]
    return f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"


def _tables(why: Explanation, packets: Rows[DataPacket], classes: list[str]) -> dict[str, tuple[str, Table]]:
    """A caption and a table under each heading. `classes` are those by which the verdict is numbered."""
    parts = f"prior {why.prior:+z.2f}, length {why.length_score:+z.2f}, total {why.profile_scores[why.profile]:+z.2f}"
    alignment = f"Alignment to profile {why.profile}, in nats over the background: {parts}."
    was_rescored = len(why.submodel.network.scales) and not why.verdict.clear_lead
    by_what = "the profiles and the second pass together" if was_rescored else "the profiles alone"
    return {
        "Packets": ("The data packets that were read.", _packet_table(packets[: why.verdict.packets_read])),
        "Alignment": (alignment, _alignment_table(why.submodel, why)),
        "Runners-up": ("Winner and runners-up, each by its best profile.", _rival_table(why.submodel, why)),
        "Verdict": (f"The verdict, by {by_what}.", _probability_table(why.verdict, classes)),
    }


def _packet_table(packets: Rows[DataPacket]) -> Table:
    rows = [
        (number, "client" if packet.size > 0 else "server", abs(int(packet.size)), f"{packet.gap:.6f}")
        for number, packet in enumerate(packets, 1)
    ]
    return Table(">Packet|From|>Bytes|>Gap (s)", rows)


def _alignment_table(model: Submodel, why: Explanation) -> Table:
    channels = np.flatnonzero(model.codebook.features)
    total = sum(step.score for step in why.path)
    rows = []
    for step in why.path:
        size: int | str = ""
        codewords = ""
        if step.symbol is not None:
            size = int(why.units[step.symbol].size)
            codewords = " ".join(map(str, why.codes[step.symbol, channels]))
        scores = [f"{score:+z.2f}" for score in (*step.emissions[channels], step.transition, step.score)]
        share = f"{step.score / total:z.0%}" if total > 0 else "-"
        rows.append((step.column, STATE_NAMES[step.state], size, codewords, *scores, share))
    features = "".join(f"|>{display_name(Feature(number)).title()}" for number in model.codebook.features[channels])
    return Table(f">Column|State|>Bytes|Codewords{features}|>Move|>Score|>Share", rows)


def _rival_table(model: Submodel, why: Explanation) -> Table:
    of_classes = np.full(len(model.classes) + 1, -np.inf)
    np.maximum.at(of_classes, model.bank.classes, why.profile_scores)
    names, scores = [*model.classes, "(other)", "(background)"], np.append(of_classes, 0)
    ranked = [c for c in np.argsort(-scores)[:MAX_RIVALS] if np.isfinite(scores[c])]
    rows = [(names[c], f"{scores[c]:.2f}", f"{scores.max() - scores[c]:.2f}") for c in ranked]
    return Table("Class|>Score|>Behind", rows)


def _probability_table(verdict: VerdictRow, classes: list[str]) -> Table:
    ranked = zip((verdict.best, *verdict.rivals), (verdict.confidence, *verdict.of_rivals), strict=True)
    rows = [(classes[c], probability) for c, probability in ranked if c != NO_CLASS]
    rows.append(("(none of the classes)", verdict.of_none))
    return Table("Class|>Probability", [(name, f"{probability:.3f}") for name, probability in rows])
