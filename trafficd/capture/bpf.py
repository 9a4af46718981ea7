"""Classic BPF: compiled by libpcap through scapy, and run by the kernel for interfaces or here for captures.

The machine is that of McCanne and Jacobson, "The BSD Packet Filter" (1993): an accumulator A, an index register X and
sixteen words of scratch memory, all of 32 bits. The opcodes are those of linux/filter.h.
"""

import ctypes
import functools
import logging
from collections.abc import Iterator
from typing import cast

import numpy as np

from trafficd.core.bits import LOW_32, be16, be32, u8
from trafficd.core.errors import InputError
from trafficd.core.frames import FILTERED_OUT, SUPPORTED_LINKS, Frame, FrameBatch, LinkType, Source, Watermark
from trafficd.core.jit import int64, parser, parser_kernel
from trafficd.core.rows import Array, Row, Rows, UInt8, UInt16, UInt32, copy

LD, LDX, ST, STX, ALU, JMP, RET, MISC = range(8)  # an opcode's low three bits
IMMEDIATE, ABSOLUTE, INDEXED, MEMORY, LENGTH, HEADER_LENGTH = range(6)  # a load's high three
ADD, SUB, MUL, DIV, OR, AND, LSH, RSH, NEG, MOD, XOR = range(11)  # an operation's high four
ALWAYS, EQUAL, GREATER, AT_LEAST, ANY_BITS = range(5)  # a jump's high four
FROM_X, FROM_A, TO_A = 0x08, 0x10, 0x80  # bits of an operation or jump, of a return, and of a transfer
SCRATCH_WORDS = 16
PAST_THE_END = -1

# BSD's loopback names IPv6 by a number that differs between systems, and libpcap knows only its own system's. So the
# filter is run on the IP packet, which starts so many bytes in.
IP_OFFSETS: dict[int, int] = {LinkType.NULL: 4, LinkType.LOOP: 4}
AS_RAW_IP = (*IP_OFFSETS, LinkType.RAW, LinkType.DLT_RAW_OPENBSD)


class Instruction(Row):
    """`struct sock_filter`."""

    code: UInt16
    if_true: UInt8  # instructions that a jump skips
    if_false: UInt8
    k: UInt32  # the constant operand


@functools.cache
def compile_filter(expression: str, link: int = LinkType.ETHERNET) -> Rows[Instruction]:
    """The program for an expression in tcpdump's language."""
    logging.getLogger("scapy").setLevel(logging.ERROR)
    from scapy.arch import common  # here, since scapy is slow to import
    from scapy.error import Scapy_Exception

    try:
        program = common.compile_filter(expression, linktype=LinkType.DLT_RAW if link in AS_RAW_IP else link)
    except (ImportError, OSError) as error:
        raise InputError("filter", "it needs libpcap; install that with `apt install libpcap0.8`") from error
    except (Scapy_Exception, UnicodeError) as error:
        cause = f"{expression!r} is not valid for link type {link}; see `man pcap-filter`"
        raise InputError("filter", cause) from error
    code = ctypes.string_at(program.bf_insns, program.bf_len * Instruction.DTYPE.itemsize)
    return moved(cast(Rows[Instruction], np.frombuffer(code, Instruction.DTYPE)), IP_OFFSETS.get(link, 0))


def moved(program: Rows[Instruction], offset: int) -> Rows[Instruction]:
    """The same program, for packets that start so many bytes further on."""
    program = copy(program)
    codes = program[Instruction.code]
    reads_packet = np.isin(codes & 7, (LD, LDX)) & np.isin(codes >> 5, (ABSOLUTE, INDEXED, HEADER_LENGTH))
    program[Instruction.k][reads_packet] += np.uint32(offset & LOW_32)
    return program


def filtered(source: Source, expression: str | None) -> Iterator[FrameBatch | Watermark]:
    """The same frames, those that the filter turns away being marked to be skipped."""
    scratch = np.zeros(SCRATCH_WORDS, np.int64)
    for item in source:
        if expression and isinstance(item, FrameBatch):
            for link in SUPPORTED_LINKS.intersection(np.flatnonzero(np.bincount(item.frames[Frame.link])).tolist()):
                _filter(compile_filter(expression, int(link)), int(link), item.data, item.frames, scratch)
        yield item


@parser_kernel
def _filter(program: Rows[Instruction], link: int, data: Array, frames: Rows[Frame], scratch: Array) -> None:
    for frame in frames:
        captured = data[frame.offset : frame.offset + frame.captured]
        if frame.link == link and not _accepts(program, captured, frame.length, scratch):
            frame.link = FILTERED_OUT


@parser
def _accepts(program: Rows[Instruction], frame: Array, length: int, scratch: Array) -> bool:
    """Run the program. As in the kernel, a load past the end or a division by zero rejects the frame."""
    a = x = counter = 0
    while True:
        instruction = program[counter]
        counter += 1
        code, k = int64(instruction.code), int64(instruction.k)
        kind, operation = code & 7, code >> 4
        operand = x if code & FROM_X else k
        if kind in (LD, LDX):
            value = _load(code, k, x, frame, length, scratch)
            if value == PAST_THE_END:
                return False
            if kind == LD:
                a = value
            else:
                x = value
        elif kind == ST:
            scratch[k] = a
        elif kind == STX:
            scratch[k] = x
        elif kind == ALU:
            if operation in (DIV, MOD) and operand == 0:
                return False
            a = _calculate(operation, a, operand) & LOW_32
        elif kind == JMP:
            if operation == ALWAYS:
                counter += k
            else:
                counter += instruction.if_true if _holds(operation, a, operand) else instruction.if_false
        elif kind == RET:
            return bool(a if code & FROM_A else k)
        elif code & TO_A:
            a = x
        else:
            x = a


@parser
def _load(code: int, k: int, x: int, frame: Array, length: int, scratch: Array) -> int:
    """The value that a load asks for, or `PAST_THE_END`."""
    mode = code >> 5
    if mode == IMMEDIATE:
        return k
    if mode == MEMORY:
        return int64(scratch[k])
    if mode == LENGTH:
        return length
    size = 4 >> ((code >> 3) & 3)
    at = k + x if mode == INDEXED else k
    if at + size > len(frame):
        return PAST_THE_END
    if mode == HEADER_LENGTH:  # of IPv4
        return (u8(frame, at) & 15) * 4
    if size == 4:
        return be32(frame, at)
    return be16(frame, at) if size == 2 else u8(frame, at)


@parser
def _holds(test: int, a: int, b: int) -> bool:
    if test == EQUAL:
        return a == b
    if test == GREATER:
        return a > b
    if test == AT_LEAST:
        return a >= b
    return (a & b) != 0


@parser
def _calculate(operation: int, a: int, b: int) -> int:
    if operation == ADD:
        return a + b
    if operation == SUB:
        return a - b
    if operation == MUL:
        return a * b
    if operation == DIV:
        return a // b
    if operation == MOD:
        return a % b
    if operation == OR:
        return a | b
    if operation == AND:
        return a & b
    if operation == XOR:
        return a ^ b
    if operation == NEG:
        return -a
    if b >= 32:
        return 0
    return a << b if operation == LSH else a >> b
