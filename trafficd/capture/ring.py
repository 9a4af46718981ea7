"""One interface's packets, through an AF_PACKET socket and its TPACKET_V3 ring."""

import ctypes
import errno
import fcntl
import mmap
import socket
import struct
import sys
from collections.abc import Iterator

import numpy as np

from trafficd.bits import be16, u16
from trafficd.capture import bpf
from trafficd.capture.layers import ETHERNET, KNOWN_NOT_IP, RADIOTAP, RAW_IP
from trafficd.config import CaptureSettings
from trafficd.jit import kernel
from trafficd.records import FRAME, SECOND, Array, Batch

ANY = "any"
BLOCK = 1 << 18
RETIRE = SECOND // 10  # the kernel hands over a block that is not yet full after this long
SMALLEST_SLOT = 64

# From linux/if_packet.h, linux/if_arp.h and linux/filter.h.
SOL_PACKET, ADD_MEMBERSHIP, RX_RING, STATISTICS, VERSION = 263, 1, 5, 6, 10
FANOUT, BY_HASH, NEW_GROUP = 18, 0, 0x2000
TPACKET_V3, PROMISCUOUS, ATTACH_FILTER, ALL_PROTOCOLS = 2, 1, 26, 3
GET_FLAGS, GET_HARDWARE, UP = 0x8913, 0x8927, 1
LOOPBACK, OUTGOING = 772, 4
LINKS = {1: ETHERNET, LOOPBACK: ETHERNET, 803: RADIOTAP}  # the kernel strips any other link's header for us
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
HARDWARE_TYPE, PACKET_TYPE = 0xFFFFF000 + 28, 0xFFFFF000 + 4

# In 32-bit words of a block's header, and then of a packet's.
STATUS, COUNT, FIRST = 2, 3, 4
NEXT, SECONDS, NANOSECONDS, CAPTURED, LENGTH, FLAGS, VLAN = 0, 1, 2, 3, 4, 5, 8
MAC_BYTE, PROTOCOL_BYTE, BIG_ENDIAN = 24, 50, sys.byteorder == "big"
FOR_KERNEL, FOR_USER, VLAN_VALID = 0, 1, 0x10


