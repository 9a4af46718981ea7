"""Teaching a model a site: by labels, by ports, and by naming what stays unknown."""

import csv
import json
from collections import Counter

import numpy as np
import pytest
from examples import invented_flows
from running import PCAPS, ROOT, records, trafficd
from traffic import START, conversation, framed, pcap, shipped_model

from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.config import Config, TrainingSettings
from trafficd.core.sequences import FlowKind, Traits, make_sequence
from trafficd.training import flowfile, gain, site
from trafficd.training.examples import ConnectionKey, Example, Examples
from trafficd.training.ports import PortLabels
from trafficd.training.trainer import train

# Protocols that no model knows.
BADGES, METERS = [7, -7, 333, -12, 333, -12, 5, -900], [-3, 1111, -3, 1111, -64, 2]


def shape_of(name, label):
    """The sizes of one of our recordings."""
    flows = (flow for file in sorted((ROOT / "corpus/flows").glob(f"{name}*")) for flow in flowfile.read(file))
    return next(flow for flow in flows if flow.label == label and len(flow.packets) > 6).packets["size"].tolist()


def capture(path, *services, count=24):
    """Each service is (sizes, host, port)."""
    frames, rng = [], np.random.default_rng(0)
    for i, (sizes, host, port) in enumerate(list(services) * count):
        varied = [size + int(rng.integers(3)) if size > 300 else size for size in sizes]
        packets = conversation(varied, f"192.0.2.{100 + i % 7}", f"192.0.2.{host}", (40000 + i, port))
        frames += framed(packets, start=START + i)
    path.write_bytes(pcap(frames))
    return path


def labels_by_port(path, model):
    flows = records(trafficd("replay", path, "--model", model, "--eve", "-").stdout, "flow")
    return {
        port: Counter(f["trafficd"]["label"] for f in flows if f["dest_port"] == port).most_common(1)[0][0]
        for port in {f["dest_port"] for f in flows}
    }


def recall(model, examples):
    said = np.array([verdict.label for verdict in Classifier(model).predict(examples.sequences)])
    return np.mean([(said[examples.labels == name] == name).mean() for name in set(examples.labels) - {"other"}])


def test_a_lesson_in_the_web_and_a_new_protocol_costs_no_other_class(recorded, tmp_path):
    flows, rows = tmp_path / "web.jsonl", ["label,servers", "HTTP,192.0.2.10:80", "SSL,192.0.2.10:443"]
    (tmp_path / "l.csv").write_text("\n".join(rows))
    exported = trafficd("export", PCAPS / "web.pcap", "--labels", tmp_path / "l.csv", "-o", "-").stdout
    lines = [json.loads(line) for line in exported.splitlines()]
    lines += [
        {"label": "badges", "sizes": flow.packets["size"].tolist()} for flow in invented_flows(20, 0, {"": BADGES})
    ]
    flows.write_text("".join(json.dumps(line) + "\n" for line in lines))

    done = trafficd("train", flows, "-o", tmp_path / "m.npz")
    model, whole = Model.load(tmp_path / "m.npz"), recorded.take(recorded.kinds != FlowKind.PARTIAL_TCP)
    assert model.classes == sorted([*shipped_model().classes, "badges"])
    assert recall(model, whole) > recall(shipped_model(), whole) - 0.02
    assert recall(model, Examples.of(invented_flows(100, 1, {"badges": BADGES}))) >= 0.9
    assert ["badges", "20", "5", "0.000", "1.000"] in [line.split() for line in done.stdout.splitlines()]
    assert "worse" not in done.stderr


@pytest.mark.parametrize("version", [1, 2])
def test_a_released_model_can_be_built_on_and_gains_udp(version, tmp_path):
    base = ROOT / f"tests/released/05b4897/model-{version}.npz"
    site_pcap = capture(tmp_path / "a.pcap", (BADGES, 20, 9000))
    (tmp_path / "c.yaml").write_text("ports: {badges: 9000}")
    options = "--trust-ports", "--model", base, "--config", tmp_path / "c.yaml", "-o", tmp_path / "m.npz"
    trafficd("train", site_pcap, PCAPS / "udp.pcap", PCAPS / "web.pcap", *options)
    assert set(Model.load(tmp_path / "m.npz").classes) >= {*Model.load(base).classes, "badges", "quic", "ntp"}
    assert labels_by_port(site_pcap, tmp_path / "m.npz") == {9000: "badges"}
    assert labels_by_port(PCAPS / "mail.pcap", tmp_path / "m.npz") == labels_by_port(PCAPS / "mail.pcap", base)


def write_flows(path, flows):
    path.write_bytes(b"".join(flowfile.encode(flows)))
    return path


