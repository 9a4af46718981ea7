"""Capture files through a pipeline, for the commands, the cluster and the Python API."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from trafficd.capture.bpf import filtered
from trafficd.capture.reader import Reader
from trafficd.core.flows import FlowBatch
from trafficd.engine.pipeline import Outputs, Pipeline
from trafficd.engine.setup import Setup


def start_replay(
    files: Sequence[Path], setup: Setup, outputs: Outputs, reader: Reader
) -> tuple[Pipeline, Iterator[FlowBatch]]:
    """A pipeline for these files of one sensor, and its flows. It runs as they are taken."""
    pipeline = Pipeline(setup, reader.interfaces, outputs)
    return pipeline, pipeline.flows(filtered(reader.read_all(files), setup.config.filter))


def replay(files: Sequence[Path], setup: Setup, outputs: Outputs, reader: Reader) -> Pipeline:
    """The same, run to the end."""
    pipeline, flows = start_replay(files, setup, outputs, reader)
    for _ in flows:
        pass
    return pipeline
