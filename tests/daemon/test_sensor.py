"""The daemon on live interfaces, in network namespaces."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest
from network import SERVER, stop, until
from running import records, trafficd
from traffic import replay_files

from trafficd.capture.interfaces import Interfaces
from trafficd.capture.live import LiveCapture
from trafficd.config import Config
from trafficd.core.errors import InputError
from trafficd.inventory.services import Inventory

DATAGRAMS = f"""{sys.executable} -c '
import socket, sys
sender = socket.socket(type=socket.SOCK_DGRAM)
for port in range(1, int(sys.argv[2]) + 1): sender.sendto(b"x", (sys.argv[1], port))'"""
HASTY = "flows: {timeouts: {datagram: 1, closed: 1}}\n"


def own(record):
    """Its verdict, without what depends on the flows before it."""
    return record["trafficd"] | {"service": None}


def essence(flows):
    counts = ("pkts_toserver", "pkts_toclient", "bytes_toserver", "bytes_toclient", "state")
    return sorted((f["community_id"], f["src_ip"], str(own(f)), *(f["flow"][name] for name in counts)) for f in flows)


@pytest.mark.parametrize("interfaces", ["wire", "wire -i lo", "wire --workers 3"])
def test_live_gives_what_replaying_tcpdump_gives(network, interfaces):
    network.serve()
    recorder = network.start("tcpdump -Z root --immediate-mode -i wire -w wire.pcap", stderr=subprocess.PIPE)
    recorder.stderr.readline()
    sensor = network.sensor(f"-i {interfaces} --eve eve.json")
    network.browse(3)
    announced = until(lambda: len(labels := network.records("label")) == 6 and labels)
    stop(sensor)
    stop(recorder)
    live = network.records("flow")
    assert essence(live) == essence(replay_files([network.folder / "wire.pcap"]).flows)
    assert {(flow["dest_port"], flow["trafficd"]["best"], flow["in_iface"]) for flow in live} == {
        (80, "http", "wire"),
        (443, "tls", "wire"),
    }
    assert {r["flow_id"]: own(r) for r in announced} == {r["flow_id"]: own(r) for r in live}


def test_the_inventory_outlasts_a_restart(network):
    network.serve()
    for count in (2, 4):
        sensor = network.sensor()
        assert network.metric("trafficd_services") == count - 2
        network.browse()
        until(lambda count=count: len(network.records("label")) == count)
        stop(sensor)
    assert sorted(label["trafficd"]["service"] for label in network.records("label")[2:]) == ["http", "tls"]
    assert [service.flows for service in Inventory.load(next(network.folder.rglob("services*.npz"))).services()] == [
        2,
        2,
    ]


def test_workers_share_one_fanout_group_log_and_endpoint(network):
    sensor = network.sensor("-i wire --eve eve.json --workers 2 --filter udp")
    assert network.run("ss -0 -e").stdout.count("fanout(id:") == 2
    network.run(f"{DATAGRAMS} {SERVER} 2000")
    until(lambda: network.metric("trafficd_flow_table_flows") == 2000)
    assert network.metric("trafficd_packets_total") == 2000
    stop(sensor)
    assert sorted(flow["dest_port"] for flow in network.records("flow")) == list(range(1, 2001))
    assert [alert["dest_ip"] for alert in network.records("alert")] == [SERVER]


@pytest.mark.parametrize("interface", ["lo", "any"])
def test_loopback_counts_once_and_filters_apply_and_timers_tick_in_silence(network, interface):
    (network.folder / "c.yaml").write_text(HASTY)
    network.sensor(f"-i {interface} --eve eve.json --config c.yaml --filter 'udp dst portrange 1-5'")
    network.run(f"{DATAGRAMS} 127.0.0.1 9")
    flows = until(lambda: len(flows := network.records("flow")) >= 5 and flows)
    assert sorted((f["dest_port"], f["flow"]["pkts_toserver"], f["flow"]["reason"]) for f in flows) == [
        (port, 1, "timeout") for port in range(1, 6)
    ]


@pytest.mark.parametrize("interface", ["wire", "any"])
def test_tags_labels_and_whole_frames_are_kept(network, interface):
    sensor = network.sensor(f"-i {interface} --eve eve.json")
    before = ["0800", "8100 002a 0800", "88a8 002a 8100 002b 8100 002c 0800", "8847 00014140"]
    for port, tags in enumerate(before, 1):
        frame = f"020000000002 020000000001 {tags} 4500001c 00000000 40110000 c000020a c0000207 0009000{port} 00080000"
        send = f"socket.socket(socket.AF_PACKET, socket.SOCK_RAW).sendto(bytes.fromhex('{frame}'), ('wire', 0))"
        network.run(f'{sys.executable} -c "import socket; {send}"', network.server)
    stop(sensor)
    flows = [(flow.get("vlan"), flow["flow"]["bytes_toserver"]) for flow in network.records("flow")]
    assert flows == [(None, 42), ([42], 46), ([42, 43, 44], 54), (None, 46)]


