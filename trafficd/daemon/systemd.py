"""Speaking to systemd, and setting the service up."""

import json
import os
import re
import socket
import sys
from contextlib import suppress
from pathlib import Path

from trafficd.core.errors import InputError
from trafficd.storage.atomic import atomic_write
from trafficd.storage.paths import shipped

UNIT = "etc/systemd/system/trafficd.service"
SETTINGS = "etc/trafficd/trafficd.yaml"
ROTATION = "etc/logrotate.d/trafficd"
ROTATION_UNITS = ("trafficd-logrotate.service", "trafficd-logrotate.timer")
HIDDEN = ("/home", "/root", "/tmp", "/var/tmp")  # from the service


def notify(state: str) -> None:
    """sd_notify(3), if systemd is listening. An address that starts with @ is in the abstract namespace."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as sock:
            sock.sendto(state.encode(), re.sub("^@", "\0", address))


def install(root: Path, interfaces: tuple[str, ...]) -> list[Path]:
    """Write the units, the log rotation and, unless there are some, the settings. Returns what was written."""
    for place in (sys.executable, sys.base_prefix, __file__):
        if root == Path("/") and any(Path(place).resolve().is_relative_to(folder) for folder in HIDDEN):
            cause = "the service may not read this folder; install trafficd under /opt, with the system's Python"
            raise InputError(place, cause)
    python = json.dumps(sys.executable, ensure_ascii=False).replace("%", "%%")  # quoted as a unit file wants
    files = {
        UNIT: shipped("systemd/trafficd.service").read_text().replace("/usr/bin/env trafficd", f"{python} -m trafficd"),
        ROTATION: shipped("systemd/trafficd.logrotate").read_text(),
        **{f"etc/systemd/system/{name}": shipped(f"systemd/{name}").read_text() for name in ROTATION_UNITS},
    }
    if not (root / SETTINGS).exists():
        if not interfaces:
            raise InputError("install-service", "name an interface with -i")
        defaults = shipped("configs/trafficd.yaml").read_text()
        files[SETTINGS] = defaults.replace("interfaces: []", f"interfaces: {json.dumps(interfaces)}")
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(root / name) as output:
            output.file.write(text.encode())
        (root / name).chmod(0o644)
    (root / SETTINGS).parent.chmod(0o755)
    return [root / name for name in files]
