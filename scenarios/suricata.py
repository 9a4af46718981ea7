"""Running Suricata on a capture file."""

import os
import subprocess
from pathlib import Path

RATE_RULES = Path(__file__).with_name("rates.rules")
PACKAGED_RULES = Path("/etc/suricata/rules")


def run(capture: Path, folder: Path, rules: list[Path], zone: str = "UTC") -> Path:
    """Returns the folder, which then holds fast.log and eve.json."""
    folder.mkdir()
    (folder / "all.rules").write_text("".join(path.read_text() for path in rules))
    command = ["suricata", "-r", capture, "-l", folder, "-S", folder / "all.rules", "-k", "none", "--runmode", "single"]
    command += ["--set", "unix-command.enabled=no"]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"TZ": zone})
    return folder
