"""Row types, in Python, in kernels and for mypy."""

import re
import subprocess
import sys
from typing import Annotated

import numba
import numpy as np
from running import ROOT

from trafficd.core.rows import Float32, Int16, Int64, Pair, Part, Row, UInt8, Vector, concatenate, take
from trafficd.flows.entry import FlowEntry


class Inner(Row):
    size: Int64  # numpy's scalars have a `size` of their own
    pair: Pair[Int16]


class Derived(Inner):
    ring: Annotated[Vector[Float32], 3]


class Outer(Row):
    flag: UInt8
    inner: Part[Inner]


def test_fields_are_laid_out_as_in_c():
    assert {name: offset for name, (_, offset) in Derived.DTYPE.fields.items()} == {"size": 0, "pair": 8, "ring": 12}
    assert (Outer.DTYPE.fields["inner"][1], Outer.DTYPE.itemsize) == (8, 24)
    assert FlowEntry.DTYPE.itemsize == 320


def test_small_arrays_share_no_cache_line():
    arrays = [Inner.zeros(1) for _ in range(50)]
    assert {array.ctypes.data % 128 for array in arrays} == {0}


def test_python_and_kernels_change_the_same_memory():
    @numba.njit
    def double(row):
        row.size *= 2

    rows = Inner.zeros(3)
    rows[1].size = 21
    double(rows[1])
    assert rows[Inner.size].tolist() == [0, 42, 0]
    assert take(concatenate([rows, rows]), np.array([4]))[0].size == 42


def test_mypy_checks_the_names_of_fields():
    code = """
from trafficd.core.flows import FlowRow
from trafficd.core.packets import Packet
rows = FlowRow.zeros(1)
rows[0].start + rows[FlowRow.end].sum()
rows[0].strat  # wrong
rows[FlowRow.strat]  # wrong
rows["start"]  # wrong
rows[Packet.clock]  # wrong
"""
    options = ["--config-file=", "--cache-dir=/dev/null", "--ignore-missing-imports", "--follow-imports=silent"]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *options, "-c", code], cwd=ROOT, capture_output=True, text=True
    )
    wrong = {str(number) for number, line in enumerate(code.splitlines(), 1) if line.endswith("# wrong")}
    assert set(re.findall(r"<string>:(\d+): error", done.stdout)) == wrong, done.stdout
