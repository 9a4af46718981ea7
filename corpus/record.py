"""Record real clients and servers, and write their flows to corpus/flows. Needs root and `corpus/install.sh`."""

import argparse
import importlib
import json
import pkgutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import scenes
from lab import ENDS, SCENES, UNSHARE, Lab, capture_at

from trafficd.protocols import OTHER, UDP, parse_transport
from trafficd.storage.atomic import PUBLIC, atomic_write
from trafficd.training import flowfile
from trafficd.training.examples import Example
from trafficd.training.sources import ConnectionReader

FLOWS = Path(__file__).parent / "flows"
DEMO = Path(__file__).parent.parent / "pcaps"
DEMO_START = 1_798_890_656  # Unix seconds
MOST = 24  # flows of one label from one take
TAKES_AT_ONCE = 8  # most of a take is waiting
LONGEST_TAKE = "400"  # seconds


def perform(name: str, number: str, take: Path) -> None:
    """Runs inside the namespaces. The labels are written last, and so show that the take is whole."""
    lab = Lab(f"{name}/{number}", take)
    SCENES[name][0](lab)
    lab.finish()
    labels = {"TCP": list(lab.labels.items()), "UDP": list(lab.udp_labels.items())}
    take.with_suffix(".json").write_text(json.dumps(labels))


def record(name: str, number: int, folder: Path) -> Path:
    """Record a take, unless the folder has it already. Returns the stem of its files' names."""
    take = folder / f"{name}-{number}"
    if take.with_suffix(".json").exists():
        return take
    with take.with_suffix(".log").open("w") as log:
        command = [
            "timeout",
            "-sKILL",
            LONGEST_TAKE,
            *UNSHARE,
            sys.executable,
            __file__,
            "--perform",
            name,
            str(number),
            take,
        ]
        if subprocess.run(command, stdout=log, stderr=log, stdin=subprocess.DEVNULL).returncode:
            print(f"{name} failed; see {log.name}", file=sys.stderr)
    return take


def labelled_flows(name: str, take: Path) -> Iterator[Example]:
    """As each end saw them. A connection that got no answer shows nothing of its protocol, unless that is FTP's data."""
    labels = {
        parse_transport(transport): dict(pairs)
        for transport, pairs in json.loads(take.with_suffix(".json").read_text()).items()
    }
    connections = ConnectionReader(packet_cap=48)
    for end in ENDS:
        taken = Counter()
        for key, _, packets, traits in connections.read(capture_at(take, end)):
            by_port = labels[key.proto]
            label = (
                by_port.get(key.server_port) or (key.proto == UDP and by_port.get(key.client_port)) or by_port.get(None)
            )
            is_answered = packets["size"].min() < 0 < packets["size"].max()
            is_telling = not traits.missed and (is_answered or key.proto == UDP or label == "ftp-data")
            if label and is_telling and taken[key.proto, label] < MOST:
                taken[key.proto, label] += 1
                # `other` stands for protocols never seen, so calibration must hold out all takes of one together.
                yield Example(label, f"recorded/{name if label == OTHER else take.name}", packets, traits)


def export(name: str, takes: list[Path]) -> None:
    examples = [example for take in takes for example in labelled_flows(name, take)]
    with atomic_write(path := FLOWS / f"{name}.jsonl.gz", PUBLIC) as draft:
        flowfile.write(draft.file, path, flowfile.encode(examples))
    print(name, dict(Counter(example.label for example in examples)), flush=True)


def write_demo(name: str, take: Path) -> None:
    """The client's view of its TCP and UDP, moved to the time of the other captures."""
    from scapy.all import rdpcap, wrpcap

    packets = [packet for packet in rdpcap(str(capture_at(take, "client"))) if "TCP" in packet or "UDP" in packet]
    shift = DEMO_START - packets[0].time
    for packet in packets:
        packet.time += shift
    wrpcap(str(DEMO / f"{name.removeprefix('demo-')}.pcap"), packets)


def main() -> None:
    for module in pkgutil.iter_modules(scenes.__path__):
        importlib.import_module(f"scenes.{module.name}")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", help=f"default: all of {' '.join(SCENES)}")
    parser.add_argument(
        "--captures", type=Path, help="keep the captures and logs in this folder, and reuse those in it"
    )
    parser.add_argument("--takes", type=int, help="at most this many of each scene")
    parser.add_argument("--perform", nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.perform:
        return perform(*args.perform[:2], Path(args.perform[2]))
    folder = (args.captures or Path(tempfile.mkdtemp(prefix="trafficd-corpus-"))).resolve()
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(TAKES_AT_ONCE) as pool:
        pending = {
            name: [pool.submit(record, name, number, folder) for number in range(SCENES[name][1])[: args.takes]]
            for name in args.scenes or SCENES
        }
        for name, futures in pending.items():
            takes = [take for future in futures if (take := future.result()).with_suffix(".json").exists()]
            if takes and name.startswith("demo-"):
                write_demo(name, takes[0])
            elif takes:
                export(name, takes)
    return None


if __name__ == "__main__":
    main()
