"""What is done before capturing, so that nothing fails or stalls afterwards."""

import os
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from trafficd.capture import bpf
from trafficd.capture.interfaces import Interfaces
from trafficd.classify.classifier import Classifier
from trafficd.config import Config, FlowSettings, as_path
from trafficd.core.errors import InputError
from trafficd.core.frames import Frame, FrameBatch, LinkType, Watermark
from trafficd.core.times import SECOND
from trafficd.engine.pipeline import Outputs, Pipeline, ignore
from trafficd.engine.setup import Setup
from trafficd.inventory.sample import FlowSample
from trafficd.storage.guard import Destination, refuse_overwrite, require_one_stdout
from trafficd.storage.paths import STDIO

# IP and TCP: a SYN with one byte of data, and a reset with one in answer.
WARM_UP_PACKETS = (
    "45000029 00000000 40060000 c0000201 c0000202 04000050 00000001 00000000 50020000 00000000 00",
    "45000029 00000000 40060000 c0000202 c0000201 00500400 00000001 00000003 50140000 00000000 00",
)


def log_paths(config: Config) -> dict[str, Path | None]:
    """Under systemd EVE goes to the service's log folder, and elsewhere to standard output, unless told otherwise."""
    eve, fast = as_path(config.eve), as_path(config.fast)
    require_one_stdout({"eve": eve, "fast": fast})
    if not eve:
        if folder := os.environ.get("LOGS_DIRECTORY"):
            eve = Path(folder, "eve.json")
        elif fast != STDIO:
            eve = STDIO
    return {"eve": eve, "fast": fast}


def load_and_check(config: Config) -> Setup:
    """Verify all that a start or a reload takes up, short of capturing."""
    setup = Setup.load(config)
    if config.filter:
        bpf.compile_filter(config.filter)
    logs = [path for path in log_paths(config).values() if path and path != STDIO]
    state_files = [as_path(config.inventory), as_path(config.sample)]
    refuse_overwrite(map(Destination, logs), [as_path(config.model), as_path(config.baseline), *state_files])
    if config.sample and config.sample == config.inventory:
        raise InputError(config.sample, "the inventory and the sample need a file each")
    for path in filter(None, [*logs, *state_files]):
        if path.is_dir():
            raise InputError(path, "cannot write there: it is a folder")
        if not path.absolute().parent.is_dir():
            raise InputError(path, "cannot write there: no such folder")
    return setup


def compile_all(setup: Setup) -> None:
    """Take a made-up connection through every kernel, so that none is compiled while capturing."""
    from trafficd.capture.ring import BLOCK_SIZE, index_block  # here, since it needs Linux

    frames, empty_block = Frame.zeros(len(WARM_UP_PACKETS)), np.zeros(BLOCK_SIZE, np.uint8)
    index_block(empty_block, empty_block.view(np.uint32), 0, 0, frames)

    data = np.frombuffer(bytearray.fromhex("".join(WARM_UP_PACKETS)), np.uint8)
    length = len(data) // len(frames)
    frames[Frame.time] = SECOND
    frames[Frame.offset] = np.arange(len(frames)) * length
    frames[Frame.captured] = frames[Frame.length] = length
    frames[Frame.link] = LinkType.RAW
    anomaly = msgspec.structs.replace(setup.config.anomaly, enabled=True)
    small = msgspec.structs.replace(setup.config, flows=FlowSettings(capacity=16), anomaly=anomaly)
    pipeline = Pipeline(replace(setup, config=small), Interfaces(), Outputs(ignore), live=True)
    for flows in pipeline.flows([FrameBatch(data, frames), Watermark(3 * SECOND, is_now=True)]):
        FlowSample(setup.model.packet_cap).add(flows)
    Classifier(setup.model).predict([[1]], transport="UDP")  # for a model that scores no connection
