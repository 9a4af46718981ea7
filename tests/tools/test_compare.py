"""Our alarms beside Snort's and Suricata's."""

import json
import os
import random

import pytest
from running import need, trafficd
from traffic import conversation, framed, pcap

from scenarios import attacks, suricata
from scenarios.attacks import ATTACKER, VICTIM

START = 1_798_761_590  # ten seconds before 2027 began, in UTC


@pytest.fixture(scope="module")
def capture(tmp_path_factory):
    rng, path = random.Random(0), tmp_path_factory.mktemp("compare") / "a.pcap"
    frames = framed(conversation(client="2001:db8::7", server="2001:db8::10"), start=START)
    frames += attacks.frames(attacks.land(rng, 0.2, False, False), START + 2)
    frames += attacks.frames(attacks.syn_flood(rng, 100, False, False), START + 200)
    path.write_bytes(pcap(sorted(frames)))
    return path


def compared(capture, log, *more):
    return json.loads(
        trafficd("compare", capture, "--with", log, "--json", *more, env=os.environ | {"TZ": "UTC"}).stdout
    )


@pytest.mark.parametrize(
    "text",
    [
        f"12/31-23:59:50.000000  [**] [1:7:1] v6 [**] [Priority: 0] {{TCP}} 2001:db8::7:51000 -> 2001:db8::10:443\n"
        f"01/01-00:03:11.000000  [**] [1:8:1] flood [**] [Priority: 0] {{TCP}} {ATTACKER}:1 -> {VICTIM}:443\n",
        f'01/01-05:29:50.000000 [**] [1:7:1] "v6" [**] [Priority: 0] {{TCP}} 2001:db8::7:51000 -> 2001:db8::10:443\n'
        f'01/01-05:33:11.000000 [**] [1:8:1] "flood" [**] [Priority: 0] {{TCP}} {ATTACKER}:1 -> {VICTIM}:443\n',
        '{"timestamp": "26/12/31-15:59:50.000000", "proto": "TCP", "src_ap": "2001:db8::7:51000", "dst_ap": "2001:db8::10:443", "rule": "1:7:1"}\n'
        f'{{"timestamp": "26/12/31-16:03:11.000000", "proto": "TCP", "src_ap": "{ATTACKER}:1", "dst_ap": "{VICTIM}:443", "rule": "1:8:1"}}\n',
    ],
    ids=["snort 2 over new year", "snort 3 in India", "snort 3 json in California"],
)
def test_snort_logs_in_any_zone(text, capture, tmp_path):
    (tmp_path / "log").write_text(text)
    found = [(i["seen_by"], i["ours"], i["dest_ip"]) for i in compared(capture, tmp_path / "log")["incidents"]]
    assert found == [
        ("only_theirs", None, "2001:db8::10"),
        ("only_ours", "land", VICTIM),
        ("both", "syn-flood", VICTIM),
    ]


def test_against_a_real_suricata(capture, tmp_path):
    need("suricata")
    folder = suricata.run(capture, tmp_path / "out", [suricata.RATE_RULES], zone="EST5")
    rows = [
        f"land,{START + 2},{START + 3},{VICTIM}",
        f"syn-flood,{START + 200},{START + 206},{VICTIM}",
        f"smurf,{START},{START + 9},10.0.0.1",
    ]
    (tmp_path / "truth.csv").write_text("\n".join(["attack,start,end,victim", *rows]))
    fast, eve = (
        compared(capture, folder / name, "--truth", tmp_path / "truth.csv") for name in ("fast.log", "eve.json")
    )
    assert (fast["incidents"], fast["truth"]) == (eve["incidents"], eve["truth"])
    assert (fast["both"], fast["only_ours"], fast["only_theirs"], fast["timezone"]) == (2, 0, 0, "UTC-05:00")
    assert [(side["detected"], side["attacks"], side["false_alarms"]) for side in fast["truth"].values()] == [
        (2, 3, 0)
    ] * 2
    assert (
        "2 both"
        in trafficd("compare", capture, "--with", folder / "fast.log", "--truth", tmp_path / "truth.csv").stdout
    )
