"""Whole processes on one capture, beside the peers that are installed: speed.py CAPTURE"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.table import Table


def measure(command: list) -> tuple[float, float, int]:
    """Wall seconds, CPU seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss >> 10


def contenders(capture: Path, scratch: Path) -> dict[str, list]:
    (scratch / "off.yaml").write_text("anomaly: {enabled: false}")
    replay = [sys.executable, "-m", "trafficd", "replay", "--eve", scratch / "eve.json"]
    suricata = ["-k", "none", "--disable-detection", "--set", "unix-command.enabled=no", "-l", scratch]
    return {
        "trafficd": [*replay, capture],
        "trafficd, no detector": [*replay, "--config", scratch / "off.yaml", capture],
        "trafficd, a small capture": [*replay, Path(__file__).parent.parent / "pcaps/web.pcap"],
        "ndpiReader -q": ["ndpiReader", "-q", "-i", capture],
        "suricata, no detection": ["suricata", "-r", capture, *suricata],
        "tcpdump, reading only": ["tcpdump", "-r", capture, "less 1"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--runs", type=int, default=3, help="the fastest counts")
    parser.add_argument("--skip", nargs="*", default=[], metavar="PROGRAM")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        commands = contenders(args.capture, Path(scratch))
        commands = {name: c for name, c in commands.items() if shutil.which(c[0]) and c[0] not in args.skip}
        measure(commands["trafficd"])  # compiles, and reads the file into the cache
        results = {name: [] for name in commands}
        for _ in range(args.runs):
            for name, command in commands.items():
                Path(scratch, "eve.json").unlink(missing_ok=True)
                results[name].append(measure(command))
    table, ours = Table("", "Wall (s)", "Ratio", "CPU (s)", "Ratio", "Peak (MB)"), min(results["trafficd"])
    for name, runs in results.items():
        wall, cpu, peak = min(runs)
        table.add_row(name, f"{wall:.2f}", f"{wall / ours[0]:.2f}", f"{cpu:.2f}", f"{cpu / ours[1]:.2f}", str(peak))
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
