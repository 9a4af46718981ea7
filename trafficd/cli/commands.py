"""Each command's options and help. Its work is in the module of its name, imported late so that help is instant."""

from typing import Any

import click

from trafficd.cli import options
from trafficd.cli.options import FILE


def example(*commands: str) -> str:
    """The end of a command's help. click does not rewrap a paragraph that starts with a backspace."""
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
    """Name the protocol of each TCP and UDP flow, without reading payload."""


@trafficd.command(
    epilog=example(
        "trafficd replay day.pcap --report day.html",
        "trafficd replay rotated/ --eve eve.json --workers 4",
        "trafficd replay archive/ --eve eve.json --scheduler tcp://10.0.0.1:8786",
        "tcpdump -U -w - | trafficd replay - --eve -",
    )
)
@options.captures
@options.config
@options.model
@options.baseline
@options.eve
@options.fast
@options.bpf
@options.workers
@options.report
@options.scheduler
def replay(**given: Any) -> None:
    """Label the flows in captures, and raise alerts.

    Files and folders are read as one sensor's stream, in time order; - reads a pipe.
    With --scheduler, each folder is another sensor's stream.
    """
    from trafficd.cli.replay import replay

    replay(**given)


@trafficd.command(
    epilog=example("trafficd run -i eth0 --eve eve.json", "trafficd run -i eth1 -i eth2 --filter 'not port 22'")
)
@options.interfaces
@click.argument("more", nargs=-1, metavar="")
@options.config
@options.model
@options.baseline
@options.eve
@options.fast
@options.bpf
@options.workers
def run(more: tuple[str, ...], **given: Any) -> None:
    """Capture live, until stopped.

    EVE goes to standard output unless told otherwise. SIGHUP reopens the logs and reloads.
    """
    from trafficd.cli.run import run

    run(**given | {"interfaces": given["interfaces"] + more})


@trafficd.command(epilog=example("trafficd check --config /etc/trafficd/trafficd.yaml"))
@options.config
@options.model
@options.baseline
@options.bpf
def check(**given: Any) -> None:
    """Validate the settings, model, baseline and filter."""
    from trafficd.cli.check import check

    check(**given)


@trafficd.command("install-service", epilog=example("sudo /opt/trafficd/bin/trafficd install-service -i eth0"))
@options.interfaces
@click.option("--root", type=FILE, default="/", metavar="FOLDER", help="Only write the files, under this folder.")
def install_service(**given: Any) -> None:
    """Set up and start the systemd service. Existing settings are kept."""
    from trafficd.cli.install_service import install_service

    install_service(**given)


@trafficd.command(
    epilog=example(
        "trafficd baseline quiet-day/ --output site.npz",
        "trafficd baseline day.pcap --accept harmless.json --output site.npz",
    ),
)
@options.captures
@click.option("--accept", type=FILE, metavar="ALERTS", help="EVE alerts found harmless. No other alarm is learnt.")
@click.option("--baseline", type=FILE, metavar="FILE", help="Add to this baseline, instead of the shipped one.")
@click.option("--alone", is_flag=True, help="Learn from the captures alone, adding to no baseline.")
@click.option("--trainer", type=click.Choice(["baum-welch", "ant-colony"]), help="Default: baum-welch.")
@options.output("the baseline")
@options.config
def baseline(**given: Any) -> None:
    """Learn a site's normal traffic from captures."""
    from trafficd.cli.baseline import baseline

    baseline(**given)


@trafficd.command(epilog=example("trafficd compare day.pcap --with alert_fast.txt --truth attacks.csv"))
@options.captures
@click.option("--with", "theirs", required=True, type=FILE, metavar="ALERT_LOG", help="From Snort or Suricata.")
@click.option("--truth", type=FILE, metavar="FILE", help="CSV of attack,start,end and victim or attacker.")
@click.option("--timezone", metavar="ZONE", help="Of a log in local time, such as Europe/Paris. Default: inferred.")
@options.as_json
@options.config
@options.baseline
def compare(**given: Any) -> None:
    """Set a signature engine's alerts beside ours, by incident."""
    from trafficd.cli.compare import compare

    compare(**given)


