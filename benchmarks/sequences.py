"""Our size sequences beside tshark's, on labelled captures: sequences.py FOLDER_WITH_LABELS_CSV"""

import csv
import subprocess
import sys
from collections import Counter, defaultdict
from pathlib import Path

from trafficd.training.sources import ConnectionReader

CAP = 48
FIELDS = ("frame.time_epoch", "tcp.stream", "tcp.srcport", "tcp.dstport", "tcp.flags.syn", "tcp.seq", "tcp.len")


def tshark(capture: Path) -> dict[tuple[int, int], list]:
    """By ports: each stream's start, and the (signed size, sequence number) of all its data packets."""
    command = ["tshark", "-nr", capture, "-o", "tcp.desegment_tcp_streams:FALSE", "-T", "fields", "-E", "occurrence=l"]
    command += ["-Y", "(tcp.len > 0 || tcp.flags.syn == 1) && tcp.flags.reset == 0 && !icmp && !icmpv6"]
    command += [word for field in FIELDS for word in ("-e", field)]
    streams, found = {}, defaultdict(list)
    for line in subprocess.run(command, capture_output=True, text=True).stdout.splitlines():
        if len(cells := line.split()) == len(FIELDS):
            time, stream, src, dest, syn, seq, size = float(cells[0]), *map(int, cells[1:])
            if stream not in streams:
                streams[stream] = src, []
                found[src, dest].append((time, streams[stream][1]))
            if size:
                streams[stream][1].append((size if src == streams[stream][0] else -size, seq + syn))
    return found


def verdict(ours: list[int], packets: list[tuple[int, int]]) -> str:
    """tshark's packets are judged by their own sequence numbers, one byte at a time."""
    seen, fresh = set(), []
    for size, seq in packets:
        new = {(size > 0, byte) for byte in range(seq, seq + abs(size)) if byte > 0} - seen
        seen |= new
        fresh += [len(new) * (1 if size > 0 else -1)] if new else []
        if len(fresh) >= CAP:
            break
    if ours == [size for size, _ in packets[:CAP]]:
        return "equal"
    if ours == fresh:
        return "equal once repeated bytes are left out"
    if sorted(ours) == sorted(fresh):
        return "the same packets, in the order sent"
    inferred = Counter(ours) - Counter(fresh)
    is_kept = len(ours) == CAP or not Counter(fresh) - Counter(ours)  # at the cap, what was missed displaces the last
    return "more packets, where the tap missed some" if inferred and is_kept else "different"


if __name__ == "__main__":
    folder, rows, tally, connections = Path(sys.argv[1]), defaultdict(list), Counter(), ConnectionReader(CAP)
    with (folder / "labels.csv").open() as file:
        for row in csv.DictReader(file):
            rows[row["capture"]].append((int(row["src_port"]), int(row["dest_port"]), float(row["start"])))
    for name, wanted in rows.items():
        theirs, ours = tshark(folder / name), defaultdict(list)
        for key, start, packets, _ in connections.read(folder / name):
            ours[key.client_port, key.server_port].append((start, packets["size"].tolist()))
        for *ports, start in wanted:
            pair = [min(side[tuple(ports)], key=lambda c: abs(c[0] - start), default=None) for side in (ours, theirs)]
            result = verdict(pair[0][1], pair[1][1]) if all(pair) else "missing"
            tally[result] += 1
            if result in ("different", "missing"):
                print(name, ports, *(side and side[1][:CAP] for side in pair), sep="\n  ")
    print(tally)
