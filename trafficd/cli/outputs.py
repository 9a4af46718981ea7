"""What commands with several or partial outputs share."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path

import click

from trafficd.core.errors import InputError
from trafficd.storage import guard
from trafficd.storage.atomic import AtomicFile

log = logging.getLogger(__name__)


def require_one_stdout(outputs: Mapping[str, Path | None]) -> None:
    """The guard's check, as an error of usage."""
    try:
        guard.require_one_stdout(outputs)
    except InputError as error:
        raise click.UsageError(str(error)) from error


def report_partial(faults: int, outputs: Iterable[AtomicFile | None]) -> None:
    """After a cluster has passed over bad files, which were named as they came: say so, and spare earlier results."""
    if faults:
        log.error("%d of the inputs could not be read; the result is that of the rest", faults)
        for output in outputs:
            if output and (name := output.mark_partial()):
                log.error("it is in %s, since a partial result replaces no file", name)
