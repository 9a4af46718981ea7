"""What the inventory keeps of one service. Protocols are numbered by `Inventory.names`."""

from typing import Annotated

from trafficd.core.rows import Float32, Int16, Int32, Int64, Pair, Row, UInt8, UInt16, Vector

NO_PROTOCOL = 0  # none that the model knows
CANDIDATES = 8  # protocols with evidence: a service's own, "none", and those that it is mistaken for


class ServiceRow(Row):
    """A slot with no flows is free."""

    # The key, as in the server's side of a `FlowKey`:
    high: Int64
    low: Int64
    tenant: Int64
    port: UInt16
    version: UInt8
    proto: UInt8
    # Its flows that were scored:
    flows: Int64
    bytes: Int64  # on the wire
    first_seen: Int64  # the time at which the earliest started
    last_seen: Int64  # the time at which the latest ended
    # For `consensus`:
    candidates: Annotated[Vector[Int16], CANDIDATES]  # protocols
    evidence: Annotated[Vector[Float32], CANDIDATES]  # for each, in nats
    # For `changes`, from the flows' own labels:
    usual: Int16  # the protocol
    agreeing: Int32  # flows that had it
    straying: Int32  # flows that had another
    challenger: Int16  # the protocol that may replace it
    lead: Int32  # the challenger's, in flows; 0 if there is no challenge
    held_agreeing: Int32  # since the challenge began; these two count once it has failed
    held_straying: Int32
    formers: Pair[Int16]  # the usual protocols of before, the latest first
    changed: Int64  # the time of the latest change
