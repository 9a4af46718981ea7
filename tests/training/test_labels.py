"""Labels files in every form."""

import json
from pathlib import Path

import pytest
from examples import EVE, HEADER, ROW, ZEEK

from trafficd.core.errors import InputError
from trafficd.protocols import TCP, UDP
from trafficd.training.labels import ConnectionKey, Labels

KEY = ConnectionKey(0xC0000207, 51000, 0xC000020A, 443, TCP)


def labels(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    return Labels(tmp_path / "labels")


@pytest.mark.parametrize(
    "text",
    [
        f"{HEADER}\n{ROW},smtp",
        f"\ufeffMy labels\r\n\r\n{HEADER.upper()}\r\n,,,,\r\n{ROW}, SMTP \r\n".replace(",", ";"),
        f"{HEADER},start\n{ROW},smtp,1970-01-01T00:01:41Z\n{ROW},ssh,130".replace(",", "\t"),
        f"{HEADER},capture\n{ROW},smtp,day\\a.pcap\n{ROW},ssh,night/a.pcap\n{ROW},tls,b.pcap",
        f'{HEADER}\n192.0.2.7,"51,000",192.0.2.10,443.0,smtp',
        "#separator \\x09\n#fields\t" + "\t".join(ZEEK) + "\n" + "\t".join(map(str, ZEEK.values())) + "\n#close\n",
        json.dumps(ZEEK) + "\n" + json.dumps(ZEEK | {"proto": "udp", "service": "quic"}),
        '{"event_type": "stats"}\n' + json.dumps(EVE | {"app_proto": "tls", "app_proto_orig": "smtp"}),
    ],
    ids=["csv", "as saved", "by start", "by capture", "numbers", "zeek", "zeek json", "eve"],
)
def test_every_form_gives_the_label(text, tmp_path):
    assert labels(tmp_path, text).find(Path("/moved/day/a.pcap"), KEY, 100.0) == "smtp"


def test_a_row_labels_only_its_own_transport(tmp_path):
    known = labels(tmp_path, f"{HEADER},proto\n{ROW},tls,TCP\n{ROW},quic,udp")
    assert known.find(Path("a.pcap"), KEY, 100.0) == "tls"
    assert known.find(Path("a.pcap"), KEY._replace(proto=UDP), 100.0) != "tls"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"{HEADER}\n{ROW},smtp\n{ROW},ssh", "smtp and ssh"),
        (f"{HEADER}\n{ROW[:-3]}https,tls", "line 2: 'https' is not a port"),
        (f"{HEADER},start\n{ROW},tls,01/02/2027", "line 2.*01/02/2027"),
        (f"{HEADER},start\n{ROW},tls,2027-01-02 10:00", "time zone"),
        (f"{HEADER}\n{ROW}", "line 2: it has 4 columns"),
        ("src,dst\n1,2", "with the columns"),
    ],
    ids=range(6),
)
def test_what_is_unclear_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        labels(tmp_path, text).find(Path("a.pcap"), KEY, 100.0)
