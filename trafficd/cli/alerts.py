"""`trafficd baseline` and `compare`."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec

from trafficd import config as settings
from trafficd.anomaly.alerts import NOTICE, Alert
from trafficd.anomaly.baseline import Baseline
from trafficd.capture import bpf, reader
from trafficd.cli import terminal
from trafficd.compare import logs, matching, timing
from trafficd.files import InputError, first_existing, refuse_overwrite, require_writable, size_of
from trafficd.replay import Replay
from trafficd.text import Table, counted
from trafficd.training import normal

log = logging.getLogger(__name__)

INCIDENTS_SHOWN = 50
SIDES = ("both", "only_ours", "only_theirs")


def learn_baseline(
    captures: Sequence[Path],
    accept: Path | None,
    baseline: Path | None,
    alone: bool,
    trainer: str | None,
    output: Path,
    config: Path | None,
) -> None:
    chosen, files = settings.load(config, baseline=baseline), reader.find(captures)
    refuse_overwrite([output], [*files, accept, config], archives=True)
    require_writable(output)
    known, sample = Baseline.load(chosen.baseline), normal.Sample()
    accepted = normal.read_accepted(accept) if accept else None
    with terminal.progress("Listening", size_of(files)) as advance:
        source = bpf.filtered(reader.Reader(first_existing([output]), advance).stream(files), chosen.filter)
        alarms = normal.listen(sample, source, chosen, known, accepted)
    if not (accepted or any(runs.mass for runs in sample.runs())):
        raise InputError(captures[0], "there is no traffic to learn from")
    if not alone:
        sample.include(known)
    for entry in accepted or ():
        sample.accept(entry)
    anomaly = msgspec.structs.replace(chosen.anomaly, trainer=trainer or chosen.anomaly.trainer)
    with terminal.progress("Learning", None):
        learnt = normal.learn(sample.runs(), anomaly)
    learnt.save(output)
    if alarms and not accepted:
        kinds = counted(Counter(alarm.kind for alarm in alarms))
        log.warning("these alarms in the captures were learnt as normal: %s; to learn only some, use --accept", kinds)
    log.info("%s: thresholds %.0f for TCP, %.0f for UDP and %.0f for ICMP", output, *learnt.thresholds)


def compare(
    captures: Sequence[Path],
    theirs: Path,
    truth: Path | None,
    timezone: str | None,
    as_json: bool,
    config: Path | None,
    baseline: Path | None,
) -> None:
    try:
        zone = ZoneInfo(timezone) if timezone else None
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise InputError(timezone, "no such time zone; name one such as UTC or Europe/Paris") from error
    chosen, files = settings.load(config, baseline=baseline), reader.find(captures)
    entries, attacks = list(logs.read(theirs)), matching.read_truth(truth) if truth else None
    timeline, alerts = timing.Timeline(entries), list[Alert]()
    with terminal.progress("Replaying", size_of(files)) as advance:
        for flows in Replay(
            *files, config=chosen, on_alert=alerts.append, reader=reader.Reader(progress=advance)
        ).batches():
            timeline.add(flows.rows)
    for alert in alerts:  # an attack's packets may belong to no flow
        timeline.include(alert.time, max(alert.time, alert.until))

    in_use = zone or timeline.zone()
    sightings = [(time, entry) for entry in entries if timeline.covers(time := timeline.place(entry.when, in_use))]
    if outside := len(entries) - len(sightings):
        log.warning(
            "%s: %d of %d alerts are from outside the captures' time, and were left out", theirs, outside, len(entries)
        )
    found = matching.incidents([alert for alert in alerts if alert.signature.severity != NOTICE], sightings)
    described = [incident.described() for incident in found]
    result: dict[str, Any] = {side: sum(entry["seen_by"] == side for entry in described) for side in SIDES}
    result |= {
        "their_alerts": len(entries),
        "outside_capture": outside,
        "timezone": str(in_use or "local"),
        "incidents": described,
    }
    if attacks is not None:
        result["truth"] = matching.against_truth(found, attacks)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        _show(result)


def _show(result: dict[str, Any]) -> None:
    out, rows = terminal.console(), []
    for entry in result["incidents"][:INCIDENTS_SHOWN]:
        theirs = "; ".join(f"{rule['message'] or rule['rule']} ({rule['alerts']:,})" for rule in entry["theirs"][:3])
        ends = (entry[name] or "-" for name in ("src_ip", "dest_ip", "ours"))
        rows.append(
            (entry["timestamp"][:19].replace("T", " "), entry["seen_by"].replace("_", " "), *ends, theirs or "-")
        )
    if rows:
        out.print(terminal.drawn(Table("Time (UTC)|Seen by|Source|Destination|Ours|Theirs", rows)), "")
    more = " --json lists them all." if len(result["incidents"]) > INCIDENTS_SHOWN else ""
    out.print("Incidents: " + ", ".join(f"{result[side]:,} {side.replace('_', ' ')}" for side in SIDES) + f".{more}")
    if result["timezone"] != "local":
        out.print(f"The log's times were read as {result['timezone']}.")
    if truth := result.get("truth"):
        sides = truth["ours"], truth["theirs"]
        records = [(name, [side["by_attack"][name] for side in sides]) for name in sides[0]["by_attack"]] + [
            ("all", list(sides))
        ]
        scores = [
            (name, *(cell for r in pair for cell in (f"{r['detected']}/{r['attacks']}", terminal.figure(r["delay"]))))
            for name, pair in records
        ]
        out.print("", terminal.drawn(Table("Attack|>Ours|>Delay (s)|>Theirs|>Delay (s)", scores)), sep="\n")
        out.print(f"\nFalse alarms: {sides[0]['false_alarms']} ours, {sides[1]['false_alarms']} theirs.")
