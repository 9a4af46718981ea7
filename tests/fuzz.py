"""Fuzzing, with bounds checks on in every kernel. `pytest tests/fuzz.py`; FUZZ_EXAMPLES sets how long.

It runs in a process of its own, since those checks must be on before numba is imported.
"""

import os

os.environ["NUMBA_BOUNDSCHECK"] = "1"

import contextlib
import functools
import gzip
import io
import json
import struct
import zipfile

import numpy as np
import pytest
from examples import EVE, HEADER, ROW, ZEEK, invented
from forms import LINKS, TUNNELS
from hypothesis import given, settings
from hypothesis import strategies as st
from running import PCAPS
from scapy.layers.inet import fragment
from traffic import (
    START,
    Frame,
    conversation,
    enhanced,
    framed,
    interface,
    pcap,
    replay,
    run_pipeline,
    section,
    shipped_model,
)

from scenarios import wire
from trafficd.anomaly.baseline import Baseline
from trafficd.capture.reader import Reader
from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import AnomalySettings, Config, FlowSettings, Timeouts, TrainingSettings, load_config
from trafficd.core.errors import InputError
from trafficd.engine.assembler import FlowAssembler
from trafficd.hmm.ergodic import Runs
from trafficd.inventory.sample import FlowSample, Sampled
from trafficd.inventory.services import Inventory
from trafficd.logs.alerts import read_alerts
from trafficd.tools.compare.truth import read_truth
from trafficd.training import flowfile
from trafficd.training.accepted import read_accepted
from trafficd.training.baseline import learn_baseline
from trafficd.training.labels import Labels
from trafficd.training.trainer import train

EXAMPLES = int(os.environ.get("FUZZ_EXAMPLES", 0))
fuzzing = settings(max_examples=EXAMPLES or 60, derandomize=not EXAMPLES)
SMALL = Config(
    label_records=True, flows=FlowSettings(16, timeouts=Timeouts(2, 5, 1, 2, 4)), anomaly=AnomalySettings(streams=64)
)
EDITS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 4), st.binary(max_size=4) | st.sampled_from([b"\xff" * 4, bytes(4)])),
    max_size=6,
)
V6 = conversation([9], "::1", "::2")[3]


def edited(content, edits):
    for where, length, new in edits:
        at = int(where * len(content))
        content = content[:at] + new + content[at + (len(new) if length else 1) :]
    return content


@functools.cache
def wrapped():
    packets = [conversation([9])[3], V6, *fragment(conversation([30])[3], 24)]
    packets += [tunnel(packet) for tunnel in TUNNELS.values() for packet in packets[:2]]
    return [(link, bytes(wrap(packet))) for link, wrap in LINKS.values() for packet in packets]


@fuzzing
@given(st.integers(0, 2**32))
def test_decoder(seed):
    rng, links = np.random.default_rng(seed), sorted({link for link, _ in wrapped()})
    blocks = [section(), *map(interface, links)]
    for link, frame in wrapped() * 3:
        data = np.frombuffer(frame, np.uint8).copy()
        hit = rng.random(len(data)) < rng.choice([0.01, 0.05, 0.3])
        data[hit] = rng.choice([0, 1, 0x45, 0x60, 0x81, 0xFF, *rng.integers(256, size=6)], hit.sum())
        length = int(rng.choice([len(data), len(data), 2**32 - 1, 0]))
        blocks.append(enhanced(Frame(START, data[: rng.integers(2 * len(data))].tobytes(), length), links.index(link)))
    assert replay(b"".join(blocks), config=SMALL).stats["decoder"]["pkts"] == 3 * len(wrapped())


@fuzzing
@given(st.integers(0, 2**32))
def test_flow_table(seed):
    rng, n = np.random.default_rng(seed), 3000

    def draw(*values):
        return rng.choice(values, n)

    hosts = np.arange(rng.choice([2, 3, 9]))
    rows = wire.packets(
        np.cumsum(draw(0, 0.001, 0.001, 0.3)),
        draw(*hosts),
        draw(*hosts),
        draw(6, 6, 6, 17, 1),
        draw(8, 0, 2000),
        draw(8, 2000),
        flags=draw(*[16] * 30, 2, 18, 17, 4, *rng.integers(64, size=2)),
        size=draw(0, 1, 10, 1400, 60000),
        seq=draw(*rng.integers(200, size=30), 2**31, 2**32 - 1),
        ack=draw(*rng.integers(200, size=9), 2**31),
        ident=draw(1, 2),
        fragment=draw(*[0] * 30, 0x2000, 1, 0x1FFF),
    )
    records = wire.records(rows)
    records["header"][rng.random(n) < 0.01, 0] = rng.integers(2**32)
    assert replay(pcap([]) + records.tobytes(), config=SMALL).stats["flow"]["active"] == 0


