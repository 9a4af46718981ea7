"""One interface's packets, through an AF_PACKET socket and its TPACKET_V3 ring.

The ring is memory shared with Linux, in blocks. Linux fills a block with packets and marks it as ours; we index them
where they lie, and hand it back. See Documentation/networking/packet_mmap.rst in Linux's source.
"""

import ctypes
import errno
import fcntl
import mmap
import socket
import struct
import sys
from collections.abc import Iterator

import numpy as np

from trafficd.capture import bpf
from trafficd.capture.interfaces import ANY
from trafficd.config import CaptureSettings
from trafficd.core.bits import be16, u16
from trafficd.core.frames import (
    ETHERTYPE_IPV4,
    ETHERTYPE_IPV6,
    KNOWN_NOT_IP,
    MPLS_ETHERTYPES,
    Frame,
    FrameBatch,
    LinkType,
)
from trafficd.core.jit import inline, int64, kernel
from trafficd.core.rows import Array, Rows
from trafficd.core.times import MILLISECOND, SECOND

BLOCK_SIZE = 1 << 18  # bytes: about a thousand packets, and four blocks even in the smallest ring
BLOCKS_PER_BATCH = 8  # enough that Python's share of the time is small, while most of the ring stays free
BLOCK_TIMEOUT = SECOND // 10  # Linux hands over a block that is not yet full after this long, which bounds the delay
SMALLEST_SLOT = 64  # bytes; less than any packet takes in a block, with its header

# From linux/if_packet.h, linux/if_arp.h, linux/sockios.h and linux/filter.h.
SOL_PACKET, ADD_MEMBERSHIP, RX_RING, STATISTICS, VERSION = 263, 1, 5, 6, 10
FANOUT, BY_HASH, NEW_GROUP = 18, 0, 0x2000
TPACKET_V3, PROMISCUOUS, ATTACH_FILTER, ALL_PROTOCOLS = 2, 1, 26, 3
GET_FLAGS, GET_HARDWARE, UP = 0x8913, 0x8927, 1
NAME_SIZE = 16  # of an interface, with its NUL
LOOPBACK, OUTGOING = 772, 4
LOAD_WORD, JUMP_IF_EQUAL, RETURN = 0x20, 0x15, 0x06
HARDWARE_TYPE, PACKET_TYPE = 0xFFFFF000 + 28, 0xFFFFF000 + 4

NETWORK_HEADER = -0x100000  # a filter's offsets from here count from the network header, whatever lies before it

ETHERNET_HARDWARE, RADIOTAP_HARDWARE = (1, LOOPBACK), 803

STATUS, COUNT, FIRST = 2, 3, 4  # in 32-bit words of a block's header
NEXT, SECONDS, NANOSECONDS, CAPTURED, LENGTH, FLAGS, VLAN = 0, 1, 2, 3, 4, 5, 8  # the same, of a packet's
MAC_BYTE, NETWORK_BYTE, PROTOCOL_BYTE, HARDWARE_BYTE = 24, 26, 50, 56  # in bytes of a packet's header
FOR_KERNEL, FOR_USER, VLAN_VALID = 0, 1, 0x10
BIG_ENDIAN = sys.byteorder == "big"


