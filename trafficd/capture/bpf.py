"""Classic BPF: compiled by libpcap through scapy, and run by the kernel for interfaces or here for captures."""

import ctypes
import functools
import logging
from collections.abc import Iterable, Iterator

import numpy as np

from trafficd.bits import LOW_32, be16, be32, u8
from trafficd.capture.layers import ETHERNET, FILTERED_OUT, RAW_IP
from trafficd.files import InputError
from trafficd.jit import parser, parser_kernel, wide
from trafficd.records import Array, Batch, Horizon, row

INSTRUCTION = row(code="u2", if_true="u1", if_false="u1", k="u4")

LD, LDX, ST, STX, ALU, JMP, RET, MISC = range(8)  # an opcode's low three bits
IMMEDIATE, ABSOLUTE, INDEXED, MEMORY, LENGTH, HEADER_LENGTH = range(6)  # a load's high three
ADD, SUB, MUL, DIV, OR, AND, LSH, RSH, NEG, MOD, XOR = range(11)  # an operation's high four
ALWAYS, EQUAL, GREATER, AT_LEAST, ANY_BITS = range(5)
FROM_X, FROM_A, TO_A = 0x08, 0x10, 0x80
DLT_RAW = 12


@functools.cache
def compile_filter(expression: str, link: int = ETHERNET) -> Array:
    logging.getLogger("scapy").setLevel(logging.ERROR)
    from scapy.arch import common
    from scapy.error import Scapy_Exception

    try:
        program = common.compile_filter(expression, linktype=DLT_RAW if link == RAW_IP else link or 0)
    except (ImportError, OSError) as error:
        raise InputError("filter", "it needs libpcap; install that with `apt install libpcap0.8`") from error
    except (Scapy_Exception, UnicodeError) as error:
        raise InputError(
            "filter", f"{expression!r} is not valid for link type {link}; see `man pcap-filter`"
        ) from error
    return np.frombuffer(
        bytearray(ctypes.string_at(program.bf_insns, program.bf_len * INSTRUCTION.itemsize)), INSTRUCTION
    )


def filtered(source: Iterable[Batch | Horizon], expression: str | None) -> Iterator[Batch | Horizon]:
    """The same frames, those that the filter turns away being marked to be skipped."""
    memory = np.zeros(16, np.int64)
    for item in source:
        if expression and isinstance(item, Batch):
            for link in np.flatnonzero(np.bincount(item.frames["link"])).tolist():
                _filter(compile_filter(expression, link), link, item.data, item.frames, memory)
        yield item


@parser_kernel
def _filter(program: Array, link: int, data: Array, frames: Array, memory: Array) -> None:
    for frame in frames:
        if frame.link == link and not _run(
            program, data[frame.offset : frame.offset + frame.captured], frame.length, memory
        ):
            frame.link = FILTERED_OUT


@parser
def _run(program: Array, frame: Array, length: int, memory: Array) -> bool:
    a = x = counter = 0
    while True:
        instruction = program[counter]
        code, k = wide(instruction.code), wide(instruction.k)
        kind, operand = code & 7, x if code & FROM_X else k
        counter += 1
        if kind in (LD, LDX):
            value = _load(code, k, x, frame, length, memory)
            if value < 0:
                return False
            a, x = (value, x) if kind == LD else (a, value)
        elif kind in (ST, STX):
            memory[k] = a if kind == ST else x
        elif kind == ALU:
            if code >> 4 in (DIV, MOD) and operand == 0:
                return False
            a = _calculate(code >> 4, a, operand) & LOW_32
        elif kind == JMP:
            test = code >> 4
            holds = (
                a == operand
                if test == EQUAL
                else a > operand
                if test == GREATER
                else a >= operand
                if test == AT_LEAST
                else a & operand != 0
            )
            counter += k if test == ALWAYS else instruction.if_true if holds else instruction.if_false
        elif kind == RET:
            return bool(a if code & FROM_A else k)
        else:
            a = x = x if code & TO_A else a


@parser
def _load(code: int, k: int, x: int, frame: Array, length: int, memory: Array) -> int:
    """Negative if it lies past the end of the frame."""
    mode, size = code >> 5, 4 >> (code >> 3 & 3)
    if mode in (IMMEDIATE, MEMORY, LENGTH):
        return k if mode == IMMEDIATE else memory[k] if mode == MEMORY else length
    at = k + x if mode == INDEXED else k
    if at + size > len(frame):
        return -1
    value = be32(frame, at) if size == 4 else be16(frame, at) if size == 2 else u8(frame, at)
    return (value & 15) * 4 if mode == HEADER_LENGTH else value


@parser
def _calculate(operation: int, a: int, b: int) -> int:
    left, right = (a << b, a >> b) if b < 32 else (0, 0)
    return (a + b, a - b, a * b, a // max(b, 1), a | b, a & b, left, right, -a, a % max(b, 1), a ^ b)[operation]
