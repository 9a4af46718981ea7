"""Reading other engines' alerts."""

import pytest

from trafficd.logs.alerts import read_alerts


@pytest.mark.parametrize(
    ("date", "ends"), [("01/02", "2001:db8::7 -> 2001:db8::8:1"), ("01/02/2027", "2001:db8::7:128 -> 2001:db8::8:1:0")]
)
def test_icmp_over_ipv6_has_ports_only_in_suricata(date, ends, tmp_path):
    (tmp_path / "log").write_text(f"{date}-07:09:07.000123  [**] [1:8:1] ping [**] {{IPv6-ICMP}} {ends}\n")
    assert [(str(entry.src), str(entry.dest)) for entry in read_alerts(tmp_path / "log")] == [
        ("2001:db8::7", "2001:db8::8:1")
    ]
