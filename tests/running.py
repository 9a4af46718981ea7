"""Running trafficd as a user would, and reading what it wrote."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PCAPS = ROOT / "pcaps"


def need(*programs):
    for program in programs:
        if not shutil.which(program):
            pytest.skip(f"needs {program}")


def trafficd(*arguments, status=0, **options):
    done = subprocess.run([sys.executable, "-m", "trafficd", *map(str, arguments)], capture_output=True, **options)
    done.stdout = done.stdout.decode()
    done.stderr = "".join(line for line in done.stderr.decode().splitlines(True) if "compiling for" not in line)
    assert done.returncode == status, done.stderr
    return done


def records(text, event_type):
    return [record for record in map(json.loads, text.splitlines()) if record["event_type"] == event_type]
