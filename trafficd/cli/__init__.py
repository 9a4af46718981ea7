"""The `trafficd` command. Each subcommand imports its work only when it runs, so that help is instant."""

import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from trafficd.cli import process
from trafficd.files import STANDARD_STREAM, InputError, describe
from trafficd.text import shown

FILE = click.Path(path_type=Path, allow_dash=True, readable=False)


def _interfaces(_context: object, _option: object, begun: str) -> list[str]:
    return [name for name in ("any", *dict(socket.if_nameindex()).values()) if name.startswith(begun)]


def _classes(context: click.Context, _option: object, begun: str) -> list[str]:
    from trafficd.classify.model import Model

    with suppress(InputError, OSError):
        return [name for name in Model.load(context.params.get("model")).classes if name.startswith(begun)]
    return []


captures = click.argument("captures", nargs=-1, required=True, type=FILE, metavar="CAPTURE...")
inputs = click.argument("inputs", nargs=-1, required=True, type=FILE, metavar="INPUT...")
config = click.option("--config", type=FILE, metavar="FILE", help="Settings in YAML; only the keys that change.")
model = click.option("--model", type=FILE, metavar="FILE", help="A model from `train`, instead of the shipped one.")
labels = click.option("--labels", type=FILE, metavar="FILE", help="CSV, Zeek conn.log or Suricata EVE.")
eve = click.option("--eve", type=FILE, metavar="PATH|-", help="Write EVE records here; - is standard output.")
fast = click.option("--fast", type=FILE, metavar="PATH|-", help="Write alerts here in Snort's fast format.")
baseline = click.option("--baseline", type=FILE, metavar="FILE", help="A site's own, instead of the shipped one.")
bpf = click.option("--filter", metavar="BPF", help="Take only the packets that match, as in tcpdump.")
workers = click.option("--workers", type=click.IntRange(1, 64), metavar="N", help="Share the flows among N cores.")
scheduler = click.option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")
report = click.option("--report", type=FILE, metavar="FILE.html", help="Write a self-contained page here.")
interfaces = click.option(
    "-i",
    "--interface",
    "interfaces",
    multiple=True,
    metavar="IFACE",
    shell_complete=_interfaces,
    help="May be repeated.",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables.")


def output(what: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option("--output", "-o", required=True, type=FILE, metavar="FILE", help=f"Where to write {what}.")


def example(*commands: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


@click.group(
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    epilog=example(
        "trafficd replay day.pcap --report day.html",
        "trafficd replay --help",
        'eval "$(_TRAFFICD_COMPLETE=bash_source trafficd)"   # shell completion; or zsh_source',
    ),
)
@click.version_option(package_name="trafficd", prog_name="trafficd")
def trafficd() -> None:
    """Name the protocol of each TCP connection from packet sizes and timing alone."""


@trafficd.command(
    epilog=example(
        "trafficd replay day.pcap --report day.html",
        "trafficd replay rotated/ --eve eve.json --workers 4",
        "trafficd replay archive/ --eve eve.json --scheduler tcp://10.0.0.1:8786",
        "tcpdump -U -w - | trafficd replay - --eve -",
    )
)
@captures
@config
@model
@baseline
@eve
@fast
@bpf
@workers
@report
@scheduler
def replay(**options: Any) -> None:
    """Label the flows in captures, and raise alerts.

    Files and folders are read as one sensor's stream, in time order; - reads a pipe.
    With --scheduler, each folder is another sensor's stream.
    """
    from trafficd.cli.replay import replay

    replay(**options)


@trafficd.command(
    epilog=example("trafficd run -i eth0 --eve eve.json", "trafficd run -i eth1 -i eth2 --filter 'not port 22'")
)
@interfaces
@click.argument("more", nargs=-1, metavar="")
@config
@model
@baseline
@eve
@fast
@bpf
@workers
def run(more: tuple[str, ...], **options: Any) -> None:
    """Capture live, until stopped.

    EVE goes to standard output unless told otherwise. SIGHUP reopens the logs and reloads.
    """
    from trafficd.cli.service import run

    run(**options | {"interfaces": options["interfaces"] + more})


@trafficd.command(epilog=example("trafficd check --config /etc/trafficd/trafficd.yaml"))
@config
@model
@baseline
@bpf
def check(**options: Any) -> None:
    """Validate the settings, model, baseline and filter."""
    from trafficd.cli.service import check

    check(**options)


@trafficd.command("install-service", epilog=example("sudo /opt/trafficd/bin/trafficd install-service -i eth0"))
@interfaces
@click.option("--root", type=FILE, default="/", metavar="FOLDER", help="Only write the files, under this folder.")
def install_service(**options: Any) -> None:
    """Set up and start the systemd service. Existing settings are kept."""
    from trafficd.cli.service import install

    install(**options)


@trafficd.command(
    "baseline",
    epilog=example(
        "trafficd baseline quiet-day/ --output site.npz",
        "trafficd baseline day.pcap --accept harmless.json --output site.npz",
    ),
)
@captures
@click.option("--accept", type=FILE, metavar="ALERTS", help="EVE alerts found harmless. No other alarm is learnt.")
@click.option("--baseline", type=FILE, metavar="FILE", help="Add to this baseline, instead of the shipped one.")
@click.option("--alone", is_flag=True, help="Learn from the captures alone, adding to no baseline.")
@click.option("--trainer", type=click.Choice(["baum-welch", "ant-colony"]), help="Default: baum-welch.")
@output("the baseline")
@config
def learn_baseline(**options: Any) -> None:
    """Learn a site's normal traffic from captures."""
    from trafficd.cli.alerts import learn_baseline

    learn_baseline(**options)


@trafficd.command(epilog=example("trafficd compare day.pcap --with alert_fast.txt --truth attacks.csv"))
@captures
@click.option("--with", "theirs", required=True, type=FILE, metavar="ALERT_LOG", help="From Snort or Suricata.")
@click.option("--truth", type=FILE, metavar="FILE", help="CSV of attack,start,end and victim or attacker.")
@click.option("--timezone", metavar="ZONE", help="Of a log in local time, such as Europe/Paris. Default: inferred.")
@as_json
@config
@baseline
def compare(**options: Any) -> None:
    """Set a signature engine's alerts beside ours, by incident."""
    from trafficd.cli.alerts import compare

    compare(**options)


@trafficd.command(
    epilog=example("trafficd explain day.pcap --flow 1234567890123", "trafficd explain one.pcap --report flow.html")
)
@click.argument("capture", type=FILE)
@click.option("--flow", type=int, metavar="ID", help="A flow_id from replay's records. Default: the first connection.")
@report
@config
@model
def explain(**options: Any) -> None:
    """Show why one flow got its label."""
    from trafficd.cli.explain import explain

    explain(**options)


@trafficd.command(epilog=example("trafficd label captures/ --output labels.csv"))
@captures
@output("the labels, as CSV")
def label(**options: Any) -> None:
    """Label connections with tshark's dissectors, for training."""
    from trafficd.cli.learning import label

    label(**options)


@trafficd.command(epilog=example("trafficd export captures/ --labels conn.log --output flows.jsonl.gz"))
@captures
@labels
@output("the flows: .jsonl or .jsonl.gz")
@config
@scheduler
def export(**options: Any) -> None:
    """Write connections' sizes and gaps as a flow file.

    Without --labels, a capture's folder name is its label.
    """
    from trafficd.cli.learning import export

    export(**options)


@trafficd.command(
    epilog=example(
        "trafficd train by-protocol/ --output model.npz", "trafficd train day.pcap --labels conn.log --output model.npz"
    )
)
@inputs
@labels
@output("the model")
@config
def train(**options: Any) -> None:
    """Train a model on captures or flow files.

    Without --labels, a capture's folder name is its label. The label `other` marks what should come out unknown.
    """
    from trafficd.cli.learning import train

    train(**options)


@trafficd.command(
    epilog=example(
        "trafficd evaluate test.jsonl.gz --model model.npz",
        "trafficd evaluate by-protocol/ --folds 5 --report scores.html",
    )
)
@inputs
@labels
@model
@click.option("--folds", type=click.IntRange(2, 100), metavar="K", help="Cross-validate, keeping each capture whole.")
@as_json
@report
@config
def evaluate(**options: Any) -> None:
    """Score a model, or cross-validate, on labelled flows."""
    if options["model"] and options["folds"]:
        raise click.UsageError("--model scores a trained model and --folds trains new ones; give only one")
    if options["as_json"] and options["report"] == STANDARD_STREAM:
        raise click.UsageError("--json and --report cannot both be standard output")
    from trafficd.cli.learning import evaluate

    evaluate(**options)


@trafficd.command(
    epilog=example(
        "trafficd tune flows.jsonl.gz --budget 600 --output settings.yaml",
        "trafficd train flows.jsonl.gz --config settings.yaml --output model.npz",
    )
)
@inputs
@labels
@click.option(
    "--budget",
    type=click.IntRange(1, 10**6),
    default=300,
    show_default=True,
    metavar="SECONDS",
    help="The time to take.",
)
@click.option(
    "--cost",
    type=click.FloatRange(0, 1),
    default=0.0003,
    show_default=True,
    metavar="SHARE",
    help="The accuracy that a feature must earn.",
)
@output("the settings, as YAML")
@config
def tune(**options: Any) -> None:
    """Find good settings for `train`: features and codebook size.

    It starts from the defaults, or from --config, and keeps them unless what it finds validates no worse.
    """
    from trafficd.cli.tune import tune

    tune(**options)


@trafficd.command(epilog=example("trafficd synth --label ssh --flows 100 --output ssh.pcap"))
@click.option("--label", required=True, metavar="NAME", shell_complete=_classes, help="A class of the model.")
@click.option(
    "--flows", type=click.IntRange(1, 10**7), default=100, show_default=True, metavar="N", help="How many connections."
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    metavar="N",
    help="The same seed gives the same file.",
)
@click.option(
    "--port", type=click.IntRange(1, 65535), default=50000, show_default=True, metavar="PORT", help="The server's."
)
@output("the capture, as pcap")
@model
def synth(**options: Any) -> None:
    """Write test traffic drawn from a class's profiles.

    Its payload is zeros and its addresses are reserved for tests.
    """
    from trafficd.cli.synth import synth

    synth(**options)


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        level = "warning: " if record.levelno == logging.WARNING else ""
        print(f"trafficd: {level}{shown(record.getMessage())}", file=sys.stderr, flush=True)


def main() -> None:
    process.prepare()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # so that drafts are removed
    log = logging.getLogger("trafficd")
    log.setLevel(logging.INFO)
    log.addHandler(_Stderr())
    try:
        trafficd(prog_name="trafficd")
    except (InputError, OSError, MemoryError) as error:
        log.error("%s", describe(error))
    finally:
        process.prepare_to_leave()
    sys.exit(1)
