"""A real scheduler and two worker processes, on loopback."""

import gzip
import json
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from distributed import Client
from network import until
from running import PCAPS, ROOT, records, trafficd

from scenarios import harmless, wire

LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def dask(*arguments):
    with subprocess.Popen(
        [sys.executable, "-m", "dask", *arguments, *LOOPBACK], cwd="/", stderr=subprocess.DEVNULL
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    file = tmp_path_factory.mktemp("dask") / "scheduler.json"
    with ExitStack() as stack:
        stack.enter_context(dask("scheduler", "--port", "0", "--scheduler-file", file))
        client = stack.enter_context(Client(scheduler_file=str(file), timeout=60, set_as_default=False))
        workers = {
            name: stack.enter_context(
                dask("worker", client.scheduler.address, "--no-nanny", "--nthreads", "1", "--name", name)
            )
            for name in "ab"
        }
        client.wait_for_workers(2, timeout=60)
        yield client, workers


@pytest.fixture
def archive(tmp_path, monkeypatch):
    """Two sensors saw the same addresses at the same time, so merging them would give other flows."""
    for sensor, names in {"a": ["web", "attacks"], "b": ["web", "mail"], "c": ["ssh-on-443"]}.items():
        (tmp_path / "archive" / sensor).mkdir(parents=True)
        for name in names:
            shutil.copy(PCAPS / f"{name}.pcap", tmp_path / "archive" / sensor)
    monkeypatch.chdir(tmp_path)
    return tmp_path / "archive"


def locally(archive):
    """The records of each folder's own replay, without their stats, and how many packets they read."""
    texts = [trafficd("replay", folder, "--eve", "-").stdout for folder in sorted(archive.iterdir())]
    packets = sum(records(text, "stats")[0]["stats"]["decoder"]["pkts"] for text in texts)
    return [line for text in texts for line in text.splitlines()[:-1]], packets


def split(text):
    *lines, last = text.splitlines()
    return lines, json.loads(last)["stats"]["decoder"]["pkts"]


def test_replay_gives_the_local_records_and_passes_over_a_bad_file(cluster, archive, tmp_path):
    expected, replay = locally(archive), ["replay", "archive", "--scheduler", cluster[0].scheduler.address]
    done = trafficd(*replay, "--eve", "eve.json", "--fast", "-")
    assert split((tmp_path / "eve.json").read_text()) == expected
    assert "SYN flood" in done.stdout

    (archive / "b/bad.pcap").write_text("junk")
    (tmp_path / "eve.json").write_text("precious")
    assert "b/bad.pcap: not a pcap" in trafficd(*replay, "--eve", "eve.json", status=1).stderr
    assert split((tmp_path / "partial-eve.json").read_text()) == expected
    assert (tmp_path / "eve.json").read_text() == "precious"


def test_a_bad_model_is_named(cluster, archive):
    done = trafficd(
        "replay", "archive", "--scheduler", cluster[0].scheduler.address, "--model", ROOT / "README.md", status=1
    )
    assert done.stderr == f"trafficd: {ROOT / 'README.md'}: not a trafficd model\n"


@pytest.mark.parametrize("labels", [[], ["--labels", "labels.csv"]], ids=["folders", "labels"])
def test_export_gives_the_local_file_and_passes_over_a_bad_one(cluster, archive, tmp_path, labels):
    (tmp_path / "labels.csv").write_text(
        "src_ip,src_port,dest_ip,dest_port,label,capture\n192.0.2.7,48118,192.0.2.10,25,smtp,archive/b/mail.pcap\n"
    )
    trafficd("export", "archive", *labels, "-o", "here.jsonl")
    (archive / "a/bad.pcap").write_text("junk")
    done = trafficd(
        "export", "archive", *labels, "-o", "there.jsonl.gz", "--scheduler", cluster[0].scheduler.address, status=1
    )
    assert "a/bad.pcap: not a pcap" in done.stderr
    assert gzip.decompress((tmp_path / "there.jsonl.gz").read_bytes()) == (tmp_path / "here.jsonl").read_bytes() != b""


def test_a_worker_killed_midway_loses_and_doubles_nothing(cluster, tmp_path):
    (client, workers), rng = cluster, np.random.default_rng(0)
    for sensor in "abcd":
        times = harmless.arrivals(rng, 400, 0, 100)
        (folder := tmp_path / "archive" / sensor).mkdir(parents=True)
        wire.write(folder / "day.pcap", harmless.connections(rng, times, harmless.hosts(rng, len(times)), 1 << 30, 443))
    command = [sys.executable, "-m", "trafficd", "replay", tmp_path / "archive", "--eve", tmp_path / "eve.json"]
    with subprocess.Popen([*command, "--scheduler", client.scheduler.address], stdout=subprocess.DEVNULL) as replay:
        victim = next(where for where, worker in client.scheduler_info()["workers"].items() if worker["name"] == "a")
        until(lambda: any("replay" in key for key in client.processing()[victim]), 60)
        workers["a"].kill()
        assert replay.wait(120) == 0
    assert split((tmp_path / "eve.json").read_text()) == locally(tmp_path / "archive")


def test_what_a_cluster_cannot_do_is_explained():
    assert "no Dask scheduler answers" in trafficd("replay", PCAPS, "--scheduler", "nonsense://", status=1).stderr
    assert "cannot read a pipe" in trafficd("replay", "-", "--scheduler", "tcp://127.0.0.1:1", status=1).stderr
