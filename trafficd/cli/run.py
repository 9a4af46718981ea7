"""`trafficd run`."""

from pathlib import Path

import click

from trafficd.config import Config, load_config


def run(config: Path | None, **flags: object) -> None:
    """Capture until stopped. `flags` override the settings of the same names, at each reload too."""

    def read_config() -> Config:
        return load_config(config, **flags)

    if not read_config().interfaces:
        raise click.UsageError("name an interface with -i, or under `interfaces` in the settings")
    from trafficd.daemon.sensor import Sensor  # here, so that the error above comes at once

    Sensor(read_config).run()