FRAMES = framed(conversation([5, -5])[:5])
OPTIONS = [(2, b"eth0"), (9, b"\x06"), (14, struct.pack("<q", 0))]
CAPTURES = [
    pcap(FRAMES),
    section() + interface(1, OPTIONS) + b"".join(map(enhanced, FRAMES[:2])),
    gzip.compress(pcap(FRAMES), mtime=0),
]


@fuzzing
@given(st.sampled_from(CAPTURES), EDITS)
def test_readers(content, edits):
    with contextlib.suppress(InputError):
        assert replay(edited(content, edits), config=SMALL).stats["decoder"]["pkts"] < 40


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("fuzz")
    train(invented(5, 0), TrainingSettings(codewords=8)).save(made / "model")
    learn_baseline([Runs.of([np.array([0, 1, 2])])] * 3, AnomalySettings()).save(made / "baseline")
    pipeline, _ = run_pipeline([PCAPS / "mail.pcap"], SMALL)
    pipeline.inventory.save(made / "inventory")
    sample = FlowSample(48)
    for flows in FlowAssembler(FlowSettings(capacity=99), 48).flows(Reader().read(PCAPS / "mail.pcap")):
        sample.add(flows)
    sample.contents().save(made / "sample")
    return made


@fuzzing
@given(st.sampled_from(["model", "baseline", "inventory", "sample"]), st.integers(0, 30), st.booleans(), EDITS)
def test_archives(folder, kind, member, near_start, edits):
    packed = io.BytesIO()
    with zipfile.ZipFile(folder / kind) as sound, zipfile.ZipFile(packed, "w") as unsound:
        for i, name in enumerate(sound.namelist()):
            content = sound.read(name)
            reach = 200 if near_start else len(content)
            unsound.writestr(name, edited(content[:reach], edits) + content[reach:] if i == member else content)
    (folder / "x").write_bytes(packed.getvalue() if member < 25 else edited((folder / kind).read_bytes(), edits))
    with contextlib.suppress(InputError):
        if kind == "sample":
            Classifier(shipped_model()).predict(FlowSample(9, Sampled.load(folder / "x")).contents().sequences)
        elif kind == "inventory":
            known = Inventory.load(folder / "x")
            run_pipeline([PCAPS / "mail.pcap"], SMALL, inventory=known)
            assert list(known.services())
            return
        loaded = (Model if kind == "model" else Baseline).load(folder / "x")
        assert replay((PCAPS / "mail.pcap").read_bytes(), config=SMALL, **{kind: loaded}).flows


ALERT = {
    "timestamp": "2027-01-02T07:09:07.1+0000",
    "event_type": "alert",
    "src_ip": "::1",
    "proto": "TCP",
    "alert": {"signature_id": 1},
}


def labels(path):
    return Labels([path])


TEXTS = [
    (labels, f"{HEADER},start,capture\n{ROW},ssh,100.5,a.pcap\n"),
    (labels, json.dumps(ZEEK)),
    (labels, json.dumps(EVE | {"app_proto": "ssh"})),
    (labels, "#fields\t" + "\t".join(ZEEK) + "\n" + "\t".join(map(str, ZEEK.values()))),
    (read_alerts, '01/02-07:09:07.000123 [**] [1:3:1] "x" [**] [Priority: 2] {TCP} ::1:40001 -> ::2:443\n'),
    (
        read_alerts,
        '{"timestamp": "01/02-10:15:30.1", "proto": "TCP", "src_ap": "1.2.3.4:5", "dst_ap": ":0", "rule": "1:1:1"}\n',
    ),
    (read_alerts, json.dumps(ALERT)),
    (read_accepted, json.dumps(ALERT | {"trafficd": {"window": ["to/land/0/same"], "rate": 1.5}})),
    (read_truth, "attack,start,end,victim\nland,1,2027-01-02T00:00Z,::1\n"),
    (flowfile.read, '{"label": "ssh", "group": 1, "sizes": [21, -41], "gaps": [0, 0.012]}\n'),
    (load_config, "flows: {capacity: 99}\nanomaly:\n  suppress:\n  - network: ::/8\nmodel: ~/a\n"),
]


@pytest.mark.parametrize(("load", "text"), TEXTS, ids=range(len(TEXTS)))
@fuzzing
@given(edits=EDITS)
def test_text_files(folder, load, text, edits):
    (folder / "x").write_bytes(edited(text.encode(), edits))
    try:
        loaded = load(folder / "x")
        list(loaded) if hasattr(loaded, "__next__") else None
    except InputError as error:
        assert edits and str(folder) in str(error)
