"""Keeping the service inventory and the sample of flows across restarts."""

import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import platformdirs

from trafficd.config import Config
from trafficd.core.errors import InputError, describe
from trafficd.inventory.sample import FlowSample, Sampled
from trafficd.inventory.services import Inventory

log = logging.getLogger(__name__)

MAX_NAME_LENGTH = 200  # of the interfaces' part of a file's name, all of which must stay under 255

T = TypeVar("T")


def inventory_path(config: Config) -> Path:
    return Path(config.inventory) if config.inventory else _in_state_folder("services", config)


def sample_path(config: Config) -> Path:
    return Path(config.sample) if config.sample else _in_state_folder("sample", config)


def _in_state_folder(stem: str, config: Config) -> Path:
    """Outside systemd the name holds the interfaces, so that two sensors do not share a file."""
    if folder := os.environ.get("STATE_DIRECTORY"):
        return Path(folder, f"{stem}.npz")
    names = re.sub(r"[^\w.+-]", "_", "+".join(sorted(set(config.interfaces))))[:MAX_NAME_LENGTH]
    return platformdirs.user_state_path("trafficd") / f"{stem}-{names}.npz"


def restore_inventory(config: Config) -> Inventory:
    stored = _restore(inventory_path(config), Inventory.load, "inventory", is_users=bool(config.inventory))
    return Inventory() if stored is None else stored


def restore_sample(config: Config, packet_cap: int) -> FlowSample:
    return FlowSample(packet_cap, _restore(sample_path(config), Sampled.load, "sample", is_users=bool(config.sample)))


def _restore(path: Path, load: Callable[[Path], T], what: str, is_users: bool) -> T | None:
    """A bad file that the user named is an error. Our own is set aside, since a sensor must start."""
    if not os.path.exists(path):  # noqa: PTH110 - this is also false behind a folder that may not be entered
        return None
    try:
        return load(path)
    except (InputError, OSError) as error:
        if is_users:
            raise
        log.warning("%s; the %s starts afresh", describe(error), what)
        with suppress(OSError):
            aside = path.with_suffix(f".{int(path.stat().st_mtime)}.bad")
            path.replace(aside)
            log.info("kept it as %s", aside)
        return None


def store(config: Config, inventory: Inventory, sampled: Sampled) -> None:
    """A failure is only logged, since capture must go on."""
    for what, save, path in (
        ("service inventory", inventory.save, inventory_path(config)),
        ("sample of flows", sampled.save, sample_path(config)),
    ):
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            save(path)
        except (InputError, OSError) as error:
            log.warning("the %s was not saved: %s", what, describe(error))
