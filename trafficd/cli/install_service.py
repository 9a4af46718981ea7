"""`trafficd install-service`."""

import logging
import shutil
import subprocess
from pathlib import Path

from trafficd.capture.interfaces import require_interfaces
from trafficd.core.errors import InputError
from trafficd.daemon import systemd

log = logging.getLogger(__name__)


def install_service(interfaces: tuple[str, ...], root: Path) -> None:
    """Write the service's files and, if they are for this machine, start it."""
    is_this_machine = root == Path("/")
    if is_this_machine:
        require_interfaces(interfaces)
        if not (shutil.which("systemctl") and Path("/run/systemd/system").is_dir()):
            raise InputError("install-service", "systemd is not running here; --root FOLDER only writes the files")
    written = systemd.install(root, interfaces)
    log.info("wrote %s", ", ".join(map(str, written)))
    if interfaces and root / systemd.SETTINGS not in written:
        log.warning("kept %s as it is; name the interfaces there", root / systemd.SETTINGS)
    if is_this_machine:
        if not shutil.which("logrotate"):
            log.warning("nothing bounds the log until logrotate is installed: `apt install logrotate`")
        log.info("starting; the first start compiles, which takes up to a minute")
        for arguments in (["daemon-reload"], ["enable", "trafficd"], ["restart", "trafficd"]):
            if subprocess.run(["systemctl", *arguments]).returncode:
                raise InputError("trafficd.service", "it did not start; see `journalctl -u trafficd`")
        log.info("running; records go to /var/log/trafficd/eve.json")
