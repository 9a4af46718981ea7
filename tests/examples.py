"""Labelled flows to train and test on."""

import numpy as np

from trafficd.core.sequences import make_sequence
from trafficd.training.examples import Example, Examples

SHAPES = {"a": [200, -3000, 90, -50], "b": [-40, 20, -150, 30, -30], "c": [9, -9, 9, -9, 9, -9]}


def invented_flows(count, seed, shapes=SHAPES):
    rng = np.random.default_rng(seed)
    return [
        Example(label, f"{label}{i}", make_sequence([round(size * rng.uniform(0.9, 1.1)) for size in sizes]))
        for label, sizes in shapes.items()
        for i in range(count)
    ]


def invented(count, seed, shapes=SHAPES):
    return Examples.of(invented_flows(count, seed, shapes))


# One connection, as each kind of labels file has it.
HEADER, ROW = "src_ip,src_port,dest_ip,dest_port,label", "192.0.2.7,51000,192.0.2.10,443"
ZEEK = {
    "ts": 100.0,
    "id.orig_h": "192.0.2.7",
    "id.orig_p": 51000,
    "id.resp_h": "192.0.2.10",
    "id.resp_p": 443,
    "proto": "tcp",
    "service": "ssl,smtp",
}
EVE = dict(zip(HEADER.split(","), ROW.split(","), strict=False)) | {
    "event_type": "flow",
    "proto": "TCP",
    "flow": {"start": "1970-01-01T01:01:40.000000+0100"},
}
