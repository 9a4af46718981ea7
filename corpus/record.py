"""Record real clients and servers, and write their flows to corpus/flows. Needs root and `corpus/install.sh`."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import SCENES, UNSHARE, Lab
from scenes import databases, demo, devices, directory, files, mail, messaging, others, remote, web  # noqa: F401

FLOWS = Path(__file__).parent / "flows"
MOST = 40  # flows of one label from one take


def perform(name: str, take: str, capture: Path) -> None:
    """Runs inside the namespaces."""
    lab = Lab(f"{name}/{take}", capture)
    SCENES[name][0](lab)
    lab.finish()
    capture.with_suffix(".json").write_text(json.dumps(list(lab.labels.items())))


def record(name: str, take: int, folder: Path) -> Path:
    capture = folder / f"{name}-{take}.pcap"
    with capture.with_suffix(".log").open("w") as log:
        command = [
            "timeout",
            "-sKILL",
            "400",
            *UNSHARE,
            sys.executable,
            __file__,
            "--perform",
            name,
            str(take),
            capture,
        ]
        if subprocess.run(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL).returncode:
            print(f"{name} failed; see {log.name}", file=sys.stderr)
    return capture


def export(name: str, captures: list[Path]) -> None:
    from trafficd.storage.atomic import atomic_write
    from trafficd.training import flowfile
    from trafficd.training.examples import Example
    from trafficd.training.sources import ConnectionReader

    connections, examples = ConnectionReader(packet_cap=48), []
    for capture in captures:
        if capture.with_suffix(".json").exists():
            labels, taken = dict(json.loads(capture.with_suffix(".json").read_text())), Counter()
            for connection in connections.read(capture):
                label = labels.get(connection.key.server_port, labels.get(None))
                answered = connection.packets["size"].min() < 0 < connection.packets["size"].max()
                if label and (answered or label == "ftp-data") and taken[label] < MOST:
                    taken[label] += 1
                    examples.append(Example(label, f"recorded/{capture.stem}", connection.packets))
    if examples:
        with atomic_write(path := FLOWS / f"{name}.jsonl.gz") as draft:
            flowfile.write(draft.file, path, flowfile.encode(examples))
    print(name, dict(Counter(example.label for example in examples)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", help=f"default: all of {' '.join(SCENES)}")
    parser.add_argument("--captures", type=Path, help="keep the captures and logs in this folder")
    parser.add_argument("--takes", type=int, help="at most this many of each scene")
    parser.add_argument("--perform", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.perform:
        return perform(*args.perform[:2], Path(args.perform[2]))
    folder = (args.captures or Path(tempfile.mkdtemp(prefix="trafficd-corpus-"))).resolve()
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(5) as pool:
        takes = {
            name: [pool.submit(record, name, take, folder) for take in range(SCENES[name][1])[: args.takes]]
            for name in args.scenes or SCENES
        }
        for name, pending in takes.items():
            captures = [take.result() for take in pending]
            if name.startswith("demo-"):
                captures[0].with_suffix(".json").stat()  # it finished
                (FLOWS.parent.parent / "pcaps" / f"{name[5:]}.pcap").write_bytes(captures[0].read_bytes())
            else:
                export(name, captures)
    return None


if __name__ == "__main__":
    main()
