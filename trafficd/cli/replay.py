"""`trafficd replay`."""

import os
import signal
import sys
from contextlib import ExitStack
from pathlib import Path

import click

from trafficd import config as settings
from trafficd.capture import bpf, reader
from trafficd.cli import terminal
from trafficd.cli.summary import ShownAlerts, summarise
from trafficd.files import STANDARD_STREAM, Draft, drafting, refuse_overwrite
from trafficd.pipeline import Outputs, Pipeline, Sink
from trafficd.setup import Setup


def replay(captures: tuple[Path, ...], config: Path | None, **flags: object) -> None:
    chosen = settings.load(config, **flags)
    paths = [settings.path(chosen.eve), settings.path(chosen.fast)]
    if paths == [STANDARD_STREAM] * 2:
        raise click.UsageError("--eve and --fast cannot both be standard output")
    files = reader.find(captures)
    refuse_overwrite(paths, [*files, config, settings.path(chosen.model), settings.path(chosen.baseline)])
    if chosen.filter:
        bpf.compile_filter(chosen.filter)
    setup, shown = Setup.load(chosen), ShownAlerts()
    try:
        with ExitStack() as stack:
            source = reader.Reader(paths, stack.enter_context(terminal.progress("Replaying", terminal.size_of(files))))
            streaming = not files[0].is_file()
            eve, fast = (_sink(stack.enter_context(drafting(path)), streaming) if path else None for path in paths)
            pipeline = Pipeline(setup, source.interfaces, Outputs(eve, fast, shown.add))
            if streaming:
                _outlast_one_interrupt()
            pipeline.run(bpf.filtered(source.stream(files), chosen.filter))
            pipeline.write_stats()
        summarise(pipeline, shown, stderr=STANDARD_STREAM in paths)
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _outlast_one_interrupt() -> None:
    """Ctrl-C reaches a pipe's writer too, so let it end the pipe. If it does not, a second one stops us."""
    signal.signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.default_int_handler))


def _sink(draft: Draft, streaming: bool) -> Sink:
    def write(records: bytes | memoryview) -> None:
        draft.file.write(records)
        if streaming:  # a pipe may never end
            draft.publish()

    return write