@trafficd.command(
    epilog=example("trafficd explain day.pcap --flow 1234567890123", "trafficd explain one.pcap --report flow.html")
)
@click.argument("capture", type=FILE)
@click.option("--flow", type=int, metavar="ID", help="A flow_id from replay's records. Default: the first whole flow.")
@options.report
@options.config
@options.model
def explain(**given: Any) -> None:
    """Show why one flow got its label."""
    from trafficd.cli.explain import explain

    explain(**given)


@trafficd.command(epilog=example("trafficd label captures/ --output labels.csv"))
@options.captures
@options.output("the labels, as CSV")
def label(**given: Any) -> None:
    """Label flows with tshark's dissectors, for training."""
    from trafficd.cli.label import label

    label(**given)


@trafficd.command(epilog=example("trafficd export captures/ --labels conn.log --output flows.jsonl.gz"))
@options.captures
@options.labels
@options.output("the flows: .jsonl or .jsonl.gz")
@options.config
@options.scheduler
def export(**given: Any) -> None:
    """Write flows' sizes and gaps as a flow file.

    Without --labels, a capture's folder name is its label.
    """
    from trafficd.cli.export import export

    export(**given)


@trafficd.command(
    epilog=example(
        "trafficd train day.pcap --labels conn.log --output site.npz",
        "trafficd train captures/ --trust-ports --unknown groups.csv --output site.npz",
    )
)
@options.inputs
@options.labels
@click.option(
    "--trust-ports", is_flag=True, help="Label flows by their ports, except where the shape contradicts that."
)
@click.option("--model", type=options.FILE, metavar="FILE", help="The model to build on, instead of the shipped one.")
@click.option("--alone", is_flag=True, help="Build on no model.")
@click.option(
    "--unknown",
    "unknown_groups",
    type=options.FILE,
    metavar="FILE.csv",
    help="List the groups of flows that stay unknown here, for you to name.",
)
@options.output("the model")
@options.config
def train(**given: Any) -> None:
    """Teach a model your captures, flow files or a sensor's sample.

    Without --labels or --trust-ports, a capture's folder name is its label. The label `other` marks what should come
    out unknown.
    """
    from trafficd.cli.train import train

    train(**given)


@trafficd.command(
    epilog=example(
        "trafficd evaluate test.jsonl.gz --model model.npz",
        "trafficd evaluate by-protocol/ --folds 5 --report scores.html",
    )
)
@options.inputs
@options.labels
@options.model
@click.option("--folds", type=click.IntRange(2, 100), metavar="K", help="Cross-validate: alone, or on --model.")
@options.as_json
@options.report
@options.config
def evaluate(**given: Any) -> None:
    """Score a model, or cross-validate, on labelled flows."""
    from trafficd.cli.evaluate import evaluate

    evaluate(**given)


@trafficd.command(
    epilog=example(
        "trafficd tune flows.jsonl.gz --budget 600 --output settings.yaml",
        "trafficd train flows.jsonl.gz --alone --config settings.yaml --output model.npz",
    )
)
@options.inputs
@options.labels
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
@options.output("the settings, as YAML")
@options.config
def tune(**given: Any) -> None:
    """Find good settings for `train`: features and codebook size.

    It starts from the defaults, or from --config, and keeps them unless what it finds validates no worse.
    """
    from trafficd.cli.tune import tune

    tune(**given)


@trafficd.command(epilog=example("trafficd synth --label ssh --flows 100 --output ssh.pcap"))
@click.option(
    "--label", required=True, metavar="NAME", shell_complete=options.complete_class, help="A class of the model."
)
@click.option(
    "--flows", type=click.IntRange(1, 10**7), default=100, show_default=True, metavar="N", help="How many flows."
)
@click.option(
    "--transport",
    type=click.Choice(["tcp", "udp"], case_sensitive=False),
    help="For a class that has both. Default: TCP.",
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
@options.output("the capture, as pcap")
@options.model
def synth(**given: Any) -> None:
    """Write test traffic drawn from a class's profiles.

    Its payload is zeros and its addresses are reserved for tests.
    """
    from trafficd.cli.synth import synth

    synth(**given)
