"""The consensus of services, their changes, and the inventory's file."""

import numpy as np
import pytest
from running import PCAPS
from traffic import SERVER, START, conversation, framed, pcap, replay

from trafficd.api import Replay
from trafficd.config import Config
from trafficd.core.errors import InputError
from trafficd.core.flows import FlowBatch, FlowRow
from trafficd.core.ports import PortMap
from trafficd.core.sequences import DataPacket, Sequences, TraitRow
from trafficd.core.verdicts import NO_CLASS, UnknownReason, VerdictRow
from trafficd.daemon import state
from trafficd.inventory import table
from trafficd.inventory.services import Inventory
from trafficd.protocols import TCP, UDP

CLASSES = ["a", "b", "c"]


def ports_of(classes):
    return PortMap(classes, {TCP: set(classes), UDP: set()})


def feed(inventory, labels, confidence=0.95, rivals=None, hosts=1, together=False):
    """Connections by their best classes. Returns each one's service, and each change with its flow's number."""
    rows, verdicts = FlowRow.zeros(len(labels)), VerdictRow.zeros(len(labels))
    rows["id"] = np.arange(len(rows))
    rows["proto"], rows["version"], rows["low"][:, 1], rows["port"][:, 1] = TCP, 4, hosts, 80
    rows["exit_serial"] = 0 if together else np.arange(len(rows))
    verdicts["best"], verdicts["confidence"] = [CLASSES.index(label) for label in labels], confidence
    verdicts["rivals"] = NO_CLASS
    if rivals:
        verdicts["rivals"][:, 0], verdicts["of_rivals"][:, 0] = (
            [CLASSES.index(label) for label in rivals],
            1 - confidence,
        )
    else:
        verdicts["of_none"], verdicts["of_each_other"] = np.multiply(1 - confidence, [0.6, 0.2])
    verdicts["reason"] = UnknownReason.POOR_FIT * (verdicts["confidence"] < 0.5)
    sequences = Sequences(DataPacket.zeros(0), np.zeros(len(rows) + 1, int), TraitRow.zeros(len(rows)))
    changes = [(flow.id, *names) for flow, *names in inventory.learn(FlowBatch(rows, sequences, verdicts))]
    return [inventory.names[number] for number in verdicts["service"]], changes


@pytest.fixture
def inventory():
    made = Inventory()
    made.set_ports(ports_of(CLASSES))
    return made


def test_neighbours_outvote_a_mistake(inventory):
    assert feed(inventory, "aaabaaca")[0] == list("aaaaaaaa")


def test_flows_that_end_together_all_hear_the_last_word(inventory):
    assert feed(inventory, "baaaa", together=True)[0] == list("aaaaa")


def test_a_steady_runner_up_wins_over_scattered_guesses(inventory):
    assert feed(inventory, "bcbcbc", 0.55, rivals="aaaaaa")[0][-1] == "a"


def test_very_poor_fits_do_not_add_up_to_a_protocol(inventory):
    assert set(feed(inventory, "a" * 50, 0.2)[0]) == {"unknown"}


def test_a_lasting_change_is_told_once_and_a_blip_never(inventory):
    told, changes = feed(inventory, "a" * 30 + "b" * 8 + "a" * 30 + "b" * 40 + "c" * 40)
    assert changes == [(68 + 15 + 8, "a", "b"), (108 + 15, "b", "c")]
    assert told[67] + told[91] + told[-1] == "abc"


def test_a_change_shows_through_some_mistakes(inventory):
    assert [change[1:] for change in feed(inventory, "aaaaaaaac" * 5 + "bbbbbba" * 8)[1]] == [("a", "b")]
    assert [change[1:] for change in feed(inventory, "a" * 30 + "c" * 6 + "b" * 40, hosts=2)[1]] == [("a", "b")]


@pytest.mark.parametrize("share", [0.5, 0.3, 0.1])
@pytest.mark.parametrize("run", [1, 2])
def test_a_service_that_always_mixed_two_has_not_changed(inventory, share, run):
    rng = np.random.default_rng(0)
    for host in range(1, 51):
        mixed = np.repeat(np.where(rng.random(500) < share, "b", "a"), run)
        assert feed(inventory, mixed.tolist(), hosts=host)[1] == []


def test_long_turns_are_news_at_most_once(inventory):
    assert feed(inventory, ("a" * 10 + "b" * 10) * 50)[1] == []
    assert len(feed(inventory, ("a" * 40 + "b" * 40) * 50, hosts=2)[1]) == 1
    assert len(feed(inventory, ("a" * 1100 + "b" * 1100) * 5, hosts=3)[1]) == 1
    assert len(feed(inventory, ("a" * 100 + "b" * 100 + "c" * 100) * 5, hosts=4)[1]) == 2


def test_it_is_bounded_and_a_crowd_does_not_push_out_a_busy_service(inventory):
    feed(inventory, "a" * 20)
    count = 3 * table.CAPACITY
    feed(inventory, "b" * count, hosts=np.arange(count) + 2)
    assert 0.9 * table.CAPACITY < len(inventory) <= table.CAPACITY
    assert next(inventory.services())[1:5] == (80, TCP, "a", 20)


def test_a_stored_inventory_goes_on_under_another_model(inventory, tmp_path):
    feed(inventory, "c" * 20)
    inventory.save(tmp_path / "services.npz")
    loaded = Inventory.load(tmp_path / "services.npz")
    loaded.set_ports(ports_of(["b", "x", "y"]))  # so `feed`'s first class is now b
    assert list(loaded.services()) == list(inventory.services())
    assert feed(loaded, "a" * 20)[1] == [(15, "c", "b")]


def test_a_bad_file_of_our_own_is_set_aside_and_a_named_one_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    (tmp_path / "services.npz").write_text("junk")
    with pytest.raises(InputError, match="not a trafficd service inventory"):
        state.restore_inventory(Config(inventory=str(tmp_path / "services.npz")))
    assert len(state.restore_inventory(Config())) == 0
    assert [file.read_text() for file in tmp_path.glob("*.bad")] == ["junk"]


def test_in_a_replay_the_label_stays_the_flows_own_and_a_change_is_a_notice():
    sizes = {flow.label: flow.sizes for flow in Replay(PCAPS) if flow.label and (flow.confidence or 0) > 0.95}
    labels = ["smtp"] * 18 + ["ssh"] * 18
    frames = [
        frame
        for i, label in enumerate(labels)
        for frame in framed(conversation(sizes[label], ports=(50000 + i, 4000)), start=START + 40 * i + i * i % 37)
    ]
    result = replay(pcap(sorted(frames)))
    assert [flow["trafficd"]["label"] for flow in result.flows] == labels
    assert [result.flows[i]["trafficd"]["service"] for i in (0, 19, -1)] == ["smtp", "smtp", "ssh"]
    (alert,) = (alert for alert in result.alerts if alert["alert"]["signature_id"] == 1900012)
    assert alert["trafficd"] == {"kind": "service-changed", "before": "smtp", "after": "ssh"}
    assert (alert["dest_ip"], alert["dest_port"], alert["alert"]["severity"]) == (SERVER, 4000, 3)
    assert [flow["flow_id"] for flow in result.flows if flow["flow"]["alerted"]] == [alert["flow_id"]]
