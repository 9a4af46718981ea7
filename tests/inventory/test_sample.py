"""The sample of flows that a sensor keeps."""

from collections import Counter

import numpy as np
from traffic import SIZES, START, conversation, datagrams, framed, pcap

from trafficd.capture.reader import Reader
from trafficd.config import FlowSettings
from trafficd.core.flows import FlowBatch
from trafficd.core.times import DAY
from trafficd.engine.assembler import FlowAssembler
from trafficd.inventory.sample import EPHEMERAL_SLOTS, PER_SERVICE, SERVERS_PER_PORT, FlowSample, Sampled


def flows_of(packets, tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(framed(packets)))
    return FlowBatch.join(list(FlowAssembler(FlowSettings(), 48).flows(Reader().read(tmp_path / "a.pcap"))))


def copies(flow, count, servers, ports, later=0):
    flows = flow.take(np.zeros(count, int))
    flows.rows["id"], flows.rows["start"] = np.arange(count) * 7, flows.rows["start"] + later
    flows.rows["low"][:, 1], flows.rows["port"][:, 1] = servers, ports
    return flows


def test_no_service_port_or_swarm_crowds_out_the_rest(tmp_path):
    flow, sample, rng = flows_of(conversation(), tmp_path), FlowSample(48), np.random.default_rng(0)
    sample.add(copies(flow, 10, 1, 22))
    sample.add(copies(flow, 50_000, 2, 5432))
    sample.add(copies(flow, 50_000, rng.integers(2**32, size=50_000), 443))
    sample.add(copies(flow, 50_000, 3, rng.integers(32768, 65536, 50_000)))
    by_port = Counter(np.minimum(sample.contents().rows["port"][:, 1], 32768).tolist())
    assert by_port[22] == 10
    assert PER_SERVICE // 2 < by_port[5432] <= PER_SERVICE
    assert by_port[443] <= PER_SERVICE * SERVERS_PER_PORT
    assert by_port[32768] <= EPHEMERAL_SLOTS


def test_recent_flows_replace_old_ones(tmp_path):
    flow, sample = flows_of(conversation(), tmp_path), FlowSample(48)
    for later in (0, DAY):
        sample.add(copies(flow, 999, 1, 22, later))
    assert set(sample.contents().rows["start"].tolist()) == {START * 10**9 + DAY}


def test_it_outlasts_a_restart_and_leaves_out_scans(tmp_path):
    packets = (
        conversation(client="2001:db8::1", server="2001:db8::2") + datagrams([30, -70]) + datagrams([9], ports=(5, 6))
    )
    sample = FlowSample(48)
    sample.add(flows_of(packets + conversation([], ports=(7, 8)), tmp_path))
    sample.contents().save(tmp_path / "sample.npz")
    rows, sequences, _ = FlowSample(5, Sampled.load(tmp_path / "sample.npz")).contents()
    found = {str(rows[i].address(1)): sequences.at(i)["size"].tolist() for i in range(len(rows))}
    assert found == {"2001:db8::2": SIZES[:5], "192.0.2.10": [30, -70]}
