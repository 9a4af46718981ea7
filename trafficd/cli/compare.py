"""`trafficd compare`."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from trafficd.anomaly.alerts import Alert
from trafficd.capture.folders import find_captures
from trafficd.capture.reader import Reader
from trafficd.cli import terminal
from trafficd.config import Config, load_config
from trafficd.core.display import Table, format_figure
from trafficd.core.errors import InputError
from trafficd.engine.pipeline import Outputs
from trafficd.engine.replay import start_replay
from trafficd.engine.setup import Setup
from trafficd.logs.alerts import read_alerts
from trafficd.storage.paths import total_size
from trafficd.tools.compare.matching import TimedAlert, match
from trafficd.tools.compare.timing import CaptureTimes
from trafficd.tools.compare.truth import against_truth, read_truth

log = logging.getLogger(__name__)

MAX_INCIDENTS, MAX_RULES = 50, 3  # that the table shows; --json has them all
SEEN_BY = ("both", "only_ours", "only_theirs")


def compare(
    captures: Sequence[Path],
    theirs: Path,
    truth: Path | None,
    timezone: str | None,
    as_json: bool,
    config: Path | None,
    baseline: Path | None,
) -> None:
    """Print the incidents that we and another engine saw in the same captures."""
    try:
        given_zone = ZoneInfo(timezone) if timezone else None
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(timezone, "no such time zone; name one such as UTC or Europe/Paris") from error
    settings, files = load_config(config, baseline=baseline), find_captures(captures)
    logged = list(read_alerts(theirs))
    attacks = read_truth(truth) if truth else None
    times = CaptureTimes(logged)
    alarms = _replay(files, settings, times)

    zone = given_zone or times.infer_zone()
    placed = (TimedAlert(times.place(alert.when, zone), alert) for alert in logged)
    within = [timed for timed in placed if times.covers(timed.time)]
    outside = len(logged) - len(within)
    if outside:
        share = f"{outside} of {len(logged)}"
        log.warning("%s: %s alerts are from outside the captures' time, and were left out", theirs, share)
    incidents = match(alarms, within)

    result: dict[str, Any] = {who: sum(incident.seen_by == who for incident in incidents) for who in SEEN_BY}
    result |= {
        "their_alerts": len(logged),
        "outside_capture": outside,
        "timezone": str(zone or "local"),
        "incidents": [incident.as_json() for incident in incidents],
    }
    if attacks is not None:
        result["truth"] = against_truth(incidents, attacks)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        _show(result)


def _replay(files: Sequence[Path], settings: Config, times: CaptureTimes) -> list[Alert]:
    """Returns our alarms, and fills in the times."""
    alerts: list[Alert] = []
    with terminal.progress("Replaying", total_size(files)) as advance:
        _, batches = start_replay(
            files, Setup.load(settings), Outputs(on_alert=alerts.append), Reader(progress=advance)
        )
        for flows in batches:
            times.add(flows.rows)
    for alert in alerts:  # an attack's packets may belong to no flow
        times.include(alert.time, alert.last_time)
    return [alert for alert in alerts if not alert.signature.is_notice]


def _show(result: dict[str, Any]) -> None:
    console, incidents = terminal.console(), result["incidents"]
    if incidents:
        rows = [_incident_row(incident) for incident in incidents[:MAX_INCIDENTS]]
        console.print(terminal.renderable(Table("Time (UTC)|Seen by|Source|Destination|Ours|Theirs", rows)), "")
    counts = ", ".join(f"{result[who]:,} {who.replace('_', ' ')}" for who in SEEN_BY)
    more = " --json lists them all." if len(incidents) > MAX_INCIDENTS else ""
    console.print(f"Incidents: {counts}.{more}")
    if result["timezone"] != "local":
        console.print(f"The log's times were read as {result['timezone']}.")
    if "truth" in result:
        ours, theirs = result["truth"]["ours"], result["truth"]["theirs"]
        scores = [(name, *_cells(its), *_cells(theirs["by_attack"][name])) for name, its in ours["by_attack"].items()]
        scores.append(("all", *_cells(ours), *_cells(theirs)))
        console.print("", terminal.renderable(Table("Attack|>Ours|>Delay (s)|>Theirs|>Delay (s)", scores)), sep="\n")
        console.print(f"\nFalse alarms: {ours['false_alarms']} ours, {theirs['false_alarms']} theirs.")


def _incident_row(incident: dict[str, Any]) -> tuple[str, ...]:
    time = incident["timestamp"].partition(".")[0].replace("T", " ")
    rules = "; ".join(f"{r['message'] or r['rule']} ({r['alerts']:,})" for r in incident["theirs"][:MAX_RULES])
    cells = incident["src_ip"], incident["dest_ip"], incident["ours"], rules
    return time, incident["seen_by"].replace("_", " "), *(cell or "-" for cell in cells)


def _cells(score: dict[str, Any]) -> tuple[str, str]:
    """One engine's detections and delay."""
    return f"{score['detected']}/{score['attacks']}", format_figure(score["delay"])