@pytest.mark.parametrize("workers", [1, 2])
def test_an_interface_goes_down_vanishes_and_returns(network, workers):
    sensor = network.sensor(f"-i wire --eve eve.json --filter udp --workers {workers}")
    for count, (away, back) in enumerate(
        [("set wire down", lambda: network.run("ip link set wire up")), ("delete wire", network.plug)], 1
    ):
        network.run(f"ip link {away}")
        until(lambda: network.metric('trafficd_interface_up{interface="wire"}') == 0)
        back()
        until(lambda count=count: network.said.count("capturing again") == count)
        network.run(f"{DATAGRAMS} {SERVER} 1")
        until(lambda count=count: network.metric("trafficd_packets_total") == count)
    stop(sensor)


def test_kernel_drops_are_counted(network):
    (network.folder / "c.yaml").write_text("capture: {ring_megabytes: 1}")
    sensor = network.sensor("-i lo --eve eve.json --config c.yaml --filter udp")
    sensor.send_signal(signal.SIGSTOP)
    network.run(f"{DATAGRAMS} 127.0.0.1 30000")
    sensor.send_signal(signal.SIGCONT)
    stop(sensor)
    stats = network.records("stats")[-1]["stats"]
    assert 0 < stats["capture"]["kernel_drops"] == 30000 - stats["decoder"]["pkts"]


@pytest.mark.parametrize("workers", [1, 2])
def test_reload_reopens_logs_keeps_flows_and_survives_bad_files(network, workers):
    settings = network.folder / "c.yaml"
    settings.write_text("host: before")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(network.folder / "notify"))
        systemd.settimeout(20)
        sensor = network.sensor(
            f"-i wire --eve eve.json --config c.yaml --filter udp --workers {workers}",
            env=os.environ | {"NOTIFY_SOCKET": systemd.getsockname()},
        )
        assert [systemd.recv(99) for _ in range(2)] == [b"READY=1", b"WATCHDOG=1"]
    network.run(f"{DATAGRAMS} {SERVER} 1; mv eve.json eve.json.1")
    for text, result in (("host: after", "success"), ("host: never\nmodel: c.yaml", "failure")):
        settings.write_text(text)
        sensor.send_signal(signal.SIGHUP)
        until(lambda result=result: network.metric(f'trafficd_reloads_total{{result="{result}"}}') == 1)
    stop(sensor)
    assert "c.yaml: not a trafficd model" in network.said
    assert [(flow["host"], flow["flow"]["reason"]) for flow in network.records("flow")] == [("after", "shutdown")]


def test_a_full_disk_costs_records_but_no_half_line(network):
    (network.folder / "c.yaml").write_text(HASTY)
    network.run("mkdir disk; mount -t tmpfs -o size=256k small disk; head -c 200k /dev/zero > disk/ballast")
    try:
        sensor = network.sensor("-i lo --eve disk/eve.json --config c.yaml --filter udp")
        network.run(f"{DATAGRAMS} 127.0.0.1 300")
        until(
            lambda: (
                network.metric('trafficd_dropped_records_total{output="eve"}')
                and not network.metric("trafficd_flow_table_flows")
            )
        )
        network.run(f"rm disk/ballast; {DATAGRAMS} 127.0.0.2 1")
        stop(sensor)
        flows = network.records("flow", "disk/eve.json")
        assert 50 < len(flows) < 300
        assert flows[-1]["dest_ip"] == "127.0.0.2"
    finally:
        network.run("umount -l disk")


def test_a_stalled_reader_stops_neither_capture_nor_the_exit(network):
    (network.folder / "c.yaml").write_text(HASTY)
    sensor = network.sensor("-i lo --config c.yaml --filter udp", stdout=subprocess.PIPE)
    for total in (2000, 4000):
        network.run(f"{DATAGRAMS} 127.0.0.1 2000")
        until(lambda total=total: network.metric("trafficd_packets_total") == total)
        time.sleep(2.5)
    stop(sensor)
    text = sensor.stdout.read().decode()
    assert 0 < len(records(text, "flow")) < 4000
    dropped = int(network.said.split()[-3])
    assert 0 < text.count("\n") + dropped - 4000 < 9  # an alert or two, and the stats


def test_a_slow_reader_gets_every_record_at_the_stop(network):
    sensor = network.sensor("-i lo --filter udp", stdout=subprocess.PIPE)
    network.run(f"{DATAGRAMS} 127.0.0.1 2000")
    sensor.send_signal(signal.SIGTERM)
    lines = []
    for line in sensor.stdout:  # for six seconds, which is longer than a stalled one is given
        lines.append(line.decode())
        time.sleep(0.003)
    assert (len(records("".join(lines), "flow")), sensor.wait()) == (2000, 0)
    assert " 0 records dropped" in network.said


