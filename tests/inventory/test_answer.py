"""`app_proto` from the port, the service and the shape, and the lies that they expose."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from examples import invented
from running import trafficd
from traffic import START, conversation, datagrams, framed, pcap, replay, shipped_model

from trafficd.classify.model import Model
from trafficd.config import Config, TrainingSettings
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.ports import PortMap
from trafficd.core.sequences import DataPacket, FlowKind, Sequences, TraitRow
from trafficd.core.verdicts import VerdictRow
from trafficd.inventory import answer
from trafficd.inventory.consensus import COUPLING, FADING
from trafficd.inventory.services import Inventory
from trafficd.protocols import TCP, UDP
from trafficd.training.trainer import train

MAIL = [-56, 18, -22, 35, -14, 32, -14, 32, -14, 6]
TLS = [517, -1448, -1448, -900, 80, 420, -287, -287, -1200, 24]
STRANGE = [3, -7001, 3, -2, 9000, -1, 5, -77, 2, -4444, 1, -1]  # like none of the classes


def connections(*sizes, port, config=None, **options):
    """Each of these to one service, one after another."""
    flows = [conversation(each, ports=(50000 + i, port)) for i, each in enumerate(sizes)]
    return replayed(flows, config, **options)


def replayed(flows, config=None, **options):
    frames = [frame for i, packets in enumerate(flows) for frame in framed(packets, start=START + 100 * i + i * i)]
    return replay(pcap(frames), config=config, **options)


def told(result):
    return [(flow.get("app_proto"), flow["trafficd"].get("basis")) for flow in result.flows]


def lies(result):
    details = [alert["trafficd"] for alert in result.alerts]
    return [(each["label"], each["expected"]) for each in details if each["kind"] == "wrong-port"]


def test_a_clear_shape_names_a_flow_on_any_port():
    for port, accused in ((25, []), (4000, []), (443, [("smtp", "tls")]), (3306, [("smtp", "mysql")])):
        result = connections(MAIL, port=port)
        assert (told(result), lies(result)) == ([("smtp", "shape")], accused)


def test_the_port_names_what_the_shape_cannot():
    assert told(connections([300], port=443)) == [("tls", "port")]
    assert told(connections([300], port=4000)) == [(None, None)]
    assert told(replayed([datagrams([120], ports=(53, 50000))])) == [("dns", "port")]  # only the reply was seen


def test_a_customary_port_is_a_hint_and_is_never_wrong():
    assert told(connections([300], port=9443)) == [("tls", "port")]
    assert told(connections([300], port=9444)) == [(None, None)]
    result = connections(MAIL, MAIL, port=9443)
    assert (told(result), lies(result)) == ([("smtp", "shape")] * 2, [])


def test_the_service_names_a_flow_that_is_seen_mid_stream_whichever_port_is_lower():
    for client_port in (60000, 2000):
        late = conversation([33, -14, 6], ports=(client_port, 4000))[3:]
        flows = [conversation(MAIL, ports=(50000 + i, 4000)) for i in range(3)]
        assert told(replayed([*flows, late]))[-1] == ("smtp", "service")
    assert told(replayed([late])) == [(None, None)]


def test_a_flow_with_no_data_has_no_answer():
    assert told(connections(MAIL, [], port=25)) == [("smtp", "shape"), (None, None)]


def test_a_port_that_the_shape_rules_out_gives_no_name_and_a_notice():
    result = connections(STRANGE, STRANGE, port=443)
    assert (told(result), lies(result)) == ([(None, None)] * 2, [("unknown", "tls")])


def test_a_stray_flow_has_its_own_answer_but_accuses_no_honest_service():
    result = connections(*[TLS] * 5, MAIL, port=443)
    assert result.flows[-1]["trafficd"]["service"] == "tls"
    assert (result.flows[-1]["trafficd"]["label"], lies(result)) == ("smtp", [])


def test_the_notice_comes_while_the_first_flow_is_open_and_agrees_with_its_records():
    result = replay(pcap(framed(conversation(MAIL * 2, close=False), gap=0.2)), config=Config(label_records=True))
    assert lies(result) == [("smtp", "tls")]
    assert (result.flows[0]["trafficd"]["service"], result.flows[0]["flow"]["alerted"]) == ("smtp", True)


def test_an_odd_flow_that_is_still_open_does_not_accuse_a_service_whose_other_flows_are_not_yet_counted():
    flows = [conversation(sizes, ports=(50000 + i, 443)) for i, sizes in enumerate([STRANGE, *[TLS] * 4])]
    result = replay(pcap(framed([packet for flow in flows for packet in flow])), config=Config(label_records=True))
    assert ({flow["trafficd"]["service"] for flow in result.flows}, lies(result)) == ({"tls"}, [])


def test_udp_can_lie_but_only_a_server_that_answers_is_accused():
    handshake = [148, -92, 32, 128, -128, 128, -128, 96]
    assert lies(replayed([datagrams(handshake, ports=(50000, 53))])) == [("wireguard", "dns")]
    assert lies(replayed([datagrams([1400] * 20, ports=(50000, 53))])) == []


@pytest.mark.parametrize("ports", [{"smtp": 443, "ssl": 4000}, {"SMTP": ("443/tcp",), "tls": "81, 3990 - 4010"}])
def test_a_sites_ports_are_added_to_the_usual_ones(ports):
    config = Config(ports=ports)
    assert lies(connections(MAIL, port=443, config=config)) == lies(connections(TLS, port=443, config=config)) == []
    assert told(connections([300], port=4000, config=config)) == [("tls", "port")]
    assert lies(connections(MAIL, port=4000, config=config)) == [("smtp", "tls")]


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        ("{http: 70000}", 1, "ports.http: `70000` is not within"),
        ("{http: [80/sctp]}", 1, "neither TCP nor UDP"),
        ("{http: web}", 1, "is no port"),
        ("{ftp: 1, irc: 1, ssh: 1, tls: 1, smb: 1}", 1, "at most 4"),
        ("{htpp: 81, ssh: 22/udp, tls: 81}", 0, "no such class on that transport: htpp, ssh\n"),
    ],
)
def test_a_fault_in_the_ports_is_named(text, status, message, tmp_path):
    (tmp_path / "s.yaml").write_text(f"ports: {text}")
    assert message in trafficd("check", "--config", tmp_path / "s.yaml", status=status).stderr


def test_a_model_whose_classes_are_no_protocols_takes_nothing_from_ports():
    model = train(invented(20, 0), TrainingSettings())
    for sizes in ([200, -3000, 90, -50], [300]):
        on_443, elsewhere = (connections(sizes, port=port, model=model) for port in (443, 4000))
        assert (told(on_443), lies(on_443)) == (told(elsewhere), [])
    assert told(connections([200, -3000, 90, -50], port=443, model=model)) == [("a", "shape")]


def test_a_port_counts_only_on_its_own_transport():
    tcp = shipped_model().submodels[FlowKind.TCP]
    renamed = Model({FlowKind.TCP: replace(tcp, classes=["ntp" if c == "redis" else c for c in tcp.classes])}, {})
    assert told(connections([300], port=123, model=renamed)) == [(None, None)]


def test_the_rule_is_the_posterior_of_its_model():
    """Two flows of one service, against a sum over every protocol that it and they might have."""
    classes, rng, named = ["dns", "ftp", "ssh", "tls"], np.random.default_rng(0), set()
    prior = np.array([1, 1, answer.OWNER_ODDS, 1, 1])
    for _ in range(300):
        shapes = rng.dirichlet(np.full(5, 0.08), 2).astype(np.float32) + np.float32(1e-12)
        rows, verdicts = FlowRow.zeros(2), VerdictRow.zeros(2)
        rows["proto"], rows["version"], rows["port"][:, 1] = TCP, 4, 22
        order = np.argsort(-shapes[:, :4])
        ranked = np.take_along_axis(shapes, order, axis=1)
        verdicts["best"], verdicts["rivals"], verdicts["of_none"] = order[:, 0], order[:, 1:], shapes[:, 4]
        verdicts["confidence"], verdicts["of_rivals"] = ranked[:, 0], ranked[:, 1:]
        inventory = Inventory()
        inventory.set_ports(PortMap(classes, {TCP: set(classes), UDP: set()}))
        flows = FlowBatch(rows, Sequences(DataPacket.zeros(0), np.zeros(3, int), TraitRow.zeros(2)), verdicts)
        inventory.learn(flows.take(np.array([0])))
        inventory.learn(second := flows.take(np.array([1])))

        posterior = np.zeros(5)
        for service, own in itertools.product(range(5), repeat=2):
            from_first = (1 + COUPLING * shapes[0, service]) ** (FADING * answer.SIBLING_WEIGHT)
            posterior[own] += prior[service] * from_first * shapes[1, own] * (1 + COUPLING * (own == service))
        posterior /= posterior.sum()
        if abs(posterior[:4].max() - answer.MAJORITY) > 0.01:
            expected = posterior.argmax() if posterior[:4].max() > answer.MAJORITY else None
            assert (second.verdicts[0].answer if second.verdicts[0].basis else None) == expected
            named.add(expected)
    assert named == {0, 1, 2, 3, None}
