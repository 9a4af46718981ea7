"""What flow tables tell the anomaly detector: how each flow began, and the few later packets that say something.

Those are bad headers, pings, packets of connections that get nowhere, and a sample of one-way datagrams.
"""

from enum import IntEnum

import numpy as np

from trafficd.core.display import display_name
from trafficd.core.endpoints import Endpoints
from trafficd.core.rows import Bool, Int32, Int64, UInt8, UInt16

SENDER, RECEIVER = 0, 1  # the ends of an event


class EventType(IntEnum):
    """What an event shows. Stored baselines depend on these numbers, and on how many there are."""

    ANSWERED = 0  # an opening that the other side took up
    ONE_SIDED = 1  # a connection that evidently works, of which one direction is seen
    CONTINUOUS = 2  # packets that keep coming unanswered, as media do
    UNSEEN = 3  # unanswered, but the sensor seems to see no answers at all
    REFUSED = 4  # a SYN that got a reset
    UNANSWERED = 5  # an opening that got nothing
    RETRIED = 6  # unanswered, and sent again as a real TCP would
    HALF_OPEN = 7  # a SYN and its SYN-ACK, and no more
    CHATTER = 8  # unanswered datagrams, small and each of another size
    UNASKED = 9  # a reply to nothing
    STRAY = 10  # a TCP segment of no connection
    RESET = 11  # a reset of no connection, or one of very many
    ECHO = 12  # an echo request that is answered
    ERROR = 13  # any other ICMP message
    HIGH_RATE = 14  # continuous, and faster than media are
    BROADCAST = 15  # to a broadcast or multicast address
    FRAGMENT = 16  # without a first fragment
    ODD_FLAGS = 17  # TCP flags that no stack combines
    BAD_HEADER = 18  # a TCP or UDP header that contradicts itself
    LAND = 19  # a SYN from a host and port to themselves
    OVERRUN = 20  # a fragment that ends past 65,535 bytes
    OVERLAP = 21  # a fragment that overlaps another


# As in an alert's `window`, from which `baseline --accept` reads them back.
EVENT_NAMES = {event_type: display_name(event_type) for event_type in EventType} | {
    EventType.CONTINUOUS: "stream",
    EventType.HIGH_RATE: "torrent",
}

# By type. An event that is no success is called a *failure*.
IS_SUCCESS = np.isin(list(EventType), (EventType.ANSWERED, EventType.ONE_SIDED, EventType.CONTINUOUS, EventType.UNSEEN))


class Event(Endpoints):
    """Its pairs are indexed by `SENDER` and `RECEIVER`."""

    interface: UInt16  # its number in `Interfaces`
    time: Int64  # of its packet, or at which its opening was due to be assessed
    clock: Int64  # the same, by the clock
    emitted: Int64  # the clock when it left its table. With `serial`, this orders the events of all workers
    serial: Int64  # of the packet behind it
    size: Int32  # payload bytes of that packet
    type: UInt8  # an `EventType`
    is_syn: Bool  # it is the outcome of a connection attempt
