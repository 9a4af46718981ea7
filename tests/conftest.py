"""The fixtures that tests share, and the rule that nothing is skipped in CI."""

import itertools
import os

import pytest
from hypothesis import HealthCheck, settings
from network import Network
from running import ROOT, need

from trafficd.training import flowfile
from trafficd.training.examples import Examples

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


@pytest.fixture(scope="session")
def data():
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("needs the public data")
    return folder


@pytest.fixture
def network(tmp_path):
    need("ip", "nsenter", "curl", "openssl", "tcpdump")
    if os.geteuid():
        pytest.skip("needs root, for network namespaces")
    made = Network(tmp_path)
    yield made
    made.close()


@pytest.fixture(scope="session")
def recorded():
    """A quarter of our own recordings."""
    files = sorted((ROOT / "corpus/flows").glob("*.gz"))
    return Examples.of(example for file in files for example in itertools.islice(flowfile.read(file), 0, None, 4))
