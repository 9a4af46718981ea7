"""Labels files in every form."""

import gzip
import json
import lzma
from pathlib import Path

import pytest
from examples import EVE, HEADER, ROW, ZEEK

from trafficd.core.errors import InputError
from trafficd.protocols import TCP, UDP
from trafficd.training.examples import ConnectionKey
from trafficd.training.labels import Labels

KEY = ConnectionKey(0xC0000207, 51000, 0xC000020A, 443, TCP)


def tsv(*rows, head=""):
    lines = ["#fields\t" + "\t".join(rows[0]), *("\t".join(map(str, row.values())) for row in rows)]
    return head + "\n".join(lines) + "\n"


def labels(tmp_path, text):
    (tmp_path / "labels").write_bytes(text.encode())
    return Labels([tmp_path / "labels"])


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
        (f"{HEADER.replace('dest_port', 'port')}\n{ROW},tls", "no column dest_port"),
        (tsv({name: value for name, value in ZEEK.items() if name != "service"}), "no column service"),
        (json.dumps({name: value for name, value in ZEEK.items() if name != "service"}), "field service"),
        (json.dumps({name: value for name, value in ZEEK.items() if name != "id.resp_p"}), "no field id.resp_p"),
    ],
    ids=range(10),
)
def test_what_is_unclear_is_refused(text, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        labels(tmp_path, text).find(Path("a.pcap"), KEY, 100.0)


UNDERSCORED = {name.replace(".", "_"): value for name, value in ZEEK.items()}
NESTED = {"id": {name[3:]: value for name, value in ZEEK.items() if "." in name}, "service": ["ssl", "smtp"]}


@pytest.mark.parametrize(
    "text",
    [
        tsv(UNDERSCORED),
        json.dumps(UNDERSCORED),
        json.dumps(NESTED),
        tsv({"_path": "conn", "_node": "a b"} | ZEEK | {"vlan": "-"}),
        tsv(ZEEK | {"service": "ssl;smtp"}, head="#separator \\x7c\n#set_separator|;\n").replace("\t", "|"),
    ],
    ids=["underscores", "underscores in json", "nested", "more columns", "other separators"],
)
def test_zeek_as_it_is_configured(text, tmp_path):
    assert labels(tmp_path, text).find(Path("a.pcap"), KEY, 100.0) == "smtp"


@pytest.mark.parametrize("time", [1_700_000_000_250, 1_700_000_000_250_000, "2023-11-14T22:13:20.250000Z"])
def test_zeeks_other_times(time, tmp_path):
    known = labels(tmp_path, json.dumps(ZEEK | {"ts": time}))
    assert [known.find(Path("a.pcap"), KEY, start) for start in (1.7e9, 1.7e9 + 99)] == ["smtp", ""]


@pytest.mark.parametrize(
    ("services", "label"),
    [
        ("http,-ssl", "http"),
        ("ssl,-ssl,ssh", "ssh"),
        ("http,websocket", "http"),
        ("smb,gssapi,ntlm,dce_rpc", "smb"),
        ("krb,dce_rpc", "dcerpc"),
        ("ssl,http", "http"),
        ("ftp-data,irc", "ftp-data"),
    ],
)
def test_the_order_of_services_means_nothing(services, label, tmp_path):
    for names in (services.split(","), services.split(",")[::-1]):
        assert labels(tmp_path, tsv(ZEEK | {"service": ",".join(names)})).find(Path("a.pcap"), KEY, 100.0) == label


def test_aliases_apply_to_csv_and_other_names_keep_their_spelling(tmp_path):
    for typed, label in (("SSL", "tls"), ("dce_rpc", "dcerpc"), ("MyApp", "MyApp")):
        assert labels(tmp_path, f"{HEADER}\n{ROW},{typed}").find(Path("a.pcap"), KEY, 100.0) == label


EARLIER = ZEEK | {"id.orig_p": 1}


@pytest.mark.parametrize(
    "text",
    [
        tsv(EARLIER, ZEEK | {"service": "ftp-data"}),
        tsv(EARLIER | {"duration": 1}, ZEEK | {"duration": 1}),
        json.dumps(EARLIER) + "\n" + json.dumps(ZEEK) + "\n",
        f"{HEADER}\n{ROW.replace('51000', '1')},ssh\n{ROW},smtp\n",
        f"{HEADER},start\n{ROW.replace('51000', '1')},ssh,1970-01-01T00:01:40Z\n{ROW},smtp,1970-01-01T00:01:40Z\n",
    ],
    ids=["service last", "zeek", "json", "csv", "start last"],
)
def test_a_line_cut_short_is_no_label(text, tmp_path, caplog):
    whole = labels(tmp_path, text).find(Path("a.pcap"), KEY, 100.0)
    for end in range(text.rindex("\n", 0, -1) + 2, len(text)):
        assert labels(tmp_path, text[:end]).find(Path("a.pcap"), KEY, 100.0) in ("", whole), text[:end]
    assert "cut short" in caplog.text


@pytest.mark.parametrize(
    "form", [tsv, lambda *rows: "".join(json.dumps(row) + "\n" for row in rows)], ids=["tsv", "json"]
)
@pytest.mark.parametrize("between", ["\0" * 5_000_000, "\n"], ids=["zeros", "a new line"])
def test_a_log_whose_writer_crashed_and_went_on(form, between, tmp_path, caplog):
    text = form(EARLIER, EARLIER)[:-25] + between + form(ZEEK).splitlines(True)[-1]
    assert labels(tmp_path, text).find(Path("a.pcap"), KEY, 100.0) == "smtp"
    assert "cut short" in caplog.text


def test_several_files_and_a_folder_of_zeeks_logs(tmp_path, caplog):
    (logs := tmp_path / "logs/2027-01-02").mkdir(parents=True)
    (logs / "conn.00.log.gz").write_bytes(gzip.compress(tsv(ZEEK).encode())[:-4])
    (logs / "conn.01.log.xz").write_bytes(lzma.compress(tsv(EARLIER | {"service": "ssh"}).encode()))
    (logs / "kerberos.log").write_text(tsv(ZEEK | {"request_type": "AS", "service": "krbtgt/LAB"}))
    (logs / "dns.log").write_text(json.dumps({name: ZEEK[name] for name in ZEEK if name != "service"}))
    (logs / "conn-summary.log").write_text("A table for people")
    (logs / "a.pcap").write_bytes(bytes(99))
    (tmp_path / "more.csv").write_text(f"{HEADER}\n{ROW.replace('51000', '2')},http")
    known = Labels([tmp_path / "logs", tmp_path / "more.csv"])
    found = [known.find(Path("a.pcap"), KEY._replace(client_port=port), 100.0) for port in (51000, 1, 2)]
    assert found == ["smtp", "ssh", "http"]
    assert ["conn.00.log.gz" in record.message for record in caplog.records] == [True]
