"""What the counts of a run say about the capture and the tap behind it."""

from typing import Any

LARGE_SHARE = 0.25  # every tap sees some ARP and some connections that began before it; this much is worth a word
SKIP_CAUSES = {
    "truncated": "the snap length is too short; keep at least 128 bytes",
    "encrypted-link": "the Wi-Fi is encrypted; capture on the wired side, or decrypt it first",
    "not-ip": "the tap sees mostly what is not IP, or an encapsulation that trafficd does not know",
    "other-protocol": "the tap sees mostly IP protocols other than TCP, UDP and ICMP, such as IPsec",
    "lone-fragment": "the tap or its filter loses some fragments",
    "filtered": "the filter turned them away",
}
UNKNOWN_CAUSES = {
    "mid-stream": "the capture is short beside its connections, or the tap drops handshakes",
    "one-way": "the tap sees one direction only; check the mirror port, and for asymmetric routing",
}


def remarks(stats: dict[str, Any]) -> list[str]:
    """A sentence on each thing in a `stats` record that suggests a fault."""
    packets, ours = stats["decoder"]["pkts"], stats["trafficd"]
    skipped, unknown = ours["skipped"], ours["unknown"]
    sentences = []
    if ours["evicted"]:
        sentences.append(f"The flow table was full, and {ours['evicted']:,} flows were ended early.")
    if sum(skipped.values()) > LARGE_SHARE * packets:
        cause = SKIP_CAUSES.get(max(skipped, key=skipped.get), "the tap may damage or wrap packets")
        sentences.append(f"{sum(skipped.values()) / packets:.0%} of packets were skipped: {cause}.")
    with_data = stats["flow"]["tcp"] - unknown["no-data"]  # the connections; a UDP flow nearly always has data
    for reason, cause in UNKNOWN_CAUSES.items():
        if unknown[reason] > LARGE_SHARE * with_data > 0:
            sentences.append(f"{unknown[reason] / with_data:.0%} of connections with data were {reason}: {cause}.")
    return sentences
