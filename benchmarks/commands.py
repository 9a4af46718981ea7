"""Every command, on an input of the usual size and on one ten times that: python -m benchmarks.commands

A growth of 10 or less means that the time grows no faster than the job. Needs tshark, editcap and GNU time.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table

from benchmarks.speed import TRAFFICD, measure
from scenarios import attacks, harmless, wire

VICTIM = wire.ip(attacks.VICTIM)
EVE = "--eve out.json"
CASES = {
    "replay, pcap": f"replay busy.pcap {EVE}",
    "replay, pcapng": f"replay busy.pcapng {EVE}",
    "replay, gzip": f"replay busy.pcap.gz {EVE}",
    "replay, a pipe": f"replay - {EVE} < <(cat busy.pcap)",
    "replay, 500 rotated files": f"replay rotated {EVE}",
    "replay, 500 overlapping files": f"replay overlapping {EVE}",
    "replay, 64-byte packets": f"replay tiny.pcap {EVE}",
    "replay, one-packet flows": f"replay lonely.pcap {EVE}",
    "replay, a SYN flood": f"replay flood.pcap {EVE}",
    "replay --report": "replay busy.pcap --report out.html",
    "explain": "explain busy.pcap",
    "export": "export busy.pcap --output out.jsonl.gz",
    "export, 500 files": "export rotated --output out.jsonl.gz",
    "export --labels": "export busy.pcap --labels labels.csv --output out.jsonl",
    "baseline": "baseline busy.pcap --output out.npz",
    "compare": "compare flood.pcap --with fast.log",
    "label, 20,000 packets": "label sample.pcap --output out.csv",
    "label, 5 files": "label samples --output out.csv",
    "train, 5,000 flows": "train flows.jsonl --output out.npz",
    "... alone": "train flows.jsonl --alone --output out.npz",
    "evaluate, 5,000 flows": "evaluate flows.jsonl",
    "synth, 1,000 flows": "synth --label ssh --flows {scale}000 --output out.pcap",
}


def write_inputs(folder: Path, scale: int) -> None:
    """Captures of about half a million packets for each unit of scale."""
    rng, count, seconds = np.random.default_rng(scale), 500_000 * scale, 60 * scale
    times = np.sort(rng.uniform(0, seconds, count))
    starts, servers = times[::8], harmless.hosts(rng, 300)
    busy = harmless.connections(rng, starts, harmless.hosts(rng, len(starts)), rng.choice(servers, len(starts)), 443)
    strangers, ports = harmless.hosts(rng, count), rng.integers(1024, 65536, count)
    for name, rows in {
        "busy": busy,
        "tiny": wire.packets(times, rng.choice(servers, count), VICTIM, wire.UDP, 5004, 5004, size=18),
        "lonely": wire.packets(times, strangers, rng.permutation(strangers), wire.UDP, ports, 53, size=40),
        "flood": wire.packets(times, strangers, VICTIM, wire.TCP, ports, 443, flags=wire.SYN),
        "sample": np.sort(busy, order="time")[: 20_000 * scale],
    }.items():
        wire.write(folder / f"{name}.pcap", rows)
    for name in ("rotated", "overlapping", "samples"):
        (folder / name).mkdir()
    files, by_client = 500 * scale, busy[np.argsort(busy["src"] ^ busy["dst"])]
    for name, rows in (("rotated", busy[np.argsort(busy["time"])]), ("overlapping", by_client)):
        for i, part in enumerate(np.array_split(rows, files)):
            wire.write(folder / name / f"{i}.pcap", part)
    for i in range(5 * scale):
        shutil.copy("pcaps/mail.pcap", folder / "samples" / f"{i}.pcap")
    subprocess.run("editcap -F pcapng busy.pcap busy.pcapng && gzip -1k busy.pcap", shell=True, cwd=folder, check=True)

    openings = busy[busy["flags"] == wire.SYN][["src", "sport", "dst", "dport"]].tolist()
    rows = (f"{dotted(src)},{sport},{dotted(dst)},{dport},tls\n" for src, sport, dst, dport in openings)
    (folder / "labels.csv").write_text("src_ip,src_port,dest_ip,dest_port,label\n" + "".join(rows))
    with (folder / "fast.log").open("w") as log:
        for time, source in zip(times[::50], strangers[::50], strict=True):
            stamp = np.datetime64(int((wire.EPOCH + time) * 1e6), "us").item()
            rule = "[**] [1:1:1] SYN [**] [Priority: 2] {TCP}"
            log.write(f"{stamp:%m/%d-%H:%M:%S.%f}  {rule} {dotted(source)}:1024 -> {attacks.VICTIM}:443\n")
    recorded = subprocess.run("zcat corpus/flows/*", shell=True, capture_output=True, check=True).stdout.splitlines()
    with (folder / "flows.jsonl").open("w") as file:
        for i in range(5000 * scale):
            flow = json.loads(recorded[rng.integers(len(recorded))])
            sizes = [size + int(np.sign(size) * rng.poisson(1)) for size in flow["sizes"]]
            print(json.dumps(flow | {"sizes": sizes, "group": f"{flow['group']} {i % scale}"}), file=file)


def dotted(address: int) -> str:
    return ".".join(map(str, int(address).to_bytes(4)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="words that a case's name must hold")
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the inputs for another run")
    args = parser.parse_args()
    table = Table("", "1x (s)", "10x (s)", "Growth", "1x (MB)", "10x (MB)")
    with tempfile.TemporaryDirectory() as scratch:
        folders = {scale: Path(args.keep or scratch, str(scale)) for scale in (1, 10)}
        for scale, folder in folders.items():
            if not folder.exists():
                folder.mkdir(parents=True)
                write_inputs(folder, scale)
        for name, arguments in CASES.items():
            if args.only and not any(word in name for word in args.only):
                continue
            runs = []
            for scale in (1, 1, 10):  # the first compiles
                for output in folders[scale].glob("out.*"):
                    output.unlink()
                command = f"cd {shlex.quote(str(folders[scale]))}; {shlex.join(TRAFFICD)} {arguments}"
                runs.append(measure(["bash", "-c", command.format(scale=scale)]))
            _, small, large = runs
            cells = f"{small.wall:.1f}", f"{large.wall:.1f}", f"{large.wall / small.wall:.1f}"
            table.add_row(name, *cells, str(small.megabytes), str(large.megabytes))
            print(name, *cells, file=sys.stderr)
    Console(width=120).print(table)


if __name__ == "__main__":
    main()
