"""The labelled inputs of `export`, `train`, `evaluate` and `tune`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trafficd.capture.reader import Reader
from trafficd.cli import terminal
from trafficd.config import FlowSettings
from trafficd.storage.guard import Destination, check_outputs
from trafficd.storage.paths import first_with_content, total_size
from trafficd.training import sources
from trafficd.training.examples import Example
from trafficd.training.labels import Labels


class LabelledInputs:
    """Captures and flow files, with their labels. Making one also checks that the output spares them."""

    def __init__(
        self,
        paths: Sequence[Path],
        labels: Sequence[Path],
        output: Destination,
        also_read: Sequence[Path | None],
        also_written: Sequence[Destination] = (),
    ) -> None:
        self._first = paths[0]
        self.labels = Labels(labels) if labels else None
        labels_files = self.labels.files if self.labels else []
        self.files = sources.find_inputs(paths, labels_files)
        check_outputs([output, *also_written], [*self.files, *labels_files, *also_read])
        self.protected_output = first_with_content([output.path])

    @contextmanager
    def reading(self, settings: FlowSettings, packet_cap: int, by_folder: bool = True) -> Iterator[Iterator[Example]]:
        """All their flows, under a progress bar."""
        with terminal.progress("Reading", total_size(self.files)) as advance:
            connections = sources.ConnectionReader(packet_cap, settings, Reader(self.protected_output, advance))
            yield sources.read_examples(self.files, self.labels, connections, by_folder)

    def read_usable(self, settings: FlowSettings, packet_cap: int) -> list[Example]:
        """Those that can be trained or scored on."""
        with self.reading(settings, packet_cap) as examples:
            return sources.usable(examples, self._first)
