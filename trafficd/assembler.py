"""Frames in, finished flows and events out: an intake and one flow table, for the commands that label nothing."""

from collections.abc import Iterator

from trafficd.config import FlowSettings
from trafficd.flows.table import FlowTable
from trafficd.intake import Intake
from trafficd.records import Flows, Harvest, Source


class Assembler:
    def __init__(self, settings: FlowSettings, packet_cap: int, watching: bool = False) -> None:
        self._intake, self._table = Intake(settings.key_by_tag), FlowTable(settings.capacity, packet_cap)
        self._table.configure(settings, watching)

    def harvests(self, source: Source) -> Iterator[Harvest]:
        """One stream from start to end. Afterwards all is ready for another."""
        for turn in self._intake.turns(source):
            yield from self._table.track(turn)

    def flows(self, source: Source) -> Iterator[Flows]:
        return (harvest.flows for harvest in self.harvests(source) if len(harvest.flows.rows))
