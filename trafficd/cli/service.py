"""`trafficd run`, `check` and `install-service`."""

import logging
import shutil
import socket
import subprocess
from pathlib import Path

import click

from trafficd import config as settings
from trafficd.daemon import systemd
from trafficd.files import InputError
from trafficd.text import shown

log = logging.getLogger(__name__)


def run(config: Path | None, **flags: object) -> None:
    if not settings.load(config, **flags).interfaces:
        raise click.UsageError("name an interface with -i, or under `interfaces` in the settings")
    from trafficd.daemon.sensor import Sensor

    Sensor(lambda: settings.load(config, **flags)).run()


def check(config: Path | None, **flags: object) -> None:
    from trafficd.daemon import sensor

    setup = sensor.check(settings.load(config, **flags))
    _require(setup.config.interfaces)
    for kind, path, facts in (
        ("settings", config, "valid"),
        (
            "model",
            setup.config.model,
            f"{len(setup.model.classes)} classes, trained {setup.model.training.get('date')}",
        ),
        ("baseline", setup.config.baseline, f"learnt {setup.baseline.training.get('date')}"),
    ):
        print(shown(f"{kind}: {path or 'as shipped'}: {facts}"))


def _require(interfaces: tuple[str, ...]) -> None:
    from trafficd.capture.live import no_such_interface

    for name in interfaces:
        if name != "any" and name not in dict(socket.if_nameindex()).values():
            raise InputError(name, no_such_interface())


def install(interfaces: tuple[str, ...], root: Path) -> None:
    for_real = root == Path("/")
    if for_real:
        _require(interfaces)
        if not (shutil.which("systemctl") and Path("/run/systemd/system").is_dir()):
            raise InputError("install-service", "systemd is not running here; --root FOLDER only writes the files")
    written = systemd.install(root, interfaces)
    log.info("wrote %s", ", ".join(map(str, written)))
    if interfaces and root / systemd.SETTINGS not in written:
        log.warning("kept %s as it is; name the interfaces there", root / systemd.SETTINGS)
    if for_real:
        log.info("starting; the first start compiles, which takes up to a minute")
        for arguments in (["daemon-reload"], ["enable", "trafficd"], ["restart", "trafficd"]):
            if subprocess.run(["systemctl", *arguments]).returncode:
                raise InputError("trafficd.service", "it did not start; see `journalctl -u trafficd`")
        log.info("running; records go to /var/log/trafficd/eve.json")
