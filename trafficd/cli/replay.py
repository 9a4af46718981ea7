"""`trafficd replay`."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path

from rich.filesize import decimal

from trafficd import config as settings
from trafficd.capture import reader
from trafficd.classify.model import Model
from trafficd.cli import terminal
from trafficd.files import STANDARD_STREAM, Draft, drafting, refuse_overwrite
from trafficd.pipeline import Pipeline, Sink

LARGE_SHARE = 0.25


def replay(captures: tuple[Path, ...], config: Path | None, **flags: Path | None) -> None:
    chosen = settings.load(config, **flags)
    eve = settings.path(chosen.eve)
    files = sorted(reader.find(captures), key=reader.start_time)
    refuse_overwrite([eve], [*files, config, settings.path(chosen.model)])
    model = Model.load(chosen.model)
    try:
        with ExitStack() as stack:
            source = reader.Reader([eve], stack.enter_context(terminal.progress("Replaying", terminal.size_of(files))))
            sink = eve and _sink(stack.enter_context(drafting(eve)), streaming=not files[0].is_file())
            pipeline = Pipeline(chosen, model, source.interfaces, sink)
            pipeline.run(batch for file in files for batch in source.read(file))
        summarise(pipeline, stderr=eve == STANDARD_STREAM)
    except BrokenPipeError:  # the reader has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _sink(draft: Draft, streaming: bool) -> Sink:
    def write(records: bytes | memoryview) -> None:
        draft.file.write(records)
        if streaming:  # a pipe may never end
            draft.publish()

    return write


def summarise(pipeline: Pipeline, stderr: bool) -> None:
    out, tally, stats = terminal.console(stderr), pipeline.tally, pipeline.stats()
    totals = sorted(tally.labels.items(), key=lambda item: -item[1][0])
    totals += [(f"({name})", total) for name, total in tally.transports.items() if name != "tcp"]
    if rows := [(name, *total[:2].tolist(), decimal(total[2])) for name, total in totals if total[0]]:
        out.print(terminal.table("Protocol|>Flows|>Packets|>Bytes", rows), "")
    packets, skipped = stats["decoder"]["pkts"], stats["trafficd"]["skipped"]
    out.print(f"{packets:,} packets read, {stats['trafficd']['in_flows']:,} of them in {stats['flow']['total']:,} flows.")
    for title, counts in (("Skipped packets", skipped), ("Unknown flows", tally.unknowns)):
        if any(counts.values()):
            out.print(f"{title}: {terminal.counted(counts)}.")
    if stats["trafficd"]["evicted"]:
        out.print(f"The flow table was full, and {stats['trafficd']['evicted']:,} flows were ended early.")
    for advice in _advice(packets, skipped, stats["flow"]["tcp"] - tally.unknowns["no-data"], tally.unknowns):
        out.print(advice)


def _advice(packets: int, skipped: dict[str, int], talkers: int, unknowns: dict[str, int]) -> list[str]:
    """What a large share of unusable traffic says about the tap."""
    advice = []
    if sum(skipped.values()) > LARGE_SHARE * packets:
        cause = {
            "truncated": "the snap length is too short; keep at least 128 bytes",
            "encrypted-link": "the Wi-Fi is encrypted; capture on the wired side, or decrypt it first",
            "not-ip": "the tap sees mostly what is not IP, or an encapsulation that trafficd does not know",
            "other-protocol": "the tap sees mostly IP protocols other than TCP, UDP and ICMP, such as IPsec",
            "lone-fragment": "the tap or its filter loses some fragments",
        }.get(max(skipped, key=lambda why: skipped[why]), "the tap may damage or wrap packets")
        advice.append(f"{sum(skipped.values()) / packets:.0%} of packets were skipped: {cause}.")
    for reason, cause in (
        ("mid-stream", "the capture is short beside its connections, or the tap drops handshakes"),
        ("one-way", "the tap sees one direction only; check the mirror port, and for asymmetric routing"),
    ):
        if unknowns[reason] > LARGE_SHARE * talkers:
            advice.append(f"{unknowns[reason] / talkers:.0%} of connections with data were {reason}: {cause}.")
    return advice
