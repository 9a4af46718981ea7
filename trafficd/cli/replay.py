"""`trafficd replay`."""

import functools
import os
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import click

from trafficd import config as settings
from trafficd.anomaly.alerts import Alert
from trafficd.anomaly.baseline import Baseline
from trafficd.capture import bpf, reader
from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.cli.summary import summarise
from trafficd.config import Config
from trafficd.files import STANDARD_STREAM, Draft, drafting, first_existing, refuse_overwrite
from trafficd.output.alerts import FirstAlerts, fast_line
from trafficd.output.eve import record
from trafficd.output.tally import Totals
from trafficd.pipeline import Outputs, Sink
from trafficd.replay import Replay


def replay(
    captures: tuple[Path, ...], config: Path | None, report: Path | None, scheduler: str | None, **flags: object
) -> None:
    chosen = settings.load(config, **flags)
    paths = [settings.path(chosen.eve), settings.path(chosen.fast), report]
    if paths.count(STANDARD_STREAM) > 1:
        raise click.UsageError("only one of --eve, --fast and --report can be standard output")
    if report and scheduler:
        raise click.UsageError("a report is of one sensor's stream, so it cannot be made with --scheduler")
    files = reader.find(captures)
    refuse_overwrite(paths, [*files, config, settings.path(chosen.model), settings.path(chosen.baseline)])
    if chosen.filter:
        bpf.compile_filter(chosen.filter)
    model, baseline = Model.load(chosen.model), Baseline.load(chosen.baseline)
    alerts, streaming, faults = FirstAlerts(), not (scheduler or files[0].is_file()), 0
    try:
        with ExitStack() as stack:
            advance = stack.enter_context(terminal.progress("Replaying", terminal.size_of(files)))
            source = reader.Reader(first_existing(paths), advance)
            *logs, page = (stack.enter_context(drafting(path)) if path else None for path in paths)
            eve, fast = (_sink(draft, streaming) if draft else None for draft in logs)

            def on_alert(alert: Alert) -> None:
                alerts.add(alert)
                if fast:
                    fast(fast_line(alert))

            if streaming:
                _outlast_one_interrupt()
            if scheduler:
                totals, faults = _on_cluster(scheduler, files, chosen, source, Outputs(eve, on_alert))
                terminal.explain_faults(faults, logs)
            else:
                run = Replay(
                    *files,
                    model=model,
                    baseline=baseline,
                    config=chosen,
                    on_alert=on_alert,
                    on_records=eve,
                    reader=source,
                )
                if page:
                    page.file.write(_report(captures, run, source, alerts))
                else:
                    run.run()
                totals = run.pipeline.totals()
            if eve:
                eve(record(totals.time or time.time_ns(), "stats", {"stats": totals.stats}, chosen.hostname))
        summarise(totals, alerts, stderr=STANDARD_STREAM in paths)
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    if faults:
        sys.exit(1)


def _report(captures: Sequence[Path], run: Replay, source: reader.Reader, alerts: FirstAlerts) -> bytes:
    from trafficd.report.capture import page
    from trafficd.report.digest import Digest

    digest, warn = Digest(run.pipeline.setup.model.classes), source.warn
    source.warn = lambda text: [listener(text) for listener in (warn, digest.warn)]
    for flows in run.batches():
        digest.add(flows)
    return page(captures, digest, alerts, run.pipeline.totals(), run.pipeline.inventory)


def _on_cluster(
    address: str, files: Sequence[Path], config: Config, source: reader.Reader, outputs: Outputs
) -> tuple[Totals, int]:
    """The totals of all folders, and how many files or folders could not be read."""
    from trafficd.cluster import connect

    every = []
    with connect(address, files, source.precious, source.progress) as cluster:
        for parcel in cluster.replay(files, config):
            for records in parcel.records():
                if outputs.eve:
                    outputs.eve(records)
            if parcel.result:
                every.append(parcel.result[0])
                for alert in parcel.result[1]:
                    outputs.alert(alert)
    if not every:
        sys.exit(1)
    return functools.reduce(Totals.plus, every), cluster.faults


def _outlast_one_interrupt() -> None:
    """Ctrl-C reaches a pipe's writer too, so let it end the pipe. If it does not, a second one stops us."""
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))


def _sink(draft: Draft, streaming: bool) -> Sink:
    def write(records: bytes | memoryview) -> None:
        draft.file.write(records)
        if streaming:  # a pipe may never end
            draft.publish()

    return write
