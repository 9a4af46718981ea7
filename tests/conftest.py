import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from network import Network

ROOT = Path(__file__).parent.parent
PCAPS = ROOT / "pcaps"

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"nothing may be skipped in CI: {report.longrepr}"
    return report


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data")
    return folder


def trafficd(*arguments, status=0, **options):
    done = subprocess.run([sys.executable, "-m", "trafficd", *map(str, arguments)], capture_output=True, **options)
    done.stdout = done.stdout.decode()
    done.stderr = "".join(line for line in done.stderr.decode().splitlines(True) if "compiling for" not in line)
    assert done.returncode == status, done.stderr
    return done


def records(text, event_type):
    return [record for record in map(json.loads, text.splitlines()) if record["event_type"] == event_type]


@pytest.fixture
def network(tmp_path):
    need("ip", "nsenter", "curl", "openssl", "tcpdump")
    if os.geteuid():
        pytest.skip("needs root, for network namespaces")
    made = Network(tmp_path)
    yield made
    made.close()
