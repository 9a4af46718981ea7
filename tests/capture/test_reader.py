"""Every format of capture, sound or damaged."""

import bz2
import csv
import gzip
import lzma
import struct
import subprocess

import lz4.frame
import pytest
from forms import snap
from running import need, records, trafficd
from traffic import (
    SIZES,
    START,
    block,
    conversation,
    enhanced,
    framed,
    interface,
    pcap,
    pcapng,
    replay,
    replay_files,
    section,
    sequences,
)

from trafficd.capture import reader
from trafficd.core.errors import InputError

FRAMES = framed(conversation())
PLAIN = pcap(FRAMES)


def zstd(data):
    need("zstd")
    return subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout


PACKERS = pytest.mark.parametrize(
    "pack",
    [gzip.compress, zstd, lz4.frame.compress, lzma.compress, bz2.compress],
    ids=["gzip", "zstd", "lz4", "xz", "bzip2"],
)


@pytest.mark.parametrize(
    "pack", [bytes, gzip.compress, lambda data: gzip.compress(data[:99]) + gzip.compress(data[99:])]
)
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("magic", [0xA1B2C3D4, 0xA1B23C4D, 0xA1B2CD34])
def test_every_kind_of_pcap_reads_alike(magic, order, pack):
    assert replay(pack(pcap(FRAMES, order=order, magic=magic))).flows == replay(PLAIN).flows != []


@pytest.mark.parametrize("content", [PLAIN, gzip.compress(pcapng(FRAMES))], ids=["pcap", "gzipped pcapng"])
def test_a_pipe(content):
    assert records(trafficd("replay", "-", "--eve", "-", input=content).stdout, "flow") == replay(PLAIN).flows


def test_pcapng_with_sections_link_types_time_scales_and_unknown_blocks():
    raw = framed(conversation(), bytes)
    content = section() + interface(1, [(2, b'eth"0')]) + block(0xBAD, b"?") + b"".join(map(enhanced, FRAMES[:5]))
    options = [(9, b"\x09"), (14, struct.pack(">q", START - 5))]
    content += section(">") + interface(147, order=">") + interface(101, options, ">")
    content += b"".join(enhanced(frame, 1, 10**9, START - 5, ">") for frame in raw[5:])
    (flow,), (plain,) = replay(content).flows, replay(PLAIN).flows
    assert (flow["flow"]["start"], flow["flow"]["end"]) == (plain["flow"]["start"], plain["flow"]["end"])
    assert flow["in_iface"] == 'eth"0'
    assert sequences(content) == [SIZES]


def test_simple_packet_blocks():
    blocks = (block(3, struct.pack("<I", len(frame.data)) + frame.data) for frame in FRAMES)
    assert sequences(section() + interface() + b"".join(blocks)) == [SIZES]


def test_pcapng_conformance(data):
    with (data / "pcapng/expected.csv").open() as file:
        expected = {row["capture"]: int(row["packets"]) for row in csv.DictReader(file)}
    assert len(expected) == 48
    assert {name: replay_files([data / "pcapng" / name]).stats["decoder"]["pkts"] for name in expected} == expected


@pytest.mark.parametrize(
    "content", [PLAIN[:-9], pcapng(FRAMES)[:-9], gzip.compress(PLAIN, 0)[:-20]], ids=["pcap", "pcapng", "gzip"]
)
def test_a_last_record_cut_short(content, caplog):
    assert replay(content).stats["decoder"]["pkts"] == len(FRAMES) - 1
    assert ["cut short" in record.message for record in caplog.records if record.levelname == "WARNING"] == [True]


@pytest.mark.parametrize("content", [pcap([]), section()])
def test_a_header_with_no_packets(content):
    result = replay(content)
    assert (result.flows, result.stats["decoder"]["pkts"]) == ([], 0)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"snoop\0\0\0" + bytes(99), "editcap"),
        (pcap(FRAMES, link=147), "link type 147.*-U IP"),
        (pcapng(FRAMES, link=147), "link type 147.*-U IP"),
        (PLAIN[:10], "inside its header"),
        (PLAIN[:24] + b"\xff" * 99, "impossible length"),
        (section() + enhanced(FRAMES[0]), "contradicts"),
        (section() + struct.pack("<III", 6, 2**31, 0), "contradicts"),
        (section() + interface() * 4097, "4096 interfaces"),
        (b"\x1f\x8b\x08" + b"\x00\xff" * 50, "damaged"),
    ],
    ids=range(10),
)
def test_what_cannot_be_read_is_named(content, cause):
    with pytest.raises(InputError, match=cause):
        replay(content)


