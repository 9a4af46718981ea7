"""Keeping the service inventory across restarts."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

import platformdirs

from trafficd.config import Config
from trafficd.core.errors import InputError, describe
from trafficd.inventory.services import Inventory

log = logging.getLogger(__name__)

MAX_NAME_LENGTH = 200  # of the interfaces' part of a file's name, all of which must stay under 255


def inventory_path(config: Config) -> Path:
    """Outside systemd the name holds the interfaces, so that two sensors do not share a file."""
    if config.inventory:
        return Path(config.inventory)
    if folder := os.environ.get("STATE_DIRECTORY"):
        return Path(folder, "services.npz")
    names = re.sub(r"[^\w.+-]", "_", "+".join(sorted(set(config.interfaces))))[:MAX_NAME_LENGTH]
    return platformdirs.user_state_path("trafficd") / f"services-{names}.npz"


def restore(config: Config) -> Inventory:
    """A bad file that the user named is an error. Our own is set aside, since a sensor must start."""
    path = inventory_path(config)
    if not os.path.exists(path):  # noqa: PTH110 - this is also false behind a folder that may not be entered
        return Inventory()
    try:
        return Inventory.load(path)
    except (InputError, OSError) as error:
        if config.inventory:
            raise
        log.warning("%s; the inventory starts afresh", describe(error))
        with suppress(OSError):
            aside = path.with_suffix(f".{int(path.stat().st_mtime)}.bad")
            path.replace(aside)
            log.info("kept it as %s", aside)
        return Inventory()


def store(inventory: Inventory, path: Path) -> None:
    """A failure is only logged, since capture must go on."""
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        inventory.save(path)
    except (InputError, OSError) as error:
        log.warning("the service inventory was not saved: %s", describe(error))
