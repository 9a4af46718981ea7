"""What the counts of a run say about the capture and the tap behind it."""

from typing import Any

LARGE_SHARE = 0.25
SKIPPING = {
    "truncated": "the snap length is too short; keep at least 128 bytes",
    "encrypted-link": "the Wi-Fi is encrypted; capture on the wired side, or decrypt it first",
    "not-ip": "the tap sees mostly what is not IP, or an encapsulation that trafficd does not know",
    "other-protocol": "the tap sees mostly IP protocols other than TCP, UDP and ICMP, such as IPsec",
    "lone-fragment": "the tap or its filter loses some fragments",
    "filtered": "the filter turned them away",
}
MISSING = {
    "mid-stream": "the capture is short beside its connections, or the tap drops handshakes",
    "one-way": "the tap sees one direction only; check the mirror port, and for asymmetric routing",
}


def remarks(stats: dict[str, Any]) -> list[str]:
    packets, ours = stats["decoder"]["pkts"], stats["trafficd"]
    skipped, unknowns, said = ours["skipped"], ours["unknown"], []
    if ours["evicted"]:
        said.append(f"The flow table was full, and {ours['evicted']:,} flows were ended early.")
    if sum(skipped.values()) > LARGE_SHARE * packets:
        cause = SKIPPING.get(max(skipped, key=skipped.get), "the tap may damage or wrap packets")
        said.append(f"{sum(skipped.values()) / packets:.0%} of packets were skipped: {cause}.")
    talkers = stats["flow"]["tcp"] - unknowns["no-data"]
    for reason, cause in MISSING.items():
        if unknowns[reason] > LARGE_SHARE * talkers:
            said.append(f"{unknowns[reason] / talkers:.0%} of connections with data were {reason}: {cause}.")
    return said