class Ring:
    """One socket and its ring."""

    def __init__(self, name: str, interface: int, settings: CaptureSettings) -> None:
        """It takes no packet until `set_filter`. Raises `OSError` if the interface cannot be captured."""
        self._interface = interface
        self._next_block = 0
        self._link, index = (LinkType.RAW.value, 0) if name == ANY else _inspect(name)
        self._socket = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
        try:
            self.set_filter(None, snap_length=0)
            self._socket.setsockopt(SOL_PACKET, VERSION, TPACKET_V3)
            size = settings.ring_megabytes << 20
            count = size // BLOCK_SIZE
            request = struct.pack("7I", BLOCK_SIZE, count, BLOCK_SIZE, count, BLOCK_TIMEOUT // MILLISECOND, 0, 0)
            self._socket.setsockopt(SOL_PACKET, RX_RING, request)
            self._blocks = np.frombuffer(mmap.mmap(self.fileno(), size), np.uint8).reshape(count, BLOCK_SIZE)
            if settings.promiscuous and index:
                self._socket.setsockopt(SOL_PACKET, ADD_MEMBERSHIP, struct.pack("iHH8x", index, PROMISCUOUS, 0))
            _bind(self._socket, index)
        except BaseException:
            self._socket.close()
            raise
        self._frames = Frame.zeros(BLOCK_SIZE // SMALLEST_SLOT * BLOCKS_PER_BATCH)

    def fileno(self) -> int:
        return self._socket.fileno()

    def join_fanout(self, group: int | None) -> int:
        """Join a group of sockets among which Linux shares out flows, or found one. Returns its number."""
        mode = BY_HASH | NEW_GROUP if group is None else BY_HASH
        self._socket.setsockopt(SOL_PACKET, FANOUT, (mode << 16) | (group or 0))
        return self._socket.getsockopt(SOL_PACKET, FANOUT) & 0xFFFF

    def set_filter(self, expression: str | None, snap_length: int) -> None:
        """Take the packets that match, or all, cut to this length. What a program returns is the length to keep."""
        users = [(RETURN, 0, 0, 1)]
        if expression:
            offset = NETWORK_HEADER if self._link == LinkType.RAW else 0
            users = bpf.moved(bpf.compile_filter(expression, self._link), offset).tolist()
        drop_second_copy = [  # loopback shows each packet twice
            (LOAD_WORD, 0, 0, HARDWARE_TYPE),
            (JUMP_IF_EQUAL, 0, 3, LOOPBACK),
            (LOAD_WORD, 0, 0, PACKET_TYPE),
            (JUMP_IF_EQUAL, 0, 1, OUTGOING),
            (RETURN, 0, 0, 0),
        ]
        program = bpf.Instruction.zeros(len(drop_second_copy) + len(users))
        program[:] = drop_second_copy + users
        codes, operands = program[bpf.Instruction.code], program[bpf.Instruction.k]
        operands[(codes == RETURN) & (operands > 0)] = snap_length
        self._socket.setsockopt(socket.SOL_SOCKET, ATTACH_FILTER, struct.pack("HP", len(program), program.ctypes.data))

    def batches(self) -> Iterator[FrameBatch]:
        """What is ready, up to about once round the ring. Blocks go back when the next batch is asked for."""
        data, headers = self._blocks.reshape(-1), self._blocks.view(np.uint32)
        for _ in range(len(headers) // BLOCKS_PER_BATCH + 1):
            count, taken = 0, list[int]()
            while len(taken) < min(BLOCKS_PER_BATCH, len(headers)) and headers[self._next_block, STATUS] & FOR_USER:
                start = self._next_block * BLOCK_SIZE
                count += index_block(data, headers.reshape(-1), start, self._interface, self._frames[count:])
                taken.append(self._next_block)
                self._next_block = (self._next_block + 1) % len(headers)
            if not taken:
                return
            yield FrameBatch(data, self._frames[:count])
            headers[taken, STATUS] = FOR_KERNEL

    def statistics(self) -> tuple[int, int]:
        """Packets that reached the socket, and those of them dropped, since this was last called."""
        packets, drops, _ = struct.unpack("3I", self._socket.getsockopt(SOL_PACKET, STATISTICS, 12))
        return packets, drops

    def last_error(self) -> int:
        """The errno of what has gone wrong since this was last called, such as the interface going down, or 0."""
        return self._socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def close(self) -> None:
        self._socket.close()
        del self._blocks  # the map goes with the last batch that looks into it


def _inspect(name: str) -> tuple[int, int]:
    """An interface's link type and index."""
    if len(name.encode()) >= NAME_SIZE:
        raise OSError(errno.ENODEV, "its name is too long")
    request = struct.pack(f"{NAME_SIZE}s24x", name.encode())
    with socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0) as probe:
        (flags,) = struct.unpack_from("H", fcntl.ioctl(probe, GET_FLAGS, request), NAME_SIZE)
        (hardware,) = struct.unpack_from("H", fcntl.ioctl(probe, GET_HARDWARE, request), NAME_SIZE)
    if not flags & UP:
        raise OSError(errno.ENETDOWN, "it is down")
    return _link_of(hardware), socket.if_nametoindex(name)


@inline
def _link_of(hardware: int) -> int:
    """The link type for a type of hardware. For any other, the link's header is passed over."""
    if hardware in ETHERNET_HARDWARE:
        return LinkType.ETHERNET.value
    return LinkType.RADIOTAP.value if hardware == RADIOTAP_HARDWARE else LinkType.RAW.value


def _bind(sock: socket.socket, index: int) -> None:
    """Through libc, since Python cannot bind to index 0, which is every interface."""
    address = struct.pack("HHi12x", socket.AF_PACKET, socket.htons(ALL_PROTOCOLS), index)
    if ctypes.CDLL(None, use_errno=True).bind(sock.fileno(), address, len(address)):
        raise OSError(ctypes.get_errno(), "cannot bind")


@kernel
def index_block(data: Array, words: Array, block: int, interface: int, frames: Rows[Frame]) -> int:
    """Index the packets of the block that starts at that byte, and return how many. `words` is `data` as uint32."""
    count = min(int64(words[block // 4 + COUNT]), len(frames))
    at = block + words[block // 4 + FIRST]
    for frame in frames[:count]:
        header = words[at // 4 :]
        frame.time = header[SECONDS] * SECOND + header[NANOSECONDS]
        frame.offset = at + u16(data, at + MAC_BYTE, BIG_ENDIAN)
        frame.captured = header[CAPTURED]
        frame.length = header[LENGTH]
        frame.interface = interface
        frame.vlan = 0
        if header[FLAGS] & VLAN_VALID:
            frame.vlan = header[VLAN]
            frame.length += 4  # the tag was on the wire
        frame.link = _link_of(u16(data, at + HARDWARE_BYTE, BIG_ENDIAN))
        if frame.link == LinkType.RAW:
            _skip_link_header(frame, at + u16(data, at + NETWORK_BYTE, BIG_ENDIAN), be16(data, at + PROTOCOL_BYTE))
        at += header[NEXT]
    return count


@inline
def _skip_link_header(frame: Frame, network_header: int, ethertype: int) -> None:
    size = min(max(network_header - frame.offset, 0), int64(frame.captured))
    frame.offset += size
    frame.captured -= size
    frame.length -= size
    if ethertype not in (ETHERTYPE_IPV4, ETHERTYPE_IPV6):
        frame.link = LinkType.MPLS.value if ethertype in MPLS_ETHERTYPES else KNOWN_NOT_IP
