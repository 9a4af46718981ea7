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

from trafficd.anomaly.alerts import Alert
from trafficd.capture import bpf
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.cli import terminal
from trafficd.cli.outputs import report_partial, require_one_stdout
from trafficd.cli.summary import print_summary
from trafficd.config import Config, as_path, load_config
from trafficd.engine import replay as engine
from trafficd.engine.pipeline import Outputs, Sink
from trafficd.engine.setup import Setup
from trafficd.output.alerts import FirstAlerts, fast_line
from trafficd.output.counters import Totals
from trafficd.output.eve import eve_record
from trafficd.storage.atomic import AtomicFile, atomic_write
from trafficd.storage.formats import FileKind
from trafficd.storage.guard import Destination, check_outputs
from trafficd.storage.paths import STDIO, first_with_content, total_size


def replay(
    captures: Sequence[Path], config: Path | None, report: Path | None, scheduler: str | None, **flags: object
) -> None:
    """Check the files and settings, and replay. `flags` override the settings of the same names."""
    settings = load_config(config, **flags)
    eve, fast = as_path(settings.eve), as_path(settings.fast)
    require_one_stdout({"--eve": eve, "--fast": fast, "--report": report})
    if report and scheduler is not None:
        raise click.UsageError("a report is of one sensor's stream, so it cannot be made with --scheduler")
    files = find_captures(captures)
    destinations = Destination(eve), Destination(fast), Destination(report, FileKind.PAGE)
    check_outputs(destinations, [*files, config, as_path(settings.model), as_path(settings.baseline)])
    if settings.filter:
        bpf.compile_filter(settings.filter)
    try:
        _replay(captures, files, settings, (eve, fast, report), scheduler)
    except BrokenPipeError:  # standard output's reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _replay(
    named: Sequence[Path], files: list[Path], settings: Config, paths: Sequence[Path | None], scheduler: str | None
) -> None:
    """`named` is what the user typed, and `paths` are those of EVE, the fast log and the report."""
    alerts, faults = FirstAlerts(), 0
    is_pipe = scheduler is None and not files[0].is_file()
    with ExitStack() as stack:
        advance = stack.enter_context(terminal.progress("Replaying", total_size(files)))
        reader = Reader(first_with_content(paths), advance)
        eve, fast, report = (stack.enter_context(atomic_write(path)) if path else None for path in paths)
        outputs = _outputs(eve, fast, alerts, is_pipe)
        if scheduler is not None:
            totals, faults = _on_cluster(scheduler, files, settings, reader, outputs)
            report_partial(faults, (eve, fast))
        else:
            setup = Setup.load(settings)
            if is_pipe:
                _finish_on_signals(reader)
            if report:
                totals = _with_report(named, files, setup, outputs, reader, alerts, report)
            else:
                totals = engine.replay(files, setup, outputs, reader).totals()
        if outputs.eve:
            outputs.eve(eve_record(totals.time or time.time_ns(), "stats", {"stats": totals.stats}, settings.hostname))
    print_summary(totals, alerts, stderr=STDIO in paths)
    if faults:
        sys.exit(1)


def _outputs(eve: AtomicFile | None, fast: AtomicFile | None, alerts: FirstAlerts, is_pipe: bool) -> Outputs:
    to_fast = _sink(fast, is_pipe) if fast else None

    def on_alert(alert: Alert) -> None:
        alerts.add(alert)
        if to_fast:
            to_fast(fast_line(alert))

    return Outputs(_sink(eve, is_pipe) if eve else None, on_alert)


def _sink(output: AtomicFile, is_pipe: bool) -> Sink:
    """A pipe may never end, so what comes of one is put in place at once."""

    def write(records: bytes | memoryview) -> None:
        output.file.write(records)
        if is_pipe or output.is_in_place:
            output.publish()

    if output.is_in_place:
        output.publish()
    return write


def _finish_on_signals(reader: Reader) -> None:
    """SIGTERM ends a pipe. Ctrl-C reaches its writer too, which may have more to say; a second one stops us."""
    signal.signal(signal.SIGTERM, lambda *_: reader.ended.set())
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))


def _with_report(
    named: Sequence[Path],
    files: Sequence[Path],
    setup: Setup,
    outputs: Outputs,
    reader: Reader,
    alerts: FirstAlerts,
    report: AtomicFile,
) -> Totals:
    """Replay here, and write the page. `alerts` is what the outputs fill."""
    from trafficd.output.report.capture import capture_page  # here, since matplotlib is slow to import
    from trafficd.output.report.digest import Digest

    digest = Digest(setup.ports, setup.config.flows.timeouts.active)
    pipeline, batches = engine.start_replay(files, setup, outputs, reader)
    for flows in batches:
        digest.add(flows)
    totals = pipeline.totals()
    report.file.write(capture_page(named, digest, totals, pipeline.inventory, alerts, reader.warnings))
    return totals


def _on_cluster(
    address: str, files: Sequence[Path], settings: Config, reader: Reader, outputs: Outputs
) -> tuple[Totals, int]:
    """Returns the totals of all folders, and how many files or folders could not be read."""
    from trafficd.tools.cluster.client import connect

    of_folders = []
    with connect(address, files, reader.protected_output, reader.progress) as cluster:
        for result in cluster.replay(files, settings):
            if outputs.eve:
                for records in result.records():
                    outputs.eve(records)
            if result.value:
                of_folders.append(result.value.totals)
                for alert in result.value.alerts:
                    outputs.on_alert(alert)
    if cluster.faults and not any(totals.stats["decoder"]["pkts"] for totals in of_folders):
        sys.exit(1)
    return functools.reduce(Totals.plus, of_folders), cluster.faults
