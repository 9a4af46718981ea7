"""Whole processes on one pcap, beside the peers that are installed: python -m benchmarks.speed CAPTURE

Needs GNU time and editcap.
"""

import argparse
import importlib.util
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

TRAFFICD = [sys.executable, "-m", "trafficd"]
NFSTREAM = "import sys, nfstream; nfstream.NFStreamer(source=sys.argv[1]).to_csv(sys.argv[2])"
MOST_RUNS = {"ndpiReader -q": 3, "NFStream": 1}  # they take long


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: int


def measure(command: list) -> Cost:
    """A child's peak memory starts from its parent's, so GNU time stands between."""
    start = time.perf_counter()
    done = subprocess.run(["time", "-f", "%U %S %M", *command], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"failed: {command}\n{done.stderr.decode()}")
    user, system, peak = map(float, done.stderr.split()[-3:])
    return Cost(time.perf_counter() - start, user + system, int(peak) >> 10)


def warm(capture: Path) -> None:
    """While a slow peer runs, the system may drop a file from its cache."""
    subprocess.run(["cat", capture], stdout=subprocess.DEVNULL, check=True)


def contenders(capture: Path, scratch: Path) -> dict[str, list]:
    (scratch / "off.yaml").write_text("anomaly: {enabled: false}")
    subprocess.run(["editcap", "-F", "pcapng", capture, scratch / "same.pcapng"], check=True)
    replay = [*TRAFFICD, "replay", "--eve", scratch / "eve.json"]
    suricata = ["-k", "none", "--disable-detection", "--set", "unix-command.enabled=no", "-l", scratch]
    commands = {
        "trafficd": [*replay, capture],
        "trafficd, 2 workers": [*replay, "--workers", "2", capture],
        "trafficd, pcapng": [*replay, scratch / "same.pcapng"],
        "trafficd, no detector": [*replay, "--config", scratch / "off.yaml", capture],
        "trafficd, a small capture": [*replay, Path(__file__).parent.parent / "pcaps/web.pcap"],
        "tcpdump, reading only": ["tcpdump", "-r", capture, "less 1"],
        "ndpiReader -q": ["ndpiReader", "-q", "-i", capture],
        "Suricata, no detection": ["suricata", "-r", capture, *suricata],
    }
    if importlib.util.find_spec("nfstream"):
        commands["NFStream"] = [sys.executable, "-c", NFSTREAM, capture, scratch / "flows.csv"]
    return {name: command for name, command in commands.items() if shutil.which(command[0])}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--runs", type=int, default=5, help="taken in turn; the median counts")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commands = contenders(args.capture, Path(scratch))
        subprocess.run(["sync"], check=True)
        measure(commands["trafficd, 2 workers"])  # compiles
        results = {name: [] for name in commands}
        for run in range(args.runs):
            for name, command in commands.items():
                if run < MOST_RUNS.get(name, args.runs):
                    Path(scratch, "eve.json").unlink(missing_ok=True)
                    warm(Path(scratch, "same.pcapng") if "pcapng" in name else args.capture)
                    results[name].append(measure(command))
    costs = {name: Cost(*map(statistics.median, zip(*runs, strict=True))) for name, runs in results.items()}
    table, ours = Table("", "Wall (s)", "Ratio", "CPU (s)", "Ratio", "Peak (MB)"), costs["trafficd"]
    for name, (wall, cpu, peak) in costs.items():
        table.add_row(name, *(f"{x:.2f}" for x in (wall, wall / ours.wall, cpu, cpu / ours.cpu)), f"{peak:.0f}")
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
