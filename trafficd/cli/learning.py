"""`trafficd label`, `export`, `train` and `evaluate`."""

import json
import logging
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
from trafficd.files import InputError, refuse_overwrite, require_writable
from trafficd.records import OTHER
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
    source = reader.Reader([output])
    for file in files:  # our reader names a bad file's fault better than tshark does
        if not file.is_file() and (file.exists() or str(file) == "-"):
            raise InputError(file, "labels name their capture, so it must be a file")
        for _ in source.read(file):
            pass
    with terminal.progress("Dissecting", len(files)) as advance:
        labels = tshark.write_labels(output, files, advance)
    log.info("%s: %d connections: %s", output, len(labels), terminal.counted(Counter(labels)) or "none recognised")


@contextmanager
def _reading(
    inputs: Sequence[Path], labels: Path | None, config: settings.Config, packet_cap: int, output: Path | None = None
) -> Iterator[Iterator[Example]]:
    files = sources.find_inputs(inputs, labels)
    refuse_overwrite([output], [*files, labels], archives=True)
    known = Labels(labels) if labels else None
    with terminal.progress("Reading", terminal.size_of(files)) as advance:
        connections = sources.Connections(packet_cap, config.flows, reader.Reader([output], advance))
        yield sources.read_examples(files, known, connections)


def export(captures: Sequence[Path], labels: Path | None, output: Path, config: Path | None) -> None:
    chosen = settings.load(config)
    refuse_overwrite([output], [config])
    with _reading(captures, labels, chosen, chosen.training.packet_cap, output) as examples:
        count = flowfile.write(output, examples)
    log.info("%s: %d flows", output, count)


def train(inputs: Sequence[Path], labels: Path | None, output: Path, config: Path | None) -> None:
    chosen = settings.load(config)
    require_writable(output)
    with _reading(inputs, labels, chosen, chosen.training.packet_cap, output) as read:
        examples = sources.labelled(read, inputs[0])
    trainer.warn_of_thin_classes(examples)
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
    config: Path | None,
) -> None:
    chosen = settings.load(config, model=model)
    trained = None if folds else Model.load(chosen.model)
    with _reading(inputs, labels, chosen, trained.packet_cap if trained else chosen.training.packet_cap) as read:
        examples = sources.labelled(read, inputs[0])
    if trained:
        spelling = {name.casefold(): name for name in trained.classes}
        examples = replace(examples, labels=np.array([spelling.get(x.casefold(), x) for x in examples.labels.tolist()]))
        foreign = ~np.isin(examples.labels, [*trained.classes, OTHER])
        if foreign.any():
            log.warning(
                "not classes of this model, so scored as `other`: %s", ", ".join(np.unique(examples.labels[foreign]))
            )
            examples = replace(examples, labels=np.where(foreign, OTHER, examples.labels))
        answers = evaluation.answer(trained, examples, chosen)
    else:
        trainer.warn_of_thin_classes(examples)
        with terminal.progress("Cross-validating", 1) as advance:
            answers = evaluation.cross_validate(examples, folds or 0, chosen, advance)
    scores = evaluation.score(examples, answers)
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        _show(scores)


def _show(scores: dict[str, Any]) -> None:
    out, columns = terminal.console(), ("precision", "recall", "f1", "group_recall")
    rows = [
        (name, c["flows"], c["groups"], *(figure(c[key]) for key in columns)) for name, c in scores["classes"].items()
    ]
    out.print(terminal.table("Class|>Flows|>Groups|>Precision|>Recall|>F1|>Recall by group", rows), "")
    if confusions := scores["confusions"][:CONFUSIONS_SHOWN]:
        out.print(terminal.table("Confused|With|>Flows", (list(entry.values()) for entry in confusions)), "")
    figures = {
        "Accuracy": "accuracy",
        "Macro F1": "macro_f1",
        "Macro F1 of the best class, without rejection": "macro_f1_best",
        "Macro recall by group, classes with 3 groups or more": "macro_recall",
        "Rejection of `other`, by group": "rejection",
        "Right among labels with confidence 0.9 or more": "confident_precision",
    }
    out.print(
        terminal.table(
            f"Over {scores['flows']:,} flows|>", ((name, figure(scores[key])) for name, key in figures.items())
        )
    )
