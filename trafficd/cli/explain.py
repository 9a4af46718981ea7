"""`trafficd explain`."""

import ipaddress
from pathlib import Path

import numpy as np

from trafficd import config as settings
from trafficd.assembler import Assembler
from trafficd.capture import reader
from trafficd.classify import explanation
from trafficd.classify.classifier import Classifier, spell
from trafficd.classify.codebook import Feature
from trafficd.classify.explanation import Explanation
from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.files import STANDARD_STREAM, InputError, drafting, refuse_overwrite, require_page
from trafficd.records import CLIENT, SERVER, TCP, Array, Flows, address, spelled, witnessed
from trafficd.text import Table, shown

RUNNERS_UP = 6
STATES = ("client match", "server match", "insert", "delete")


def explain(capture: Path, flow: int | None, report: Path | None, config: Path | None, model: Path | None) -> None:
    chosen = settings.load(config, model=model)
    refuse_overwrite([report], [capture, config, model])
    require_page(report)
    classifier = Classifier(Model.load(chosen.model), chosen.classifier)
    flows = _find(capture, flow, Assembler(chosen.flows, classifier.model.packet_cap))
    row, steps, verdicts = flows.rows[0], flows.sequences.at(0), classifier.label(flows)
    label, best, confidence, reason = spell(verdicts, classifier.model.classes)[0]

    client, server = (_endpoint(address(row.version, row.high[s], row.low[s]), row.port[s]) for s in (CLIENT, SERVER))
    title = f"Flow {row.id}, {client} -> {server}: {label}" + (f" ({reason})" if reason else "")
    summary, why, tables = "Neither side sent data.", None, {}
    if len(steps):
        why, used = explanation.explain(classifier, steps), verdicts[0].used
        when = "it was clearly ahead" if verdicts[0].settled else "the sequence ended"
        summary = (
            f"The best class is {best}, with confidence {confidence:.3f} "
            f"({classifier.judge.min_confidence:.2f} is needed), when {when} after {used} data packets."
        )
        parts = f"prior {why.prior:+z.2f}, length {why.stop:+z.2f}, total {why.profile_scores[why.profile]:+z.2f}"
        tables = {
            "Packets": ("The data packets that were read.", _packets(steps[:used])),
            "Alignment": (
                f"Alignment to profile {why.profile}, in nats over the background: {parts}.",
                _alignment(classifier.model, why),
            ),
            "Runners-up": ("Winner and runners-up, each by its best profile.", _rivals(classifier.model, why)),
        }
    if report:
        from trafficd.report.explanation import page

        with drafting(report) as draft:
            draft.file.write(page(title, summary, classifier.model, why, tables))
    out = terminal.console(stderr=report == STANDARD_STREAM)
    out.print(shown(title), shown(summary), sep="\n")
    for text, table in tables.values():
        out.print("", text, "", terminal.drawn(table), sep="\n")


def _packets(steps: Array) -> Table:
    rows = [
        (i, "client" if size > 0 else "server", abs(size), f"{gap:.6f}")
        for i, (size, gap) in enumerate(steps.tolist(), 1)
    ]
    return Table(">Packet|From|>Bytes|>Gap (s)", rows)


def _alignment(model: Model, why: Explanation) -> Table:
    used, rows = np.flatnonzero(model.codebook.features), []
    total = sum(stage.move + stage.emissions.sum() for stage in why.path)
    for column, state, t, move, emissions in why.path:
        seen = ("", "") if t is None else (int(why.units[t].size), " ".join(map(str, why.codes[t, used])))
        score = move + emissions.sum()
        share = f"{score / total:z.0%}" if total > 0 else "-"
        rows.append((column, STATES[state], *seen, *(f"{x:+z.2f}" for x in (*emissions[used], move, score)), share))
    scores = "".join(f"|>{spelled(Feature(feature)).title()}" for feature in model.codebook.features[used])
    return Table(f">Column|State|>Bytes|Codewords{scores}|>Move|>Score|>Share", rows)


def _rivals(model: Model, why: Explanation) -> Table:
    best_of = np.full(len(model.classes) + 1, -np.inf)
    np.maximum.at(best_of, model.bank.classes, why.profile_scores)
    names, scores = [*model.classes, "(other)", "(background)"], np.append(best_of, 0)
    ranked = [c for c in np.argsort(-scores)[:RUNNERS_UP] if np.isfinite(scores[c])]
    return Table(
        "Class|>Score|>Behind", [(names[c], f"{scores[c]:.2f}", f"{scores.max() - scores[c]:.2f}") for c in ranked]
    )


def _endpoint(host: ipaddress.IPv4Address | ipaddress.IPv6Address, port: int) -> str:
    return f"{host}:{port}" if host.version == 4 else f"[{host}]:{port}"


def _find(capture: Path, wanted: int | None, assembler: Assembler) -> Flows:
    """The flow with that id, or else the earliest of the most complete connections."""
    source, found = reader.Reader(), []
    for rows, sequences in assembler.flows(source.stream(reader.find([capture]))):
        fitting = np.flatnonzero(rows["id"] == wanted if wanted is not None else rows["proto"] == TCP)
        lacking = 2 * (rows["count"] < 2) + (witnessed(rows) != 0)
        for i in fitting[np.lexsort((rows["start"][fitting], lacking[fitting]))][:1]:
            found.append(
                ((lacking[i], rows["start"][i], -rows["count"][i]), Flows(rows[[i]], sequences.take(np.array([i]))))
            )
    if not found:
        raise InputError(capture, "it holds no TCP connection" if wanted is None else f"it holds no flow {wanted}")
    flows = min(found, key=lambda entry: entry[0])[1]
    if flows.rows[0].proto != TCP:
        raise InputError(capture, f"flow {wanted} is not TCP, and only TCP flows are labelled")
    return flows