def test_labels_that_are_all_strange_train_alone(tmp_path):
    done = trafficd("train", write_flows(tmp_path / "f.jsonl", invented_flows(12, 0)), "-o", tmp_path / "m.npz")
    assert "training alone" in done.stderr
    assert Model.load(tmp_path / "m.npz").classes == ["a", "b", "c"]


def test_a_model_that_names_everything_is_never_written(tmp_path):
    rng = np.random.default_rng(0)
    sizes = (rng.choice([-1, 1], 8) * np.exp(rng.uniform(1, 8, 8)).astype(int) for _ in range(400))
    flows = [Example("http", str(i), make_sequence(each[: 2 + i % 7].tolist())) for i, each in enumerate(sizes)]
    (tmp_path / "c.yaml").write_text("training: {augment: false}")
    options = "--alone", "--config", tmp_path / "c.yaml", "-o", tmp_path / "m.npz"
    assert "never say unknown" in trafficd("train", write_flows(tmp_path / "f.jsonl", flows), *options, status=1).stderr
    assert not (tmp_path / "m.npz").exists()


def test_wrong_labels_get_a_warning(recorded, tmp_path):
    ssh = recorded.take((recorded.labels == "ssh") & (recorded.kinds == FlowKind.TCP))
    flows = [Example("http", str(i), ssh.sequences.at(i)) for i in range(len(ssh))]
    assert (
        "labelled http look like ssh"
        in trafficd("train", write_flows(tmp_path / "f.jsonl", flows), "-o", tmp_path / "m.npz").stderr
    )


def test_ports_teach_but_a_liar_is_listed_and_stays_exposed(tmp_path):
    hidden = capture(tmp_path / "a.pcap", (shape_of("asyncssh", "ssh"), 30, 443), count=40)
    done = trafficd("train", hidden, PCAPS / "web.pcap", "--trust-ports", "-o", tmp_path / "m.npz")
    assert ["TCP", "192.0.2.30:443", "40", "tls", "ssh"] in [line.split() for line in done.stdout.splitlines()]
    assert Model.load(tmp_path / "m.npz").training["examples"].keys() == {"http", "tls"}
    assert "1 wrong-port" in trafficd("replay", hidden, "--model", tmp_path / "m.npz").stdout


def test_a_reply_that_came_first_is_labelled_by_its_own_port():
    packets = make_sequence([90, -40])
    flows = [Example("", "", packets, Traits(proto), ConnectionKey(1, 53, 2, 50000, proto)) for proto in (17, 6)]
    assert [flow.label for flow in PortLabels(shipped_model(), Config()).label(flows)] == ["dns", ""]


def test_naming_an_unknown_group_makes_a_class(tmp_path):
    path = capture(tmp_path / "a.pcap", (BADGES, 20, 9000), (BADGES, 21, 9100), (METERS, 22, 9200))
    groups, model = tmp_path / "groups.csv", tmp_path / "m.npz"
    trafficd("train", path, PCAPS / "web.pcap", "--trust-ports", "--unknown", groups, "-o", model)
    with groups.open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["label"], row["flows"], row["servers"]) for row in rows] == [
        ("", "48", "192.0.2.20:9000 192.0.2.21:9100"),
        ("", "24", "192.0.2.22:9200"),
    ]
    assert "-3 1111" in rows[1]["example"].replace("1112", "1111").replace("1113", "1111")

    groups.write_text(groups.read_text().replace("\n,48", "\nbadges,48").replace("\n,24", "\nmeters,24"))
    assert "holds labels" in trafficd("train", path, "--unknown", groups, "-o", model, status=1).stderr
    trafficd("train", path, "--labels", groups, "-o", model)
    assert labels_by_port(path, model) == {9000: "badges", 9100: "badges", 9200: "meters"}
    assert "ssh" in Model.load(model).classes


def test_one_capture_is_split_by_server_or_by_time(tmp_path):
    (tmp_path / "c.yaml").write_text("ports: {badges: 9000, meters: 9200}")
    path = capture(tmp_path / "a.pcap", *[(BADGES, host, 9000) for host in range(20, 25)], (METERS, 30, 9200), count=8)
    done = trafficd(
        "train", path, "--trust-ports", "--config", tmp_path / "c.yaml", "--alone", "-o", tmp_path / "m.npz"
    )
    assert "held out by server and time" in done.stdout
    (tmp_path / "l.csv").write_text("label,servers\nbadges,192.0.2.20:9000 192.0.2.21:9000\nmeters,192.0.2.30:9200")
    for base in ([], ["--model", ROOT / "profiles/default.npz"]):
        done = trafficd("evaluate", path, "--labels", tmp_path / "l.csv", "--folds", 2, "--json", *base)
        assert json.loads(done.stdout)["accuracy"] > 0.9


