"""`trafficd label`, `export`, `train` and `evaluate`."""

import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from trafficd import config as settings
from trafficd.capture import reader
from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.cli.terminal import figure
from trafficd.files import (
    STANDARD_STREAM,
    Draft,
    InputError,
    drafting,
    first_existing,
    refuse_overwrite,
    require_page,
    require_writable,
    size_of,
)
from trafficd.records import OTHER
from trafficd.text import Table, counted
from trafficd.training import evaluation, flowfile, sources, trainer
from trafficd.training.examples import Example
from trafficd.training.labels import Labels

log = logging.getLogger(__name__)

CONFUSIONS_SHOWN = 12


def label(captures: Sequence[Path], output: Path) -> None:
    from trafficd.training import tshark

    tshark.require_tshark()
    files = reader.find(captures)
    refuse_overwrite([output], files)
    source = reader.Reader(first_existing([output]))
    for file in files:  # our reader names a bad file's fault better than tshark does
        if not file.is_file() and (file.exists() or str(file) == "-"):
            raise InputError(file, "labels name their capture, so it must be a file")
        for _ in source.read(file):
            pass
    with terminal.progress("Dissecting", len(files)) as advance:
        labels = tshark.write_labels(output, files, advance)
    log.info("%s: %d connections: %s", output, len(labels), counted(Counter(labels)) or "none recognised")


@contextmanager
def reading(
    inputs: Sequence[Path], labels: Path | None, config: settings.Config, packet_cap: int, output: Path | None = None
) -> Iterator[Iterator[Example]]:
    files = sources.find_inputs(inputs, labels)
    refuse_overwrite([output], [*files, labels], archives=True)
    known = Labels(labels) if labels else None
    with terminal.progress("Reading", size_of(files)) as advance:
        connections = sources.Connections(packet_cap, config.flows, reader.Reader(first_existing([output]), advance))
        yield sources.read_examples(files, known, connections)


def export(
    captures: Sequence[Path], labels: Path | None, output: Path, config: Path | None, scheduler: str | None
) -> None:
    chosen, faults = settings.load(config), 0
    refuse_overwrite([output], [config])
    with drafting(output) as draft:
        if scheduler is not None:
            count, faults = _export_on_cluster(scheduler, captures, labels, chosen, output, draft)
            terminal.explain_faults(faults, [draft])
        else:
            with reading(captures, labels, chosen, chosen.training.packet_cap, output) as examples:
                count = flowfile.write(draft.file, output, map(flowfile.encode, flowfile.in_batches(examples)))
    if faults:
        sys.exit(1)
    log.info("%s: %d flows", output, count)
    if output.is_file() and not flowfile.is_flow_file(output):
        log.warning("`train` knows a flow file by its name; end this one in .jsonl or .jsonl.gz")


def _export_on_cluster(
    address: str, captures: Sequence[Path], labels: Path | None, config: settings.Config, output: Path, draft: Draft
) -> tuple[int, int]:
    """How many flows were written, and how many files could not be read."""
    from trafficd.cluster import connect

    files = sources.find_inputs(captures, labels)
    refuse_overwrite([output], [*files, labels])
    known, matched = Labels(labels.absolute()) if labels else None, list[int]()
    with (
        terminal.progress("Reading", size_of(files)) as advance,
        connect(address, files, first_existing([output]), advance) as cluster,
    ):

        def encoded() -> Iterator[bytes]:
            for parcel in cluster.export(files, known, config):
                matched.append(parcel.result or 0)
                yield from parcel.records()

        count = flowfile.write(draft.file, output, encoded())
    if cluster.faults and not count:
        sys.exit(1)
    if known:
        sources.require_match(known, files, sum(matched))
    return count, cluster.faults


def train(inputs: Sequence[Path], labels: Path | None, output: Path, config: Path | None) -> None:
    chosen = settings.load(config)
    require_writable(output)
    with reading(inputs, labels, chosen, chosen.training.packet_cap, output) as read:
        examples = sources.labelled(read, inputs[0])
    for caution in trainer.thin_classes(examples):
        log.warning("%s", caution)
    with terminal.progress("Training", 1) as advance:
        model = trainer.train(examples, chosen.training, advance)
    model.save(output)
    log.info(
        "%s: %d classes in %d profiles, from %d flows",
        output,
        len(model.classes),
        len(model.bank.priors),
        len(examples),
    )


def evaluate(
    inputs: Sequence[Path],
    labels: Path | None,
    model: Path | None,
    folds: int | None,
    as_json: bool,
    report: Path | None,
    config: Path | None,
) -> None:
    chosen = settings.load(config, model=model)
    refuse_overwrite([report], [config, model])
    require_page(report)
    trained = None if folds else Model.load(chosen.model)
    cap = trained.packet_cap if trained else chosen.training.packet_cap
    with reading(inputs, labels, chosen, cap, report) as read:
        examples = sources.labelled(read, inputs[0])
    cautions = [] if trained else trainer.thin_classes(examples)
    if trained:
        spelling = {name.casefold(): name for name in trained.classes}
        examples = replace(examples, labels=np.array([spelling.get(x.casefold(), x) for x in examples.labels.tolist()]))
        foreign = ~np.isin(examples.labels, [*trained.classes, OTHER])
        if foreign.any():
            cautions.append(
                f"not classes of this model, so scored as `other`: {', '.join(np.unique(examples.labels[foreign]))}"
            )
            examples = replace(examples, labels=np.where(foreign, OTHER, examples.labels))
    for caution in cautions:
        log.warning("%s", caution)
    if trained:
        answers = evaluation.answer(trained, examples, chosen)
    else:
        with terminal.progress("Cross-validating", 1) as advance:
            answers = evaluation.cross_validate(examples, folds or 0, chosen, advance)
    scores = evaluation.score(examples, answers)
    tables = _tables(scores)
    if report:
        from trafficd.report.evaluation import page

        how = f"{folds} folds" if folds else Path(chosen.model).name if chosen.model else "the shipped model"
        with drafting(report) as draft:
            draft.file.write(page(f"{inputs[0].name}, by {how}", examples.labels, answers, cautions, *tables))
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        out = terminal.console(stderr=report == STANDARD_STREAM)
        for table in tables:
            if table.rows:
                out.print(terminal.drawn(table), "", sep="\n")


def _tables(scores: dict[str, Any]) -> tuple[Table, Table, Table]:
    columns = ("precision", "recall", "f1", "group_recall")
    rows = [
        (name, c["flows"], c["groups"], *(figure(c[key]) for key in columns)) for name, c in scores["classes"].items()
    ]
    figures = {
        "Accuracy": "accuracy",
        "Macro F1": "macro_f1",
        "Macro F1 of the best class, without rejection": "macro_f1_best",
        "Macro recall by group, classes with 3 groups or more": "macro_recall",
        "Rejection of `other`, by group": "rejection",
        "Right among labels with confidence 0.9 or more": "confident_precision",
    }
    return (
        Table("Class|>Flows|>Groups|>Precision|>Recall|>F1|>Recall by group", rows),
        Table("Confused|With|>Flows", [list(entry.values()) for entry in scores["confusions"][:CONFUSIONS_SHOWN]]),
        Table(f"Over {scores['flows']:,} flows|>", [(name, figure(scores[key])) for name, key in figures.items()]),
    )
