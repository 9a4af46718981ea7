"""Outputs: who may read them, and what a full disk, a signal or another system does to them."""

import functools
import io
import json
import resource
import signal
import stat
import subprocess
import sys
import zipfile
from contextlib import suppress
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from network import until
from running import PCAPS, ROOT, trafficd
from traffic import datagrams, framed, pcap

from trafficd.classify.model import Model
from trafficd.core.errors import InputError
from trafficd.storage.atomic import atomic_write


def test_what_holds_addresses_is_not_for_everyone(tmp_path):
    options = "--eve", "eve.json", "--fast", "fast.log", "--report", "page.html"
    trafficd("replay", PCAPS / "attacks.pcap", *options, cwd=tmp_path, umask=0o022)
    trafficd("export", PCAPS / "web.pcap", "-o", "flows.jsonl", cwd=tmp_path, umask=0o022)
    modes = {file.name: stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()}
    assert modes == {"eve.json": 0o640, "fast.log": 0o640, "page.html": 0o640, "flows.jsonl": 0o644}


@pytest.mark.parametrize("ending", ["commit", "publish", "fail"])
def test_no_open_file_is_renamed_or_removed(ending, tmp_path):
    """Windows refuses that."""
    seen = []

    def noting(action):
        return lambda *arguments, **options: (seen.append(output.file.closed), action(*arguments, **options))

    with (
        mock.patch.object(Path, "replace", noting(Path.replace)),
        mock.patch.object(Path, "unlink", noting(Path.unlink)),
        suppress(ZeroDivisionError),
        atomic_write(tmp_path / "a") as output,
    ):
        output.file.write(b"1")
        if ending == "fail":
            raise ZeroDivisionError
        if ending == "publish":
            output.publish()
        output.file.write(b"2")
    assert seen == [True]
    assert [file.read_text() for file in tmp_path.iterdir()] == ([] if ending == "fail" else ["12"])


def start_replay(folder, **options):
    trafficd("replay", PCAPS / "udp.pcap", "--eve", "-")  # so that nothing is left to compile
    command = [sys.executable, "-m", "trafficd", "replay", "-", "--eve", folder / "eve.json"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0, **options)


def test_a_full_disk_is_named_and_leaves_whole_lines(tmp_path):
    frames = framed([packet for port in range(1, 200) for packet in datagrams([9], ports=(port, 9))], gap=100)
    process = start_replay(tmp_path, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)))
    process.stdin.write(pcap(frames[:9]))
    until((tmp_path / "eve.json").exists)
    _, said = process.communicate(pcap(frames[9:])[24:])
    assert (process.returncode, said.decode()) == (1, f"trafficd: {tmp_path}/eve.json: File too large\n")
    assert [json.loads(line) for line in (tmp_path / "eve.json").read_text().splitlines()]


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1])
def test_a_signal_leaves_no_unfinished_file(number, tmp_path):
    process = start_replay(tmp_path, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    process.stdin.write(pcap([]) + bytes(pcap(framed(datagrams([9] * 9000))))[24:])  # returns once it is being read
    assert list(tmp_path.iterdir())
    process.send_signal(number)
    assert (process.wait(20), list(tmp_path.iterdir())) == (128 + number, [])


def test_too_little_memory_is_not_damage(tmp_path):
    with (
        mock.patch.object(np.lib.format, "read_array", side_effect=MemoryError),
        pytest.raises(InputError, match="out of memory"),
    ):
        Model.load(ROOT / "profiles/default.npz")

    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "u1", "fortran_order": False, "shape": (1 << 50,)})
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("header.npy", header.getvalue())
    with pytest.raises(InputError, match="damaged"):
        Model.load(tmp_path / "m.npz")


def test_standard_output_on_a_full_disk_keeps_whole_lines(tmp_path):
    (eve := tmp_path / "eve.json").write_text("earlier\n")
    command = [sys.executable, "-m", "trafficd", "replay", PCAPS / "web.pcap", "--eve", "-"]
    with eve.open("a") as file:
        limit = functools.partial(resource.setrlimit, resource.RLIMIT_FSIZE, (99, 99))
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True, preexec_fn=limit)
    assert (eve.read_text(), done.stderr.splitlines()[-1]) == ("earlier\n", "trafficd: standard output: File too large")
