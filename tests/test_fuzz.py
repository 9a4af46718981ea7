import subprocess
import sys
from pathlib import Path


def test_a_quick_seeded_run():
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", Path(__file__).with_name("fuzz.py")], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-5000:]
