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
from trafficd.capture import bpf, reader
from trafficd.cli import terminal
from trafficd.cli.summary import summarise
from trafficd.config import Config
from trafficd.files import STANDARD_STREAM, Draft, drafting, first_existing, refuse_overwrite, require_page, size_of
from trafficd.output.alerts import FirstAlerts, fast_line
from trafficd.output.eve import record
from trafficd.output.tally import Totals
from trafficd.pipeline import Outputs, Sink
from trafficd.replay import Replay
from trafficd.setup import Setup


def replay(
    captures: tuple[Path, ...], config: Path | None, report: Path | None, scheduler: str | None, **flags: object
) -> None:
    chosen = settings.load(config, **flags)
    paths = [settings.path(chosen.eve), settings.path(chosen.fast), report]
    if paths.count(STANDARD_STREAM) > 1:
        raise click.UsageError("only one of --eve, --fast and --report can be standard output")
    if report and scheduler is not None:
        raise click.UsageError("a report is of one sensor's stream, so it cannot be made with --scheduler")
    files = reader.find(captures)
    refuse_overwrite(paths, [*files, config, settings.path(chosen.model), settings.path(chosen.baseline)])
    require_page(report)
    if chosen.filter:
        bpf.compile_filter(chosen.filter)
    setup, alerts = Setup.load(chosen), FirstAlerts()
    try:
        with ExitStack() as stack:
            advance = stack.enter_context(terminal.progress("Replaying", size_of(files)))
            source = reader.Reader(first_existing(paths), advance)
            eve, fast, page = (stack.enter_context(drafting(path)) if path else None for path in paths)
            if streaming := scheduler is None and not files[0].is_file():
                _finish_on_signals(source)
            outputs = _outputs(eve, fast, alerts, streaming)
            if scheduler is not None:
                totals, faults = _on_cluster(scheduler, files, chosen, source, outputs)
                terminal.explain_faults(faults, (eve, fast))
            else:
                run = Replay(*files, config=setup, on_alert=outputs.alert, on_records=outputs.eve, reader=source)
                totals, faults = _here(captures, run, alerts, page), 0
            if outputs.eve:
                outputs.eve(record(totals.time or time.time_ns(), "stats", {"stats": totals.stats}, chosen.hostname))
        summarise(totals, alerts, stderr=STANDARD_STREAM in paths)
        if faults:
            sys.exit(1)
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _outputs(eve: Draft | None, fast: Draft | None, alerts: FirstAlerts, streaming: bool) -> Outputs:
    to_eve, to_fast = (_sink(draft, streaming) if draft else None for draft in (eve, fast))

    def on_alert(alert: Alert) -> None:
        alerts.add(alert)
        if to_fast:
            to_fast(fast_line(alert))

    return Outputs(to_eve, on_alert)


def _here(captures: Sequence[Path], run: Replay, alerts: FirstAlerts, report: Draft | None) -> Totals:
    if report:
        from trafficd.report.capture import page

        report.file.write(page(captures, run, alerts))
    else:
        run.run()
    return run.pipeline.totals()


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
    if cluster.faults and not any(totals.stats["decoder"]["pkts"] for totals in every):
        sys.exit(1)
    return functools.reduce(Totals.plus, every), cluster.faults


def _finish_on_signals(source: reader.Reader) -> None:
    """SIGTERM ends a pipe. Ctrl-C reaches its writer too, which may have more to say; a second one stops us."""
    signal.signal(signal.SIGTERM, lambda *_: source.ended.set())
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))


def _sink(draft: Draft, streaming: bool) -> Sink:
    def write(records: bytes | memoryview) -> None:
        draft.file.write(records)
        if streaming:  # a pipe may never end
            draft.publish()

    return write