def test_idle_connections_to_the_metrics_port_cost_neither_files_nor_scrapes(network):
    sensor = network.sensor()
    code = (
        "import socket; idle = [socket.create_connection(('127.0.0.1', 10987)) for _ in range(500)]; print(); input()"
    )
    holder = network.start(f'{sys.executable} -uc "{code}"', stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert holder.stdout.readline()
    sensor.send_signal(signal.SIGHUP)
    until(lambda: network.metric('trafficd_reloads_total{result="success"}') == 1)
    assert network.metric("process_open_fds") < 40
    assert "Traceback" not in network.said


def test_a_filter_that_suits_only_some_interfaces_is_applied_to_none(network):
    (settings := network.folder / "c.yaml").write_text("filter: udp")
    sensor = network.sensor("-i wire -i any --eve eve.json --config c.yaml")
    settings.write_text("filter: ether host 02:00:00:00:00:09")
    sensor.send_signal(signal.SIGHUP)
    until(lambda: network.metric('trafficd_reloads_total{result="failure"}') == 1)
    network.run(f"{DATAGRAMS} {SERVER} 1")
    until(lambda: network.metric('trafficd_kernel_packets_total{interface="wire"}') == 1)
    assert "any: filter" in network.said


def test_a_long_transfer_is_counted_as_it_passes(network):
    sensor = network.sensor("-i lo --eve eve.json --filter udp")
    code = """if True:
        import socket, time
        sender = socket.socket(type=socket.SOCK_DGRAM)
        sender.bind(('127.0.0.1', 5000))
        for _ in range(50):
            sender.sendto(bytes(172), ('127.0.0.1', 9))
            time.sleep(0.02)"""

    def total(name):
        return sum(
            float(line.split()[-1]) for line in network.get("metrics").splitlines() if line.startswith(name + "{")
        )

    for packets in (50, 100):
        network.run(f'{sys.executable} -c "{code}"')
        until(lambda packets=packets: total("trafficd_flow_bytes_total") == packets * 214)
        assert (total("trafficd_flows_total"), total("trafficd_app_bytes_total")) == (1, packets * 214)
    assert not network.records("flow")
    stop(sensor)


def test_what_stops_capture_is_explained(network):
    command = f"{sys.executable} -m trafficd run -i"
    assert "this host has lo, wire" in network.run(f"{command} eth9", check=False).stderr
    assert "CAP_NET_RAW" in network.run(f"setpriv --bounding-set -net_raw {command} wire", check=False).stderr
    assert "not valid" in network.run(f"{command} wire --filter 'port ??'", check=False).stderr
    assert "name an interface" in trafficd("run", status=2).stderr


def test_without_af_packet_the_remedy_is_a_pipe(monkeypatch):
    monkeypatch.delattr(socket, "AF_PACKET", raising=False)
    with pytest.raises(InputError, match="tcpdump -U -w -"):
        LiveCapture(Config(interfaces=("en0",)), Interfaces())


def test_nothing_is_left_to_compile_once_capturing():
    code = """if True:
        import gc, numba
        from trafficd.config import Config
        from trafficd.daemon import preflight, sensor
        preflight.compile_all(preflight.load_and_check(Config(workers=2)))
        kernels = (k for k in gc.get_objects() if isinstance(k, numba.core.registry.CPUDispatcher))
        print(*(k.py_func.__module__ + "." + k.__name__ for k in kernels if not k.signatures))"""
    idle = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert {name.removeprefix("trafficd.") for name in idle if name.startswith("trafficd.")} == {
        # For reading files:
        "capture.bpf._filter",
        # For training and reports:
        "classify.codebook._measure_all",
        "classify.codebook._quantize_all",
        "classify.codebook._size_cells",
        "hmm.ergodic._forward_backward",
        "hmm.profile._expect",
        "inventory.table.consensus_of_each",
    }


def test_check(tmp_path):
    (tmp_path / "c.yaml").write_text(json.dumps({"eve": "nowhere/eve.json"}))
    assert "44 classes" in trafficd("check").stdout
    assert "no such folder" in trafficd("check", "--config", tmp_path / "c.yaml", status=1).stderr


def test_a_model_is_trained_on_the_sensors_sample_and_put_to_work(network):
    (settings := network.folder / "c.yaml").write_text(HASTY)
    network.serve()
    sensor = network.sensor("-i wire --eve eve.json --config c.yaml")
    network.browse(12)
    until(lambda: len(network.records("flow")) >= 24)
    sensor.send_signal(signal.SIGHUP)  # which saves the sample at once
    until(lambda: list(network.folder.rglob("sample*.npz")))
    (network.folder / "names.csv").write_text(f"label,servers\npages,{SERVER}:80")
    trafficd("train", "state", "--trust-ports", "--labels", "names.csv", "-o", "site.npz", cwd=network.folder)

    settings.write_text(HASTY + "model: site.npz")
    sensor.send_signal(signal.SIGHUP)
    until(lambda: network.said.count("reloaded") == 2)
    network.browse()
    stop(sensor)
    assert sorted(flow["trafficd"]["label"] for flow in network.records("flow")[-2:]) == ["pages", "tls"]
