"""Help and completion, and that the manual names every command."""

import os
import subprocess
import sys

import pytest
from running import ROOT

from trafficd.cli import commands


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "trafficd", "replay", "--help"], capture_output=True, text=True
    )
    assert "Examples" in done.stdout
    assert not any(name in done.stderr for name in ("numba", "scapy", "numpy"))


@pytest.mark.parametrize("name", commands.trafficd.commands)
def test_each_command_has_examples_and_is_in_the_manual(name):
    assert f"trafficd {name}" in commands.trafficd.commands[name].epilog
    assert f"| `{name}" in (ROOT / "docs/commands.md").read_text()


@pytest.mark.parametrize(
    ("words", "offered"), [("sy", "plain,synth"), ("replay --wo", "plain,--workers"), ("replay x", "file,x")]
)
def test_shell_completion(words, offered):
    asked = {
        "_TRAFFICD_COMPLETE": "bash_complete",
        "COMP_WORDS": f"trafficd {words}",
        "COMP_CWORD": str(len(words.split())),
    }
    done = subprocess.run([sys.executable, "-m", "trafficd"], env=os.environ | asked, capture_output=True, text=True)
    assert done.stdout.split() == [offered]
