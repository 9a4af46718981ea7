import os
import shutil
import subprocess
import sys

import pytest
from running import PCAPS, ROOT, need


def test_a_built_wheel_replays_outside_the_checkout(tmp_path):
    def run(*command, **options):
        return subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True, **options)

    run(sys.executable, "-m", "build", "--outdir", "dist", ROOT)
    run(sys.executable, "-m", "venv", "venv")
    run("venv/bin/pip", "install", *(tmp_path / "dist").glob("*.whl"))
    shutil.copy(PCAPS / "mail.pcap", tmp_path / "x.pcap")
    fresh = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    first, second = (run("venv/bin/trafficd", "replay", "x.pcap", env=fresh) for _ in range(2))
    assert "smtp" in first.stdout
    assert ("compiling" in first.stderr, second.stderr) == (True, "")

    run("venv/bin/trafficd", "install-service", "-i", "lo", "--root", "staged")
    assert "valid" in run("venv/bin/trafficd", "check", "--config", "staged/etc/trafficd/trafficd.yaml").stdout
    assert str(tmp_path / "venv") in (tmp_path / "staged/etc/systemd/system/trafficd.service").read_text()


def test_the_commands_run_on_the_newest_python(tmp_path):
    """`.ci/run` installs that, and names it in `NEWEST_PYTHON`."""
    if not (python := os.environ.get("NEWEST_PYTHON")):
        pytest.skip("needs NEWEST_PYTHON")
    need("tshark", "zstd")

    def run(*command):
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "Warning" not in done.stderr
        return done.stdout

    run(python, "-m", "venv", "venv")
    run("venv/bin/pip", "install", "--quiet", ROOT)
    run("zstd", "-q", PCAPS / "mail.pcap", "-o", "mail.pcap.zst")
    assert "smtp" in run("venv/bin/trafficd", "replay", "mail.pcap.zst", "--report", "page.html")
    run("venv/bin/trafficd", "label", "mail.pcap.zst", "-o", "labels.csv")
    assert '"smtp"' in run("venv/bin/trafficd", "export", "mail.pcap.zst", "--labels", "labels.csv", "-o", "-")
