"""The `trafficd` command: its start, its messages and its exit status. `commands` declares the subcommands."""

import logging
import sys

from trafficd.cli import commands, process
from trafficd.core.display import printable
from trafficd.core.errors import InputError, describe


class _StderrHandler(logging.Handler):
    """One line for each message. It looks up standard error each time, since a progress bar replaces that."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "warning: " if record.levelno == logging.WARNING else ""
        print(f"trafficd: {level}{printable(record.getMessage())}", file=sys.stderr, flush=True)


def main() -> None:
    """Exits with 0 when done, 1 for bad input or a failure, and 2 for bad usage."""
    process.prepare()
    process.exit_in_order_on_signals()
    log = logging.getLogger("trafficd")
    log.setLevel(logging.INFO)
    log.addHandler(_StderrHandler())
    try:
        commands.trafficd(prog_name="trafficd")
    except (InputError, OSError, MemoryError) as error:
        log.error("%s", describe(error))
        sys.exit(1)
    finally:
        process.prepare_to_exit()
