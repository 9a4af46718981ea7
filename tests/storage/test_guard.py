"""What no output may replace."""

import contextlib
import shutil

import pytest
from running import PCAPS, ROOT, trafficd

from trafficd.core.errors import InputError
from trafficd.storage.formats import TUNED_HEADING, FileKind
from trafficd.storage.guard import Destination, check_outputs

WEB = PCAPS / "web.pcap"


def test_an_input_is_never_overwritten(tmp_path):
    capture = shutil.copy(WEB, tmp_path)
    assert "already uses" in trafficd("replay", capture, "--eve", capture, status=1).stderr


def test_a_forgotten_output_name_costs_no_capture_or_model(tmp_path):
    capture, model = shutil.copy(WEB, tmp_path / "dump"), shutil.copy(ROOT / "profiles/default.npz", tmp_path)
    assert "never overwritten" in trafficd("replay", "--eve", capture, WEB, status=1).stderr
    assert "a model" in trafficd("export", WEB, "--output", model, status=1).stderr


@pytest.mark.parametrize("command", ["train", "export", "baseline", "tune"])
def test_the_settings_in_use_are_never_overwritten(command, tmp_path):
    (settings := tmp_path / "site.yaml").write_text("host: mine")
    assert "already uses" in trafficd(command, WEB, "--config", settings, "-o", settings, status=1).stderr
    assert settings.read_text() == "host: mine"


CONTENTS = {
    FileKind.CAPTURE: WEB.read_bytes(),
    FileKind.ARCHIVE: (ROOT / "profiles/baseline.npz").read_bytes(),
    FileKind.PAGE: b"<!DOCTYPE html>",
    FileKind.TUNED_SETTINGS: TUNED_HEADING,
    FileKind.OTHER: b"{}",
}
PLAIN = {FileKind.PAGE, FileKind.TUNED_SETTINGS, FileKind.OTHER}


@pytest.mark.parametrize(
    ("written", "replaces"),
    [
        (FileKind.CAPTURE, {FileKind.CAPTURE}),
        (FileKind.PAGE, {FileKind.PAGE}),
        (FileKind.TUNED_SETTINGS, {FileKind.TUNED_SETTINGS}),
        (FileKind.ARCHIVE, {FileKind.ARCHIVE, *PLAIN}),
        (FileKind.OTHER, PLAIN),
    ],
)
def test_what_each_kind_of_output_replaces(written, replaces, tmp_path):
    replaced = set()
    for kind, content in CONTENTS.items():
        (tmp_path / "file").write_bytes(content)
        with contextlib.suppress(InputError):
            check_outputs([Destination(tmp_path / "file", written)], [])
            replaced.add(kind)
    assert replaced == replaces


def test_two_outputs_cannot_share_standard_output():
    assert "--eve and --fast: only one" in trafficd("replay", WEB, "--eve", "-", "--fast", "-", status=2).stderr


def test_a_report_replaces_only_a_page(tmp_path):
    (flows := tmp_path / "f.jsonl").write_text('{"label": "ssh", "sizes": [21, -41]}\n')
    for command in (["evaluate", PCAPS], ["replay", PCAPS], ["explain", PCAPS / "web.pcap"]):
        assert "not a page" in trafficd(*command, "--report", flows, status=1).stderr
    assert "ssh" in flows.read_text()
