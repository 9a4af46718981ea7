"""The arguments and options that several commands share."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import click

from trafficd.capture.interfaces import ANY, local_interfaces
from trafficd.config import MAX_WORKERS
from trafficd.core.errors import InputError

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)  # the commands name a fault better than click


def complete_interface(_context: object, _option: object, begun: str) -> list[str]:
    """For the shell: the interfaces whose names begin so."""
    return [name for name in (ANY, *local_interfaces()) if name.startswith(begun)]


def complete_class(context: click.Context, _option: object, begun: str) -> list[str]:
    """For the shell: the model's classes whose names begin so."""
    from trafficd.classify.model import Model

    with suppress(InputError, OSError):
        return [name for name in Model.load(context.params.get("model")).classes if name.startswith(begun)]
    return []


captures = click.argument("captures", nargs=-1, required=True, type=FILE, metavar="CAPTURE...")
inputs = click.argument("inputs", nargs=-1, required=True, type=FILE, metavar="INPUT...")
config = click.option("--config", type=FILE, metavar="FILE", help="Settings in YAML; only the keys that change.")
model = click.option("--model", type=FILE, metavar="FILE", help="A model from `train`, instead of the shipped one.")
labels = click.option(
    "--labels",
    type=FILE,
    multiple=True,
    metavar="PATH",
    help="CSV, Zeek conn.log or Suricata EVE, or a folder of them. May be repeated.",
)
eve = click.option("--eve", type=FILE, metavar="PATH|-", help="Write EVE records here; - is standard output.")
fast = click.option("--fast", type=FILE, metavar="PATH|-", help="Write alerts here in Snort's fast format.")
baseline = click.option("--baseline", type=FILE, metavar="FILE", help="A site's own, instead of the shipped one.")
bpf = click.option("--filter", metavar="BPF", help="Take only the packets that match, as in tcpdump.")
workers = click.option(
    "--workers", type=click.IntRange(1, MAX_WORKERS), metavar="N", help="Share the flows among N cores."
)
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")
report = click.option("--report", type=FILE, metavar="FILE.html", help="Write a self-contained page here.")
interfaces = click.option(
    "-i",
    "--interface",
    "interfaces",
    multiple=True,
    metavar="IFACE",
    shell_complete=complete_interface,
    help="May be repeated.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")


def output(what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """The required option that says where this goes."""
    return click.option("--output", "-o", required=True, type=FILE, metavar="FILE", help=f"Where to write {what}.")
