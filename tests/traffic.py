"""Building small captures with scapy, and replaying them in this process."""

import functools
import struct
import tempfile
from pathlib import Path
from typing import NamedTuple

from running import records
from scapy.layers.inet import IP, TCP, UDP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

from trafficd.anomaly.baseline import Baseline
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.engine.pipeline import Outputs, Pipeline
from trafficd.engine.setup import Setup
from trafficd.training.sources import ConnectionReader

START = 1_800_000_000
CLIENT, SERVER = "192.0.2.7", "192.0.2.10"
SIZES = [-21, 40, 900, -1400, -300, 60, -52]


class Frame(NamedTuple):
    time: float
    data: bytes
    length: int | None = None


def ether():
    return Ether(src="02:00:00:00:00:01", dst="02:00:00:00:00:02")


def conversation(sizes=SIZES, client=CLIENT, server=SERVER, ports=(51000, 443), isn=(1000, 7000), close=True):
    """The IP packets of a whole connection."""
    hosts, seq, packets = (client, server), list(isn), []

    def send(side, flags, size=0):
        ip = (IPv6 if ":" in client else IP)(src=hosts[side], dst=hosts[1 - side])
        ack = seq[1 - side] % 2**32 if "A" in flags else 0
        tcp = TCP(sport=ports[side], dport=ports[1 - side], flags=flags, seq=seq[side] % 2**32, ack=ack)
        packets.append(ip / tcp / bytes(size))
        seq[side] += size + ("S" in flags or "F" in flags)

    for side, flags in ((0, "S"), (1, "SA"), (0, "A")):
        send(side, flags)
    for size in sizes:
        send(int(size < 0), "PA", abs(size))
    for side, flags in ((0, "FA"), (1, "FA"), (0, "A")) if close else ():
        send(side, flags)
    return packets


def datagrams(sizes, client=CLIENT, server=SERVER, ports=(51000, 4000)):
    """The IP packets of a UDP flow."""
    ends, ip = ((client, ports[0]), (server, ports[1])), IPv6 if ":" in client else IP
    return [
        ip(src=src, dst=dst) / UDP(sport=sport, dport=dport) / bytes(abs(size))
        for size in sizes
        for (src, sport), (dst, dport) in [ends[:: -1 if size < 0 else 1]]
    ]


def framed(packets, wrap=lambda packet: ether() / packet, start=START, gap=0.01):
    return [Frame(start + i * gap, bytes(wrap(packet))) for i, packet in enumerate(packets)]


def skewed(packets, seconds, gap=0.001):
    """Frames, with the server's stamped so much later or, if that is negative, the client's."""
    frames = framed(packets, gap=gap)
    is_late = [(packet.src == CLIENT) == (seconds < 0) for packet in packets]
    late = [frame._replace(time=frame.time + abs(seconds) * it) for frame, it in zip(frames, is_late, strict=True)]
    return sorted(late, key=lambda frame: frame.time)


def pcap(frames, link=1, order="<", magic=0xA1B2C3D4):
    ticks, extra = 10**9 if magic == 0xA1B23C4D else 10**6, bytes(8 if magic == 0xA1B2CD34 else 0)
    parts = [struct.pack(order + "IHHiIII", magic, 2, 4, 0, 0, 262144, link)]
    for time, data, length in frames:
        stamp = divmod(round(time * 10**6) * ticks // 10**6, ticks)
        parts += [struct.pack(order + "IIII", *stamp, len(data), length or len(data)), extra, data]
    return b"".join(parts)


def block(kind, body, order="<"):
    body += bytes(-len(body) % 4)
    return struct.pack(order + "II", kind, len(body) + 12) + body + struct.pack(order + "I", len(body) + 12)


def section(order="<"):
    return block(0x0A0D0D0A, struct.pack(order + "IHHq", 0x1A2B3C4D, 1, 0, -1), order)


def interface(link=1, options=(), order="<"):
    packed = (struct.pack(order + "HH", code, len(value)) + value + bytes(-len(value) % 4) for code, value in options)
    return block(1, struct.pack(order + "HHI", link, 0, 0) + b"".join(packed), order)


def enhanced(frame, number=0, ticks=10**6, offset=0, order="<"):
    stamp = round((frame.time - offset) * 10**6) * ticks // 10**6
    head = struct.pack(order + "5I", number, *divmod(stamp, 2**32), len(frame.data), frame.length or len(frame.data))
    return block(6, head + frame.data, order)


def pcapng(frames, link=1):
    return section() + interface(link) + b"".join(map(enhanced, frames))


def frames_of(path):
    """Of a little-endian microsecond pcap."""
    content, at, frames = Path(path).read_bytes(), 24, []
    while at < len(content):
        seconds, micros, kept, length = struct.unpack_from("<IIII", content, at)
        frames.append(Frame(seconds + micros / 1e6, content[at + 16 : at + 16 + kept], length))
        at += 16 + kept
    return frames


class Result(NamedTuple):
    flows: list
    alerts: list
    stats: dict

    @property
    def skipped(self):
        return {reason: count for reason, count in self.stats["trafficd"]["skipped"].items() if count}


shipped_model, shipped_baseline = functools.cache(Model.load), functools.cache(Baseline.load)


def run_pipeline(paths, config=None, model=None, baseline=None, inventory=None):
    """Returns the pipeline, and the EVE that it wrote."""
    written, reader = [], Reader()
    setup = Setup.of(config or Config(), model or shipped_model(), baseline or shipped_baseline())
    outputs = Outputs(lambda text: written.append(bytes(text)))
    pipeline = Pipeline(setup, reader.interfaces, outputs, inventory=inventory)
    pipeline.run(reader.read_all(find_captures(paths)))
    return pipeline, b"".join(written).decode()


def replay_files(paths, config=None, **options):
    pipeline, text = run_pipeline(paths, config, **options)
    flows, stats = records(text, "flow"), pipeline.stats()
    in_flows = sum(flow["flow"]["pkts_toserver"] + flow["flow"]["pkts_toclient"] for flow in flows)
    assert stats["decoder"]["pkts"] == in_flows + sum(stats["trafficd"]["skipped"].values()), "packets vanished"
    return Result(sorted(flows, key=lambda flow: flow["flow"]["start"]), records(text, "alert"), stats)


def replay(*contents, **options):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, str(i)) for i in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content)
        return replay_files(paths, **options)


def sequences(content, field="size"):
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(content)
        found = sorted(ConnectionReader(48).read(Path(file.name)), key=lambda connection: connection.start)
    return [connection.packets[field].tolist() for connection in found]
