"""The first three stages alone, for the commands that want flows or events but run no classifier on the way."""

from collections.abc import Iterator

from trafficd.config import FlowSettings
from trafficd.core.events import Event
from trafficd.core.flows import FlowBatch, WorkerOutput
from trafficd.core.frames import Source
from trafficd.core.rows import Rows
from trafficd.engine.intake import Intake
from trafficd.flows.table import FlowTable


class FlowAssembler:
    """An intake and one flow table. It takes any number of sources, one after another, each from start to end."""

    def __init__(self, settings: FlowSettings, packet_cap: int) -> None:

        self._intake = Intake(settings.key_by_tag)
        self._table = FlowTable(settings, packet_cap)

    def flows(self, source: Source) -> Iterator[FlowBatch]:
        """The finished flows, their verdicts still pending."""
        return (output.finished for output in self._run(source, wants_events=False) if output.finished)

    def events(self, source: Source) -> Iterator[Rows[Event]]:
        """What the anomaly detector would be given."""
        return (output.events for output in self._run(source, wants_events=True) if output.events is not None)

    def _run(self, source: Source, wants_events: bool) -> Iterator[WorkerOutput]:
        self._table.set_wants_events(wants_events)
        for batch in self._intake.batches(source):
            yield from self._table.track(batch)
