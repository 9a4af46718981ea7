"""`trafficd check`."""

from pathlib import Path

from trafficd.capture.interfaces import require_interfaces
from trafficd.config import load_config
from trafficd.core.display import printable
from trafficd.daemon import preflight, state


def check(config: Path | None, **flags: object) -> None:
    """Fail on whatever `run` would fail on, short of capturing."""
    settings = load_config(config, **flags)
    setup = preflight.load_and_check(settings)
    if settings.inventory:  # with any other, a fault stops no sensor
        state.restore_inventory(settings)
    if settings.sample:
        state.restore_sample(settings, setup.model.packet_cap)
    require_interfaces(settings.interfaces)
    for kind, path, facts in (
        ("settings", config, "valid"),
        ("model", settings.model, f"{len(setup.model.classes)} classes, trained {setup.model.training.get('date')}"),
        ("baseline", settings.baseline, f"learnt {setup.baseline.training.get('date')}"),
    ):
        print(printable(f"{kind}: {path or 'as shipped'}: {facts}"))
