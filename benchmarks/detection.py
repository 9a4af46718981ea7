"""The detector beside Suricata, on harmless traffic, and with each trainer.

From the root of the checkout: python -m benchmarks.detection {suricata,day,captures,trainers} [CAPTURE...]
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from scenarios import attacks, baseline, harmless, suricata, wire
from trafficd.anomaly.baseline import Baseline
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.config import AnomalySettings
from trafficd.hmm import ergodic
from trafficd.training.baseline import learn_baseline
from trafficd.training.normal import NormalSample, observe

APART = 200  # seconds between attacks
FOLDS = 5
ABOUT_HEADERS = r'"signature":"SURICATA (?!STREAM|Applayer|HTTP|TLS)(?![^"]*checksum)'


def alarms(capture: Path, known: Baseline) -> list:
    return observe(NormalSample(), Reader().read(capture), baseline.SMALL, known)


def attacked(folder: Path) -> tuple[Path, Path]:
    """Every attack at its slowest rate in four ways, each amid real recordings and 20 honest connections a second."""
    rng, parts, truth = np.random.default_rng(7), [], ["attack,start,end,victim,attacker"]
    ways = itertools.product(attacks.ATTACKS.items(), (False, True), (False, True))
    for i, ((name, (attack, rates)), spoofed, answered) in enumerate(ways):
        start, times = wire.EPOCH + i * APART, harmless.arrivals(rng, 20, 0, 14)
        users = harmless.connections(rng, times, harmless.hosts(rng, 99, len(times)), wire.ip(attacks.VICTIM), 443)
        parts += [attacks.read(path, start) for path in (wire.write(folder / "users", users), Path("pcaps/web.pcap"))]
        parts.append(attacks.frames(attack(random.Random(i), rates[0], spoofed, answered), start + 5))
        truth.append(f"{name},{start + 5},{start + 5 + attacks.SECONDS},{attacks.VICTIM},{attacks.ATTACKER}")
    (folder / "truth.csv").write_text("\n".join(truth))
    return attacks.mix(folder / "attacked.pcap", *map(whole, parts)), folder / "truth.csv"


def whole(frames: list) -> list:
    """Suricata needs the payload that a short snap length cut."""
    return [(when, frame.ljust(length, b"\0"), length) for when, frame, length in frames]


def compared(capture: Path, log: Path, *more) -> dict:
    command = [sys.executable, "-m", "trafficd", "compare", capture, "--with", log, "--json", *more]
    return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)


def beside_suricata(folder: Path, _captures: list[Path]) -> None:
    capture, truth = attacked(folder)
    rng, busy = np.random.default_rng(2000), []
    for i, make in enumerate(harmless.KINDS.values()):
        rows = make(rng)
        busy.append(whole(attacks.read(wire.write(folder / "part", rows[rows["time"] < 24]), wire.EPOCH + i * APART)))
    quiet = attacks.mix(folder / "harmless.pcap", *busy)
    packaged = sorted(suricata.PACKAGED_RULES.glob("*.rules"))
    for name, rules in (("packaged", packaged), ("rate", [suricata.RATE_RULES])):
        log = suricata.run(capture, folder / name, rules) / "eve.json"
        if name == "packaged":  # its other alerts are about the background's stale checksums and made-up payload
            lines = log.read_text().splitlines(True)
            log.write_text("".join(line for line in lines if re.search(ABOUT_HEADERS, line)))
            print(Counter(json.loads(line)["alert"]["signature"] for line in log.read_text().splitlines()))
        for side, score in compared(capture, log, "--truth", truth)["truth"].items():
            print(name, side, {attack: (r["detected"], r["delay"]) for attack, r in score["by_attack"].items()})
    result = compared(quiet, suricata.run(quiet, folder / "quiet", [suricata.RATE_RULES]) / "eve.json")
    print("incidents on harmless traffic:", {side: result[side] for side in ("both", "only_ours", "only_theirs")})


def day(folder: Path, _captures: list[Path]) -> None:
    capture = wire.write(folder / "day.pcap", *harmless.day(np.random.default_rng(3002), 560))
    found = alarms(capture, Baseline.load())
    print(f"{capture.stat().st_size // wire.RECORD.itemsize:,} packets, alarms: {Counter(a.kind for a in found)}")


def real_captures(_folder: Path, captures: list[Path]) -> None:
    synthetic, raising = learn_baseline(baseline.synthetic().runs(), AnomalySettings()), []
    for fold in range(FOLDS):
        known = baseline.with_captures(synthetic, (c for i, c in enumerate(captures) if i % FOLDS != fold))
        raising += [capture.name for capture in captures[fold::FOLDS] if alarms(capture, known)]
    print(f"{len(raising)} of {len(captures)} captures raise an alarm: {raising}")


def trainers(folder: Path, _captures: list[Path]) -> None:
    capture, held_out = attacked(folder)[0], baseline.synthetic(seed=4000, takes=2).runs()
    for trainer in ("baum-welch", "ant-colony"):
        start = time.perf_counter()
        learnt = learn_baseline(Baseline.load().samples, AnomalySettings(trainer=trainer))
        seconds = time.perf_counter() - start
        models = (ergodic.Ergodic(*(part[i] for part in learnt.models)) for i in range(3))
        scores = [round(ergodic.log_likelihood(*pair), 3) for pair in zip(models, held_out, strict=True)]
        caught = {(alarm.time // 10**9 - wire.EPOCH) // APART for alarm in alarms(capture, learnt)}
        print(f"{trainer}: {seconds:.1f} s, held-out nats a symbol {scores}, {len(caught)} attacks detected")


if __name__ == "__main__":
    choices = {"suricata": beside_suricata, "day": day, "captures": real_captures, "trainers": trainers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("which", choices=choices)
    parser.add_argument("captures", type=Path, nargs="*")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        choices[args.which](Path(scratch), find_captures(args.captures))