class Ring:
    def __init__(self, name: str, number: int, settings: CaptureSettings) -> None:
        """It takes no packet until it has a `filter`. Raises `OSError` if the interface cannot be captured."""
        self._number, self._next = number, 0
        self._link, index = (RAW_IP, 0) if name == ANY else _inspect(name)
        self._socket = socket.socket(
            socket.AF_PACKET, socket.SOCK_DGRAM if self._link == RAW_IP else socket.SOCK_RAW, 0
        )
        try:
            self.filter(None, snap_length=0)
            self._socket.setsockopt(SOL_PACKET, VERSION, TPACKET_V3)
            size = settings.ring_megabytes << 20
            request = struct.pack("7I", BLOCK, size // BLOCK, BLOCK, size // BLOCK, RETIRE // 10**6, 0, 0)
            self._socket.setsockopt(SOL_PACKET, RX_RING, request)
            self._blocks = np.frombuffer(mmap.mmap(self.fileno(), size), np.uint8).reshape(-1, BLOCK)
            if settings.promiscuous and index:
                self._socket.setsockopt(SOL_PACKET, ADD_MEMBERSHIP, struct.pack("iHH8x", index, PROMISCUOUS, 0))
            _bind(self._socket, index)
        except BaseException:
            self._socket.close()
            raise
        self._frames = np.zeros(BLOCK // SMALLEST_SLOT * 8, FRAME)

    def fileno(self) -> int:
        return self._socket.fileno()

    def share(self, group: int | None) -> int:
        """Join the group of sockets among which the kernel deals out flows, or found one. Returns its number."""
        mode = BY_HASH | NEW_GROUP if group is None else BY_HASH
        self._socket.setsockopt(SOL_PACKET, FANOUT, mode << 16 | (group or 0))
        return self._socket.getsockopt(SOL_PACKET, FANOUT) & 0xFFFF

    def filter(self, expression: str | None, snap_length: int) -> None:
        """What a program returns is the snap length. Loopback shows each packet twice, so one copy is dropped."""
        theirs = bpf.compile_filter(expression, self._link).tolist() if expression else [(RETURN, 0, 0, 1)]
        ours = [
            (LOAD_WORD, 0, 0, HARDWARE_TYPE),
            (JUMP_IF_EQUAL, 0, 3, LOOPBACK),
            (LOAD_WORD, 0, 0, PACKET_TYPE),
            (JUMP_IF_EQUAL, 0, 1, OUTGOING),
            (RETURN, 0, 0, 0),
        ]
        program = np.array(ours + theirs, bpf.INSTRUCTION)
        program["k"][(program["code"] == RETURN) & (program["k"] > 0)] = snap_length
        self._socket.setsockopt(socket.SOL_SOCKET, ATTACH_FILTER, struct.pack("HP", len(program), program.ctypes.data))

    def batches(self) -> Iterator[Batch]:
        """What the kernel has ready, up to one turn of the ring. Blocks go back when the next batch is asked for."""
        data, words = self._blocks.reshape(-1), self._blocks.view(np.uint32)
        for _ in range(len(words) // 8 + 1):
            count, taken = 0, list[int]()
            while len(taken) < min(8, len(words)) and words[self._next, STATUS] & FOR_USER:
                count += index_block(
                    data, words.reshape(-1), self._next * BLOCK, self._link, self._number, self._frames[count:]
                )
                taken.append(self._next)
                self._next = (self._next + 1) % len(words)
            if not taken:
                return
            yield Batch(data, self._frames[:count])
            words[taken, STATUS] = FOR_KERNEL

    def statistics(self) -> tuple[int, int]:
        """Packets that reached the socket, and those of them dropped, since this was last called."""
        packets, drops, _ = struct.unpack("3I", self._socket.getsockopt(SOL_PACKET, STATISTICS, 12))
        return packets, drops

    def failure(self) -> int:
        return self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def close(self) -> None:
        self._socket.close()
        del self._blocks  # the map goes with the last batch that looks into it


def _inspect(name: str) -> tuple[int, int]:
    """An interface's link type and index."""
    if len(name.encode()) > 15:
        raise OSError(errno.ENODEV, "no such interface")
    request = struct.pack("16s24x", name.encode())
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as probe:
        flags, hardware = (
            struct.unpack_from("H", fcntl.ioctl(probe, code, request), 16)[0] for code in (GET_FLAGS, GET_HARDWARE)
        )
    if not flags & UP:
        raise OSError(errno.ENETDOWN, "it is down")
    return LINKS.get(hardware, RAW_IP), socket.if_nametoindex(name)


def _bind(sock: socket.socket, index: int) -> None:
    """Through libc, since Python cannot bind to index 0, which is every interface."""
    address = struct.pack("HHi12x", socket.AF_PACKET, socket.htons(ALL_PROTOCOLS), index)
    if ctypes.CDLL(None, use_errno=True).bind(sock.fileno(), address, len(address)):
        raise OSError(ctypes.get_errno(), "cannot bind")


@kernel
def index_block(data: Array, words: Array, block: int, link: int, interface: int, frames: Array) -> int:
    count = min(words[block // 4 + COUNT], len(frames))
    at = block + words[block // 4 + FIRST]
    for frame in frames[:count]:
        header = words[at // 4 :]
        frame.time = header[SECONDS] * SECOND + header[NANOSECONDS]
        frame.offset, frame.captured, frame.length = (
            at + u16(data, at + MAC_BYTE, BIG_ENDIAN),
            header[CAPTURED],
            header[LENGTH],
        )
        frame.vlan = header[VLAN] if header[FLAGS] & VLAN_VALID else 0
        frame.length += 4 if header[FLAGS] & VLAN_VALID else 0  # the tag was on the wire
        is_ip = link != RAW_IP or be16(data, at + PROTOCOL_BYTE) in (0x0800, 0x86DD)
        frame.link, frame.interface = link if is_ip else KNOWN_NOT_IP, interface
        at += header[NEXT]
    return count
