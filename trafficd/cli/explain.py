"""`trafficd explain`."""

import ipaddress
from pathlib import Path

import numpy as np

from trafficd import config as settings
from trafficd.assembler import Assembler
from trafficd.capture import reader
from trafficd.classify import explanation
from trafficd.classify.classifier import Classifier
from trafficd.classify.codebook import Feature
from trafficd.classify.model import Model
from trafficd.cli import printable, terminal
from trafficd.files import InputError
from trafficd.records import CLIENT, SERVER, TCP, Flows, Reason, address, spelled, witnessed

RUNNERS_UP = 6
STATES = ("client match", "server match", "insert", "delete")


def explain(capture: Path, flow: int | None, config: Path | None, model: Path | None) -> None:
    chosen = settings.load(config, model=model)
    classifier = Classifier(Model.load(chosen.model), chosen.classifier)
    flows = _find(capture, flow, Assembler(chosen.flows, classifier.model.packet_cap))
    row, steps, verdicts = flows.rows[0], flows.sequences.at(0), classifier.label(flows)
    out, verdict, classes = terminal.console(), verdicts[0], classifier.model.classes

    client, server = (_endpoint(address(row.version, row.high[s], row.low[s]), row.port[s]) for s in (CLIENT, SERVER))
    reason = f" ({spelled(Reason(verdict.reason))})" if verdict.reason else ""
    out.print(f"Flow {row.id}, {client} -> {server}: {printable(classifier.names(verdicts)[0])}{reason}")
    if not len(steps):
        return
    when = "it was clearly ahead" if verdict.settled else "the sequence ended"
    out.print(
        f"The best class is {printable(classes[verdict.best])}, with confidence {verdict.confidence:.3f} "
        f"({classifier.judge.min_confidence:.2f} is needed), when {when} after {verdict.used} data packets.\n"
    )
    sizes, gaps = steps["size"].tolist(), steps["gap"].tolist()
    packets = [
        (i + 1, "client" if sizes[i] > 0 else "server", abs(sizes[i]), f"{gaps[i]:.6f}") for i in range(verdict.used)
    ]
    out.print(terminal.table(">Packet|From|>Bytes|>Gap (s)", packets), "")

    why = explanation.explain(classifier, steps)
    _show_alignment(classifier.model, why)
    best_of = np.full(len(classes) + 1, -np.inf)
    np.maximum.at(best_of, classifier.model.bank.classes, why.profile_scores)
    names, scores = [*classes, "(other)", "(background)"], np.append(best_of, 0)
    ranked = [c for c in np.argsort(-scores)[:RUNNERS_UP] if np.isfinite(scores[c])]
    out.print("Winner and runners-up, each by its best profile:\n")
    out.print(
        terminal.table(
            "Class|>Score|>Behind", ((names[c], f"{scores[c]:.2f}", f"{scores.max() - scores[c]:.2f}") for c in ranked)
        )
    )


def _show_alignment(model: Model, why: explanation.Explanation) -> None:
    out, used = terminal.console(), np.flatnonzero(model.codebook.features)
    features = [spelled(Feature(feature)) for feature in model.codebook.features[used]]
    total, rows = why.profile_scores[why.profile], []
    for column, state, t, move, emissions in why.path:
        seen = ("", "") if t is None else (int(why.units[t].size), " ".join(map(str, why.codes[t, used])))
        score = move + emissions.sum()
        share = f"{score / total:.0%}" if total > 0 else "-"
        rows.append((column, STATES[state], *seen, *(f"{x:+.2f}" for x in (*emissions[used], move, score)), share))
    parts = f"prior {why.prior:+.2f}, length {why.stop:+.2f}, total {total:+.2f}"
    out.print(f"Alignment to profile {why.profile}, in nats over the background: {parts}.\n")
    scores = "".join(f"|>{name.title()}" for name in features)
    out.print(terminal.table(f">Column|State|>Bytes|Codewords{scores}|>Move|>Score|>Share", rows), "")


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
