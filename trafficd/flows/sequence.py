"""Growing a flow's sequence, whatever its transport."""

from trafficd.core.jit import inline
from trafficd.core.rows import Rows
from trafficd.core.times import SECOND
from trafficd.flows.entry import FlowEntry, Segment


@inline
def insert(entry: FlowEntry, segments: Rows[Segment], place: int, side: int, size: int) -> bool:
    """Put the flow's latest packet at this place, which is `flow.data_packets` to append. False if it is past the cap.

    Later segments move up, and at the cap the last is lost. Gaps stay in the order of arrival, so none is negative.
    """
    flow = entry.flow
    if place == len(segments):
        return False
    if place < entry.early.verdict_places:
        entry.early.verdict_places = 0
    if flow.data_packets < len(segments):
        segments[flow.data_packets].gap = (flow.end - entry.last_data) / SECOND if flow.data_packets else 0.0
        entry.last_data = flow.end
        flow.data_packets += 1
    for i in range(flow.data_packets - 1, place, -1):
        gap = segments[i].gap
        segments[i] = segments[i - 1]
        segments[i].gap = gap
    segments[place].side = side
    segments[place].size = size
    return True
