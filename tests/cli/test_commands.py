"""The commands, as users run them."""

import csv
import gzip
import json
import os
import select
import subprocess
import sys
from collections import Counter

import pytest
from running import PCAPS, need, records, trafficd
from traffic import SIZES, conversation, framed, pcap

from trafficd.classify.model import Model

WEB = PCAPS / "web.pcap"


def test_the_demo_names_every_flow_with_data_and_exposes_ssh_on_443():
    done = trafficd("replay", PCAPS, "--eve", "-")
    flows = [flow for flow in records(done.stdout, "flow") if flow["trafficd"].get("reason") != "no-data"]
    assert {(flow["proto"], flow["dest_port"], flow.get("app_proto")) for flow in flows} == {
        *(("TCP", 80, "http"), ("TCP", 443, "tls"), ("TCP", 25, "smtp"), ("TCP", 443, "ssh")),
        *(("UDP", 53, "dns"), ("UDP", 123, "ntp"), ("UDP", 443, "quic")),
    }
    table = [line.split()[0] for line in done.stderr.split("\n\n")[0].splitlines()[2:]]
    assert table == ["tls", "smtp", "http", "dns", "ssh", "quic", "ntp", "(no"]
    assert all(name in done.stderr for name in ("ssh on port 443", "syn-flood"))
    assert sum(file.stat().st_size for file in PCAPS.iterdir()) < 2_000_000


@pytest.mark.parametrize(
    "arguments",
    [
        ["replay", "BAD"],
        ["replay", WEB, "--model", "BAD"],
        ["replay", WEB, "--baseline", "BAD"],
        ["replay", WEB, "--config", "BAD"],
        ["export", WEB, "--labels", "BAD"],
        ["train", "BAD"],
        ["baseline", WEB, "--accept", "BAD"],
    ],
    ids=lambda arguments: "".join(word for word in arguments if isinstance(word, str)),
)
@pytest.mark.parametrize("content", [None, b"PK\x03\x04\xff\x00 junk"], ids=["missing", "junk"])
def test_a_bad_file_gets_one_line_and_spares_the_output(arguments, content, tmp_path):
    bad, output = tmp_path / "bad.bin", tmp_path / "out"
    output.write_text("precious")
    if content:
        bad.write_bytes(content)
    flag = "--eve" if arguments[0] == "replay" else "--output"
    (line,) = trafficd(
        *(bad if word == "BAD" else word for word in arguments), flag, output, status=1
    ).stderr.splitlines()
    assert str(bad) in line
    assert output.read_text() == "precious"
    assert set(tmp_path.iterdir()) <= {bad, output}


