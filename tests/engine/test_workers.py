"""Any number of workers gives one worker's records."""

import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from network import stop, until
from running import PCAPS, records, trafficd
from traffic import replay_files, run_pipeline

from scenarios import attacks, harmless, wire
from trafficd.config import Config
from trafficd.core.errors import InputError
from trafficd.core.flows import BATCH_SIZE
from trafficd.engine import intake
from trafficd.engine.threads import in_parallel

VICTIM = wire.ip(attacks.VICTIM)


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """ConnectionReader that reuse their ports, and a flood whose flows expire more than an outbox at once."""
    rng = np.random.default_rng(0)
    times, flood = harmless.arrivals(rng, 60, 0, 100), np.linspace(20, 21, 30_000)
    served = harmless.connections(
        rng, times, harmless.hosts(rng, 20, len(times)), VICTIM, rng.integers(80, 90, len(times))
    )
    served["sport"] = np.where(served["dst"] == VICTIM, 2000 + served["sport"] % 50, served["sport"])
    served["dport"] = np.where(served["src"] == VICTIM, 2000 + served["dport"] % 50, served["dport"])
    syns = wire.packets(flood, harmless.hosts(rng, len(flood)), VICTIM, wire.TCP, 1024, 443, flags=wire.SYN)
    return wire.write(tmp_path_factory.mktemp("workers") / "busy.pcap", np.concatenate((served, syns)))


def written(*captures, **settings):
    _, text = run_pipeline(captures, Config(**settings))
    return text


@pytest.mark.parametrize("batch", [1000, intake.MAX_PACKETS])
@pytest.mark.parametrize("workers", [2, 5])
def test_the_records_are_the_same_bytes(busy, workers, batch):
    with mock.patch.object(intake, "MAX_PACKETS", batch):
        alone = written(busy, PCAPS)
        assert written(busy, PCAPS, workers=workers) == alone
    assert alone.count('"reason":"timeout"') > 3 * BATCH_SIZE
    assert "tcp_reuse" in alone


def test_a_flood_over_all_workers_is_one_incident(busy):
    alerts = replay_files([busy], Config(workers=4)).alerts
    assert [a["dest_ip"] for a in alerts if a["trafficd"]["kind"] == "syn-flood"] == [attacks.VICTIM]


def test_label_records_are_the_same():
    """A flow gets one only if it is open between two batches, so the batches are small."""
    with mock.patch.object(intake, "MAX_PACKETS", 20):
        alone = written(PCAPS, label_records=True)
        assert written(PCAPS, workers=3, label_records=True) == alone
    assert {record["trafficd"]["label"] for record in records(alone, "label")} >= {"http", "tls", "smtp", "ssh"}


def test_public_captures(data):
    """Tunnels, fragments and stray times, merged into one stream."""
    folder = data / "protocols/captures/zeek"
    alone = written(folder)
    assert written(folder, workers=3) == alone
    assert len(records(alone, "flow")) > 500


def test_a_pipe(busy):
    one, two = (trafficd("replay", "-", "--eve", "-", "--workers", n, input=busy.read_bytes()) for n in (1, 2))
    assert sorted(one.stdout.splitlines()) == sorted(two.stdout.splitlines())  # a pipe's batches are cut by chance
    assert one.stdout.count("\n") > 30_000
    assert one.stderr == two.stderr


@pytest.mark.parametrize("workers", ["1", "2"])
def test_sigterm_finishes_the_flows_of_a_pipe_that_goes_on(tmp_path, workers):
    command = [
        sys.executable,
        "-m",
        "trafficd",
        "replay",
        "-",
        "--eve",
        eve := tmp_path / "eve.json",
        "--workers",
        workers,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as replay:
        replay.stdin.write((PCAPS / "attacks.pcap").read_bytes())
        replay.stdin.flush()
        until(lambda: eve.exists() and "syn-flood" in eve.read_text(), 100)
        stop(replay)
    written = eve.read_text()
    assert len(records(written, "flow")) == records(written, "stats")[0]["stats"]["flow"]["total"] > 900


def test_a_failure_on_any_thread_is_raised_and_ends_the_rest(tmp_path):
    def fussy(number):
        yield 1 / (number - 3)

    before = threading.active_count()
    with pytest.raises(ZeroDivisionError):
        for _, shares in in_parallel([fussy, fussy], ([i, -1] for i in range(1000))):
            list(map(list, shares))
    (tmp_path / "bad.pcap").write_text("junk")
    with pytest.raises(InputError, match="not a pcap"):
        written(PCAPS, tmp_path / "bad.pcap", workers=2)
    until(lambda: threading.active_count() <= before)
