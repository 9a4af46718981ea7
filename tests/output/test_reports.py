"""The pages, as headless Chromium shows them."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from running import PCAPS, need, trafficd
from traffic import datagrams, framed, pcap, shipped_model

from scenarios import harmless, wire
from trafficd.classify.model import Model
from trafficd.core.flows import FlowRow
from trafficd.core.sequences import FlowKind
from trafficd.core.times import SECOND
from trafficd.output.report.timeline import MAX_BINS, Timeline

HOSTILE = "<script>document.title='x'</script>$\\oops{$\x07&字"
SPELLED = HOSTILE.replace("\x07", "\\x07")


@pytest.fixture(scope="module")
def view():
    """Opens a page, and checks that its charts are drawn and that it fetches, runs and overflows nothing."""
    need("chromium")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)

        def opened(path, charts):
            page, trouble = browser.new_page(offline=True, viewport={"width": 800, "height": 600}), []
            page.on("console", trouble.append)
            page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
            page.goto(path.as_uri())
            assert trouble == []
            assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * charts
            assert page.evaluate("[document.scripts.length, document.documentElement.scrollWidth]") == [0, 800]
            return page

        yield opened


def rows(page, title):
    section = page.locator("section").filter(has=page.get_by_role("heading", name=title, exact=True))
    return [text.split("\t") for text in section.locator("tbody tr").all_inner_texts()]


def test_a_replay(view, tmp_path):
    (tmp_path / "cut.pcap").write_bytes((PCAPS / "web.pcap").read_bytes()[:30])
    trafficd("replay", PCAPS, tmp_path / "cut.pcap", "--report", tmp_path / "r.html")
    page = view(tmp_path / "r.html", charts=2)
    assert {row[0] for row in rows(page, "Traffic")} == {
        "http",
        "tls",
        "smtp",
        "ssh",
        "dns",
        "ntp",
        "quic",
        "(no data)",
    }
    assert [row[1] for row in rows(page, "Incidents")] == ["port-scan", "syn-flood", "land", "wrong-port"]
    busiest = [row[1:3] for row in rows(page, "Services")][:4]
    assert busiest == [["443/tcp", "tls"], ["25/tcp", "smtp"], ["80/tcp", "http"], ["53/udp", "dns"]]
    assert rows(page, "Unexpected ports") == [["192.0.2.22", "443/tcp", "ssh", "4", "tls", "22"]]
    assert rows(page, "Unknowns") == []
    assert rows(page, "Capture quality")[0] == ["Packets in flows", "3,105", "100.0%"]
    assert "cut.pcap: cut short" in page.locator(".finding").last.inner_text()


def test_unknown_flows_are_grouped_by_their_shape(view, tmp_path):
    flows = [datagrams([7 + i, -9001, 3, -777], ports=(50000 + i, 4000)) for i in range(2)]
    (tmp_path / "a.pcap").write_bytes(pcap(framed([packet for flow in flows for packet in flow])))
    trafficd("replay", tmp_path / "a.pcap", "--report", tmp_path / "r.html")
    (group,) = rows(view(tmp_path / "r.html", charts=1), "Unknowns")
    assert (group[0], group[2].split(), group[4]) == ("2", ["→7", "←9,001", "→3"], "4000/udp")


def test_an_empty_capture(view, tmp_path):
    (tmp_path / "empty.pcap").write_bytes(pcap([]))
    trafficd("replay", tmp_path / "empty.pcap", "--report", tmp_path / "r.html")
    assert "no flows" in view(tmp_path / "r.html", charts=0).inner_text("body")


def test_users_text_stays_text_in_every_report(view, tmp_path):
    model, capture = tmp_path / "model.npz", shutil.copy(PCAPS / "mail.pcap", tmp_path / "<img src=x>.pcap")
    tcp = shipped_model().submodels[FlowKind.TCP]
    Model({FlowKind.TCP: replace(tcp, classes=[HOSTILE if c == "smtp" else c for c in tcp.classes])}, {}).save(model)
    sizes = [[-56, 18, -22, 35, -14, 32, -14, 32, -14, 6], [500, -3000]]
    (tmp_path / "f.jsonl").write_text("".join(json.dumps({"label": HOSTILE, "sizes": s}) + "\n" for s in sizes))
    for command, given in (("replay", capture), ("explain", capture), ("evaluate", tmp_path / "f.jsonl")):
        assert not trafficd(command, given, "--model", model, "--report", tmp_path / f"{command}.html").stderr

    page = view(tmp_path / "replay.html", charts=1)
    assert (page.inner_text("h1"), rows(page, "Services")[0][2]) == ("<img src=x>.pcap", SPELLED)
    page = view(tmp_path / "explain.html", charts=1)
    assert rows(page, "Runners-up")[0][0] == SPELLED
    assert [row[2] for row in rows(page, "Alignment")][:3] == ["56", "18", "22"]
    page = view(tmp_path / "evaluate.html", charts=2)
    assert rows(page, "Confusion matrix")[0][::2] == [SPELLED, "1"]
    assert ["Accuracy", "0.500"] in rows(page, "Scores")


def test_a_million_flows_make_a_small_page(view, tmp_path):
    rng = np.random.default_rng(0)
    times, starts = np.linspace(0, 3000, 950_000), np.linspace(0, 3000, 50_000)
    lonely = wire.packets(times, *(harmless.hosts(rng, len(times)) for _ in "sd"), wire.UDP, 5000, 53)
    served = harmless.connections(rng, starts, *(harmless.hosts(rng, len(starts)) for _ in "sd"), 22)
    trafficd(
        "replay", wire.write(tmp_path / "big.pcap", np.concatenate((lonely, served))), "--report", tmp_path / "r.html"
    )
    assert (tmp_path / "r.html").stat().st_size < 1_000_000
    assert ["(no data)", "950,000"] in [row[:2] for row in rows(view(tmp_path / "r.html", charts=1), "Traffic")]


def test_the_timeline_keeps_every_flow_and_byte_in_bounded_bins():
    rng, timeline, total = np.random.default_rng(0), Timeline(3, 3600), 0
    for day in range(5):
        flows = FlowRow.zeros(3000)
        flows["start"] = rng.integers(day * 86400 * SECOND, (day + 1) * 86400 * SECOND, len(flows))
        flows["end"], flows["bytes"] = flows["start"] + rng.integers(900 * SECOND, size=len(flows)), day + 1
        timeline.add(flows, np.arange(len(flows)) % 3)
        total += flows["bytes"].sum()
    bins, series, amounts = timeline.cells()
    assert MAX_BINS / 2 <= len(set(bins.tolist())) <= MAX_BINS
    assert np.bincount(series, amounts[0]).tolist() == [5000] * 3
    assert amounts[1].sum() == pytest.approx(total)