def test_damage_part_of_the_way_gives_a_partial_result_that_replaces_nothing(tmp_path):
    capture, eve = tmp_path / "a.pcap", tmp_path / "eve.json"
    capture.write_bytes(PLAIN + b"\xff" * 99)
    assert f"only the {len(FRAMES)} packets" in trafficd("replay", capture, "--eve", eve).stderr
    assert len(records(eve.read_text(), "flow")) == 1
    eve.write_text("precious")
    assert "damaged" in trafficd("replay", capture, "--eve", eve, status=1).stderr
    assert eve.read_text() == "precious"


def test_rotated_files_are_one_stream_in_time_order(tmp_path):
    for name, part in (("z.pcap", FRAMES[:4]), ("dump7", FRAMES[4:8]), ("a.pcap", FRAMES[8:]), ("idle.pcap", [])):
        (tmp_path / name).write_bytes(pcap(part))
    (tmp_path / "notes.txt").write_text("not a capture")
    for arguments in ([tmp_path], [tmp_path / name for name in ("a.pcap", "z.pcap", "dump7")]):
        assert records(trafficd("replay", *arguments, "--eve", "-").stdout, "flow") == replay(PLAIN).flows


@pytest.mark.parametrize("form", [pcap, pcapng])
def test_records_longer_than_the_buffer(form, monkeypatch):
    expected = replay(PLAIN)
    monkeypatch.setattr(reader, "CHUNK", 7)
    assert replay(form(FRAMES)) == expected


@PACKERS
def test_every_compression_whatever_the_name(pack, tmp_path, monkeypatch):
    expected = replay(PLAIN).flows
    (tmp_path / "dump").write_bytes(pack(PLAIN[:99]) + pack(PLAIN[99:]) + bytes(8))
    assert replay_files([tmp_path]).flows == expected
    assert records(trafficd("replay", "-", "--eve", "-", input=pack(pcapng(FRAMES))).stdout, "flow") == expected
    monkeypatch.setattr(reader, "CHUNK", 7)
    assert replay_files([tmp_path]).flows == expected


@PACKERS
def test_compressed_data_cut_short_or_damaged(pack, caplog):
    for ending, said in ((pack(PLAIN[24:])[:12], "cut short"), (b"\xff" * 99, "damaged")):
        caplog.clear()
        assert replay(pack(PLAIN) + ending).stats["decoder"]["pkts"] == len(FRAMES)
        assert said in caplog.text


@pytest.mark.parametrize("form", [pcap, pcapng])
def test_a_tail_of_zeros_is_damage(form, caplog):
    assert replay(form(FRAMES) + bytes(1_000_000)) == replay(PLAIN)
    assert "zeros" in caplog.text


def test_a_folder_names_what_it_leaves_out(tmp_path, caplog):
    folder, elsewhere = tmp_path / "in", tmp_path / "elsewhere"
    folder.mkdir()
    elsewhere.mkdir()
    (elsewhere / "a.pcap").write_bytes(PLAIN)
    (elsewhere / "loop").symlink_to(folder)
    (folder / "linked").symlink_to(elsewhere)
    for name, content in {".b.pcap": PLAIN, "c.snoop": b"snoop\0\0\0", "notes": b"text", ".DS_Store": bytes(9)}.items():
        (folder / name).write_bytes(content)
    assert replay_files([folder]) == replay(PLAIN)
    assert [record.message.rpartition(": ")[2] for record in caplog.records] == [".b.pcap, c.snoop"]
    caplog.clear()
    for name, content in {".b.pcap": b"", "c.snoop": b"\x28\xb5\x2f\xfd" + b"\xff" * 9, "d.pcap": bytes(99)}.items():
        (folder / name).write_bytes(content)
    assert replay_files([folder]) == replay(PLAIN)
    assert caplog.text.endswith("c.snoop, d.pcap\n")
    (folder / "gone.pcap").symlink_to(tmp_path / "nowhere")
    assert "gone.pcap: No such file" in trafficd("replay", folder, status=1).stderr


def test_the_advice_for_an_unknown_link_works(tmp_path):
    need("tshark")
    (tmp_path / "a.pcap").write_bytes(pcap(framed(conversation(), snap), 100))
    advice = trafficd("replay", tmp_path / "a.pcap", status=1).stderr.split("`")[1]
    subprocess.run(advice.replace("FILE", "a.pcap").split(), cwd=tmp_path, check=True, capture_output=True)
    assert sequences((tmp_path / "ip.pcapng").read_bytes()) == [SIZES]
