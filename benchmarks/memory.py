"""Memory and labels under ten million spoofed SYNs, and memory on 1 and 10 GB.

From the root of the checkout: python -m benchmarks.memory
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from scenarios import attacks, harmless, wire

REPLAY = [sys.executable, "-m", "trafficd", "replay"]


def replayed(*arguments, stdin=None) -> str:
    start = time.perf_counter()
    # A child's peak starts from its parent's, so GNU time stands between.
    done = subprocess.run(
        ["time", "-f", "%M", *REPLAY, *arguments], stdin=stdin, capture_output=True, text=True, check=True
    )
    print(f"  {int(done.stderr.split()[-1]) >> 10} MB, {time.perf_counter() - start:.1f} s")
    return done.stdout


def labelled(summary: str) -> list[str]:
    return sorted(line.split()[:2] for line in summary.splitlines() if line.startswith(("http", "tls")))


def flood(folder: Path) -> None:
    """The real connections are slowed down, so that they are open while the table overflows."""
    real = [(wire.EPOCH + 5 + 10 * time, *rest) for time, *rest in attacks.read(Path("pcaps/web.pcap"), 0)]
    alone = labelled(replayed(attacks.mix(folder / "real.pcap", real)))
    rng, n = np.random.default_rng(0), 1_000_000
    for name, sources in (("random", lambda: harmless.hosts(rng, n)), ("patterned", lambda: np.arange(n) << 12)):
        parts = [
            wire.packets(
                np.linspace(i, i + 1, n) * 2,
                sources(),
                wire.ip(attacks.VICTIM),
                wire.TCP,
                2000 + i,
                443,
                flags=wire.SYN,
            )
            for i in range(10)
        ]
        capture = wire.write(folder / "flood.pcap", *parts)
        del parts
        print(f"ten million SYNs from {name} addresses:")
        summary = replayed(capture, folder / "real.pcap", "--eve", os.devnull)
        print("  labels kept:", labelled(summary) == alone, summary.splitlines()[-1])


def stream(gigabytes: int) -> None:
    """Writes a capture to standard output: the same connections again and again, in whole frames."""
    rng = np.random.default_rng(0)
    times = harmless.arrivals(rng, 100, 0, 100)
    records = wire.records(
        harmless.connections(rng, times, harmless.hosts(rng, len(times)), wire.ip(attacks.VICTIM), 443)
    )
    padded = np.zeros(len(records), [("record", wire.RECORD), ("payload", "u1", 946)])
    padded["record"] = records
    padded["record"]["header"][:, 2] = 1000
    sys.stdout.buffer.write(wire.HEADER)
    for _ in range(gigabytes * 10**9 // padded.nbytes):
        padded["record"]["header"][:, 0] += 100
        sys.stdout.buffer.write(padded.tobytes())


def sizes() -> None:
    for name, form in (("a pipe", "cat"), ("gzip", f"{sys.executable} -m isal.igzip -1")):
        for gigabytes in (1, 10):
            print(f"{gigabytes} GB through {name}:")
            source = subprocess.Popen(
                f"{sys.executable} -m benchmarks.memory {gigabytes} | {form}", shell=True, stdout=subprocess.PIPE
            )
            replayed("-", "--eve", os.devnull, stdin=source.stdout)


if __name__ == "__main__":
    if sys.argv[1:]:
        stream(int(sys.argv[1]))
    else:
        sizes()
        with tempfile.TemporaryDirectory() as scratch:
            flood(Path(scratch))