def test_a_closed_pipe_ends_quietly(tmp_path):
    (tmp_path / "a.pcap").write_bytes(
        pcap([frame for i in range(900) for frame in framed(conversation(ports=(i, 9))[:1])])
    )
    command = f"set -o pipefail; {sys.executable} -m trafficd replay {tmp_path} --eve - | head -1"
    done = subprocess.run(["bash", "-c", command], capture_output=True, text=True)
    assert (done.returncode, done.stderr, len(done.stdout.splitlines())) == (0, "", 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_pipe_streams_its_results(pack):
    frames = framed(conversation([9, -9])) + framed(conversation([], ports=(5, 6)), start=1_800_000_100)
    with subprocess.Popen(
        [sys.executable, "-m", "trafficd", "replay", "-", "--eve", "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.stdin.write(pack(pcap(frames)))
        process.stdin.flush()
        assert select.select([process.stdout], [], [], 120)[0]
        assert json.loads(process.stdout.readline())["dest_port"] == 443


def test_the_summary_says_what_is_wrong_with_the_tap(tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(framed(packet for packet in conversation() if packet.sport == 51000)))
    assert "one direction only" in trafficd("replay", tmp_path).stdout


def test_label_export_train_evaluate_explain(tmp_path):
    need("tshark")
    labels, flows, model = (tmp_path / name for name in ("labels.csv", "flows.jsonl.gz", "model.npz"))
    captures = WEB, PCAPS / "mail.pcap"
    trafficd("label", *captures, "--output", labels)
    with labels.open() as file:
        rows = list(csv.DictReader(file))
    assert {(row["dest_port"], row["label"]) for row in rows} == {("80", "http"), ("443", "tls"), ("25", "smtp")}

    trafficd("export", *captures, "--labels", labels, "--output", flows)
    exported = [json.loads(line) for line in gzip.decompress(flows.read_bytes()).splitlines()]
    assert Counter(flow["label"] for flow in exported) == Counter(row["label"] for row in rows)

    assert "too thin to trust" in trafficd("train", flows, "--alone", "--output", model).stderr
    assert Model.load(model).training["examples"]["smtp"]["flows"] == 6
    scores = json.loads(trafficd("evaluate", flows, "--json").stdout)
    replayed = records(trafficd("replay", *captures, "--eve", "-").stdout, "flow")
    assert scores["classes"]["smtp"]["recall"] * 6 == sum(flow.get("app_proto") == "smtp" for flow in replayed) > 0
    flow = next(flow for flow in replayed if flow["dest_port"] == 25)
    shown = trafficd("explain", captures[1], "--flow", flow["flow_id"]).stdout
    assert all(part in shown for part in (f"{flow['src_port']} -> 192.0.2.10:25: smtp", "server match", "runners-up"))


def test_udp_from_label_to_explain(tmp_path):
    need("tshark")
    capture, labels, flows, model = PCAPS / "udp.pcap", *(tmp_path / name for name in ("l.csv", "f.jsonl", "m.npz"))
    trafficd("label", capture, WEB, "--output", labels)
    trafficd("export", capture, WEB, "--labels", labels, "--output", flows)
    exported = [json.loads(line) for line in flows.read_text().splitlines()]
    of_udp = Counter((line["label"], line["version"]) for line in exported if line.get("transport") == "UDP")
    assert of_udp == {("dns", 2): 6, ("quic", 2): 3, ("ntp", 2): 2}

    trafficd("train", flows, "--alone", "--output", model)
    assert Model.load(model).classes == ["dns", "http", "ntp", "quic", "tls"]
    kinds = json.loads(trafficd("evaluate", flows, "--json").stdout)["kinds"]
    assert (kinds["udp"]["flows"], set(kinds["tcp"]["classes"])) == (11, {"http", "tls"})
    quic = next(
        flow for flow in records(trafficd("replay", capture, "--eve", "-").stdout, "flow") if flow["dest_port"] == 443
    )
    shown = trafficd("explain", capture, "--flow", quic["flow_id"], "--model", model).stdout
    assert "192.0.2.10:443: quic" in shown


def test_a_row_that_names_no_transport_labels_udp_too(tmp_path):
    flow = records(trafficd("replay", PCAPS / "udp.pcap", "--eve", "-").stdout, "flow")[0]
    columns = ["src_ip", "src_port", "dest_ip", "dest_port"]
    (tmp_path / "l.csv").write_text(f"{','.join(columns)},label\n{','.join(str(flow[key]) for key in columns)},mine\n")
    exported = trafficd("export", PCAPS / "udp.pcap", "--labels", tmp_path / "l.csv", "--output", "-").stdout
    assert Counter(json.loads(line)["label"] for line in exported.splitlines()) == {None: 10, "mine": 1}


def test_a_folder_named_for_a_tcp_protocol_does_not_name_its_lookups(tmp_path):
    (tmp_path / "ssh").mkdir()
    for name in ("udp.pcap", "ssh-on-443.pcap"):
        (tmp_path / "ssh" / name).write_bytes((PCAPS / name).read_bytes())
    exported = map(json.loads, trafficd("export", tmp_path, "--output", "-").stdout.splitlines())
    assert {(line.get("transport"), line["label"]) for line in exported} == {(None, "ssh"), ("UDP", None)}


def test_label_without_tshark_says_how_to_get_it(tmp_path):
    done = trafficd("label", WEB, "--output", tmp_path / "l.csv", status=1, env=os.environ | {"PATH": str(tmp_path)})
    assert "apt install tshark" in done.stderr


@pytest.mark.parametrize(("count", "reason"), [(2, "the sequence ended"), (20, "the model had read all that it can")])
def test_explain_says_why_reading_stopped(count, reason, tmp_path):
    (tmp_path / "a.pcap").write_bytes(pcap(framed(conversation([700, -700] * count))))
    (tmp_path / "c.yaml").write_text("classifier: {exhaustive: true}")
    assert reason in trafficd("explain", tmp_path / "a.pcap", "--config", tmp_path / "c.yaml").stdout


def test_folders_name_classes(tmp_path):
    (tmp_path / "SSH").mkdir()
    (tmp_path / "SSH/a.pcap").write_bytes(pcap(framed(conversation())))
    (flow,) = map(json.loads, trafficd("export", tmp_path, "--output", "-").stdout.splitlines())
    assert (flow["label"], flow["sizes"], flow["gaps"][:2]) == ("ssh", SIZES, [0, 0.01])
