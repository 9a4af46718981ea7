"""Sharing a batch of packets among the workers, so that each flow has one worker."""

import numpy as np

from trafficd.core.jit import int64, kernel
from trafficd.core.packets import Packet, PacketBatch, make_tick
from trafficd.core.rows import Array, Rows
from trafficd.core.times import SECOND


def partition(batch: PacketBatch, workers: int) -> list[PacketBatch]:
    """Each worker gets the packets of the flows whose hashes lie in its part of their range."""
    if workers == 1:
        return [batch]
    shares, counts = Packet.empty((workers, len(batch.packets))), np.zeros(workers, np.int64)
    _partition(batch.packets, shares, counts)
    return [batch._replace(packets=shares[worker, : counts[worker]]) for worker in range(workers)]


@kernel
def _partition(packets: Rows[Packet], shares: Rows[Packet], counts: Array) -> None:
    """All timers must run when one table's would, so at each new second and at the end the others get a tick."""
    workers, last_second = len(counts), -1
    for i in range(len(packets)):
        owner = (int64(packets[i].flow_hash) * workers) >> 32
        shares[owner, counts[owner]] = packets[i]
        counts[owner] += 1

        second = packets[i].clock // SECOND
        if second != last_second or i == len(packets) - 1:
            for other in range(workers):
                if other != owner:
                    shares[other, counts[other]] = packets[i]
                    make_tick(shares[other, counts[other]])
                    counts[other] += 1
        last_second = second
