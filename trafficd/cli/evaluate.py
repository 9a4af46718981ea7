"""`trafficd evaluate`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.cli.inputs import LabelledInputs
from trafficd.cli.outputs import require_one_stdout
from trafficd.config import Config, load_config
from trafficd.core.display import Table, format_figure
from trafficd.core.errors import InputError
from trafficd.core.sequences import FlowKind
from trafficd.core.verdicts import CONFIDENT
from trafficd.storage.atomic import PUBLIC, atomic_write
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination
from trafficd.storage.paths import STDIO
from trafficd.training import evaluation, lesson, site, trainer
from trafficd.training.evaluation import ENOUGH_GROUPS, Answers
from trafficd.training.examples import Examples

log = logging.getLogger(__name__)

MAX_CONFUSIONS = 12  # that a table shows; --json has them all


def evaluate(
    inputs: Sequence[Path],
    labels: Sequence[Path],
    model: Path | None,
    folds: int | None,
    as_json: bool,
    report: Path | None,
    config: Path | None,
) -> None:
    """Print the scores of a model, or of the training recipe by cross-validation."""

    require_one_stdout({"--json": STDIO if as_json else None, "--report": report})
    settings = load_config(config, model=model)
    found = LabelledInputs(inputs, labels, Destination(report, FileKind.PAGE), [config, model])
    if folds:
        method = f"{folds} folds"
        examples, answers, cautions = _cross_validate(found, settings, folds, Model.load(model) if model else None)
    else:
        method = Path(settings.model).name if settings.model else "the shipped model"
        examples, answers, cautions = _apply_model(found, settings)

    scores = evaluation.score(examples, answers)
    tables = _tables(scores)
    if report:
        from trafficd.output.report.evaluation import evaluation_page

        title = f"{inputs[0].name}, by {method}"
        with atomic_write(report, PUBLIC) as out:
            together = examples.is_scored_together
            out.file.write(evaluation_page(title, examples.labels[together], answers.take(together), cautions, tables))
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        console = terminal.console(stderr=report == STDIO)
        for table in tables:
            if table.rows:
                console.print(terminal.renderable(table), "", sep="\n")


def _cross_validate(
    inputs: LabelledInputs, settings: Config, folds: int, base: Model | None
) -> tuple[Examples, Answers, list[str]]:
    """The examples, the answers, and what the user has been warned of."""
    flows = inputs.read_usable(settings.flows, base.packet_cap if base else settings.training.packet_cap)
    flows = lesson.prepare(flows, base, np.random.default_rng(settings.training.seed))
    regrouped, held_out_by = site.regroup(flows, folds)
    examples = Examples.of(regrouped)
    cautions = trainer.thin_classes(examples, base.classes if base else [])
    if regrouped is not flows:
        cautions.append(f"too few captures, so folds are by {held_out_by}; other networks will be harder")
    for caution in cautions:
        log.warning("%s", caution)
    with terminal.progress("Cross-validating", 1) as advance:
        return examples, evaluation.cross_validate(regrouped, folds, settings, base, advance), cautions


def _apply_model(inputs: LabelledInputs, settings: Config) -> tuple[Examples, Answers, list[str]]:
    """The examples, the answers, and what the user has been warned of."""
    model = Model.load(settings.model)
    examples, cautions = Examples.of(inputs.read_usable(settings.flows, model.packet_cap)), []
    is_known = np.isin(examples.kinds, [kind for kind in FlowKind if model.classes_on(kind.proto)])
    if not is_known.any():
        raise InputError(settings.model, "the model has learnt no flows of this transport")
    if not is_known.all():
        cautions.append(f"left out, since the model has not learnt their transport: {(~is_known).sum():,} flows")
    examples, lost, foreign = evaluation.in_terms_of(model, examples.take(is_known))
    if lost:
        cautions.append(f"this model lacks these protocols, so all their flows count as missed: {', '.join(lost)}")
    if foreign:
        cautions.append(f"not classes of this model, so scored as `other`: {', '.join(foreign)}")
    for caution in cautions:
        log.warning("%s", caution)
    return examples, evaluation.answer(model, examples, settings), cautions


def _tables(scores: dict[str, Any]) -> tuple[Table, Table, Table, Table]:
    """Of the classes, the confusions, the totals and, if there are several, the kinds of flow."""
    columns = ("precision", "recall", "f1", "group_recall")
    classes = [
        (name, its["flows"], its["groups"], *(format_figure(its[key]) for key in columns))
        for name, its in scores["classes"].items()
    ]
    confusions = [list(entry.values()) for entry in scores["confusions"][:MAX_CONFUSIONS]]
    totals = {
        "Accuracy": "accuracy",
        "Macro F1": "macro_f1",
        "Macro F1 of the best class, without rejection": "macro_f1_best",
        f"Macro recall by group, classes with {ENOUGH_GROUPS} groups or more": "macro_recall",
        "Rejection of `other`, by group": "rejection",
        f"Right among labels with confidence {CONFIDENT} or more": "confident_precision",
    }
    kinds = [
        (kind, its["flows"], *(format_figure(its[key]) for key in ("accuracy", "macro_recall", "rejection")))
        for kind, its in scores["kinds"].items()
    ]
    return (
        Table("Class|>Flows|>Groups|>Precision|>Recall|>F1|>Recall by group", classes),
        Table("Confused|With|>Flows", confusions),
        Table(
            f"Over {scores['flows']:,} flows|>", [(name, format_figure(scores[key])) for name, key in totals.items()]
        ),
        Table("Kind|>Flows|>Accuracy|>Macro recall|>Rejection", kinds if len(kinds) > 1 else []),
    )
