"""What the counts of a run say about the capture and the tap behind it."""

from collections import Counter
from typing import Any

LARGE_SHARE = 0.25  # every tap sees some ARP and some connections that began before it; this much is worth a word
HEAVY_LOSS = 0.01  # of data packets; a sound tap misses a tenth of that
SKEWED_SHARE = 0.05  # of handshakes. Only those with a round trip shorter than the skew show it
SKIP_CAUSES = {
    "truncated": "the snap length is too short; keep at least 128 bytes",
    "encrypted-link": "the Wi-Fi is encrypted; capture on the wired side, or decrypt it first",
    "not-ip": "the tap sees mostly what is not IP, or an encapsulation that trafficd does not know",
    "other-protocol": "the tap sees mostly IP protocols other than TCP, UDP and ICMP, such as IPsec",
    "unsupported-link": "an interface is of a kind that trafficd does not know",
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
    skipped, unknown, tap = ours["skipped"], ours["unknown"], ours["tap"]
    sentences = []
    if ours["evicted"]:
        sentences.append(f"The flow table was full, and {ours['evicted']:,} flows were ended early.")
    if sum(skipped.values()) > LARGE_SHARE * packets:
        cause = SKIP_CAUSES.get(max(skipped, key=skipped.get), "the tap may damage or wrap packets")
        sentences.append(f"{sum(skipped.values()) / packets:.0%} of packets were skipped: {cause}.")
        if commonest := Counter(ours["not_understood"]).most_common(3):
            sentences.append(f"Not understood: {', '.join(f'{name} ({count:,})' for name, count in commonest)}.")

    with_data = tap["connections"]
    for reason, cause in UNKNOWN_CAUSES.items():
        if unknown[reason] > LARGE_SHARE * with_data > 0:
            sentences.append(f"{unknown[reason] / with_data:.0%} of connections with data were {reason}: {cause}.")
    sent = tap["data_packets"] + tap["inferred_packets"]
    if tap["inferred_packets"] > HEAVY_LOSS * sent:
        sentences.append(
            f"Packet loss: the tap missed at least {tap['inferred_packets'] / sent:.0%} of TCP's data packets, whose "
            "sizes were taken from sequence numbers. Check the mirror port and the capture for drops."
        )
    if tap["skewed"] > SKEWED_SHARE * tap["handshakes"]:
        sentences.append(
            f"Clock skew: in {tap['skewed'] / tap['handshakes']:.0%} of handshakes one direction was stamped late, by "
            f"about {tap['skew_us'] / tap['skewed'] / 1000:.0f} ms. TCP was put back in order, but UDP cannot be."
        )
    return sentences