def test_evaluate_counts_a_protocol_that_the_model_has_lost(tmp_path):
    flows = invented_flows(10, 0, {"http": BADGES, "tls": METERS, "ssh": [-40, 20, -150], "mine": [9, -9, 9]})
    train(Examples.of(flows[:20]), TrainingSettings()).save(tmp_path / "m.npz")
    done = trafficd("evaluate", write_flows(tmp_path / "f.jsonl", flows), "--model", tmp_path / "m.npz", "--json")
    scores = json.loads(done.stdout)
    assert (scores["classes"]["ssh"]["recall"], scores["classes"]["other"]["flows"]) == (0, 10)
    assert max(scores["accuracy"], scores["macro_f1"], scores["macro_recall"]) <= 0.75
    assert "count as missed: ssh" in done.stderr


def flow_to(label, server, client=1):
    return Example(label, "one capture", make_sequence([1]), key=ConnectionKey(client, 50000, server, 80, 6))


def test_a_sample_takes_only_from_the_busiest():
    flows = [flow_to("http", 0)] * 5000 + [flow_to("http", i) for i in range(1, 21)] + [flow_to("ssh", 99)] * 30
    for order in (flows, flows[::-1]):
        kept, count = site.sample_fairly(order, 200, np.random.default_rng(0))
        servers = Counter(flow.key.server for flow in kept)
        assert (count, len(kept), len(servers), servers[99]) == (5050, 200, 22, 30)


def test_no_one_service_or_client_becomes_its_class():
    others = [flow_to("http", i, i) for i in range(1, 11)]
    for busy in (
        [flow_to("http", 0, 100 + i) for i in range(1000)],
        [flow_to("http", 100 + i, 0) for i in range(1000)],
    ):
        weights = site.weigh(others + busy)
        assert weights[10:].sum() < weights[:10].sum()


def test_one_new_name_in_two_spellings_or_names_from_ports_are_added(tmp_path):
    flows = invented_flows(12, 0, {"Badges": BADGES, "badges": BADGES})
    trafficd("train", write_flows(tmp_path / "f.jsonl", flows), "-o", tmp_path / "m.npz")
    assert set(Model.load(tmp_path / "m.npz").classes) == {*shipped_model().classes, "Badges"}
    (tmp_path / "c.yaml").write_text("ports: {badges: 9000, meters: 9200}")
    path = capture(tmp_path / "a.pcap", (BADGES, 20, 9000), (METERS, 22, 9200), count=12)
    trafficd("train", path, "--trust-ports", "--config", tmp_path / "c.yaml", "-o", tmp_path / "m.npz")
    assert set(Model.load(tmp_path / "m.npz").classes) == {*shipped_model().classes, "badges", "meters"}


def test_a_forgotten_option_makes_no_class_of_the_folder(tmp_path):
    done = trafficd("train", PCAPS / "web.pcap", PCAPS / "mail.pcap", "-o", tmp_path / "m.npz", status=1)
    assert "pcaps: this folder's name" in done.stderr


def test_with_nothing_to_learn_the_unknown_are_still_listed(tmp_path):
    options = "--trust-ports", "--unknown", tmp_path / "g.csv", "-o", tmp_path / "m.npz"
    done = trafficd("train", capture(tmp_path / "a.pcap", (BADGES, 20, 9000)), *options, status=1)
    assert "no flow is on a well-known port" in done.stderr
    assert "192.0.2.20:9000" in (tmp_path / "g.csv").read_text()


def test_a_capture_for_each_class_is_cut_up_too():
    flows = [flow._replace(group=flow.label) for flow in invented_flows(20, 0, dict.fromkeys("abcde", BADGES))]
    regrouped, way = site.regroup(flows, 4)
    assert (way, len({flow.group for flow in regrouped if flow.label == "a"})) == ("time", 10)


def test_a_model_that_has_lost_classes_is_found_out():
    shipped, rng = shipped_model(), np.random.default_rng(0)
    assert gain.forgotten_classes(shipped, shipped, rng) == []
    without_udp = Model({FlowKind.TCP: shipped.submodels[FlowKind.TCP]}, {})
    assert {"quic", "ntp"} <= set(gain.forgotten_classes(shipped, without_udp, rng)) <= shipped.classes_on(17)
    assert gain.Gain("ssh", 20, 0.9, 0.7).is_loss
    assert not gain.Gain("ssh", 3, 0.9, 0.7).is_loss
