"""Dynamic programming over one profile and one sequence, in natural logarithms.

Column j has four states: a match for each side, an insert and a silent delete. `moves[j, a, b]` scores the
step from its state a to state b: a match or the delete of column j + 1, or its own insert. Column 0 only
begins, in its delete state. A sequence is the start of something longer, so a path may end wherever it emits.

Scores are log-odds against a background in which both sides are equally likely; an insert is that background.
A symbol fits only its own side's match state, so a cell of the trellis needs just three numbers.
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.jit import inline, routine
from trafficd.records import Array

CLIENT_MATCH, SERVER_MATCH, INSERT, DELETE = range(4)  # the states; a match state's number is its side
M, I, D = range(3)  # noqa: E741 - the cell
IMPOSSIBLE = -math.inf
NEGLIGIBLE = 20.0  # a term this far below another adds under 1e-8 to it
SIDE_ODDS = math.log(2)  # of a match state emitting its side


class Trellis(NamedTuple):
    match: Array  # [t, j]: the score of symbol t in column j + 1
    cells: Array  # [t, j, M I D]: the score of t symbols, ending in that state of column j
    path: Array  # [step, (column, state)]

    @staticmethod
    def of(symbols: int, columns: int) -> "Trellis":
        cells = np.zeros((symbols + 1, columns + 1, 3))
        return Trellis(np.zeros((symbols, columns)), cells, np.zeros((symbols + columns, 2), np.int64))


@inline
def combine(a: float, b: float, summing: bool) -> float:
    """The better of two paths (Viterbi), or both together (forward)."""
    high = a if a > b else b
    if summing and abs(a - b) < NEGLIGIBLE:
        return high + math.log1p(math.exp(-abs(a - b)))
    return high


@inline
def _leave(cell: tuple[float, float, float], moves: Array, side: int, state: int, summing: bool) -> float:
    """Every way out of a cell into `state`."""
    emitted = combine(cell[M] + moves[side, state], cell[I] + moves[INSERT, state], summing)
    return combine(emitted, cell[D] + moves[DELETE, state], summing)


@inline
def side_before(sides: Array, t: int) -> int:
    return int(sides[t - 1]) if t else CLIENT_MATCH  # row 0 has no matches, so either will do


@inline
def fill(trellis: Trellis, moves: Array, sides: Array, summing: bool) -> float:
    """The Viterbi score or, when summing, the forward score."""
    match, cells, columns = trellis.match, trellis.cells, len(moves) - 1
    for j in range(columns + 1):
        cells[0, j, M] = cells[0, j, I] = IMPOSSIBLE
        cells[0, j, D] = cells[0, j - 1, D] + moves[j - 1, DELETE, DELETE] if j else 0.0
    for t in range(len(sides)):
        was, side = side_before(sides, t) & 1, sides[t] & 1
        matched = deleted = IMPOSSIBLE
        for j in range(columns + 1):
            before = cells[t, j, M], cells[t, j, I], cells[t, j, D]
            after = matched, _leave(before, moves[j], was, INSERT, summing), deleted
            if j < columns:
                matched = _leave(before, moves[j], was, side, summing) + match[t, j]
                deleted = _leave(after, moves[j], side, DELETE, summing)
            cells[t + 1, j, M], cells[t + 1, j, I], cells[t + 1, j, D] = after
    score = IMPOSSIBLE
    for j in range(columns + 1):
        score = combine(score, combine(cells[len(sides), j, M], cells[len(sides), j, I], summing), summing)
    return score


@routine
def viterbi(trellis: Trellis, moves: Array, sides: Array) -> float:
    return fill(trellis, moves, sides, False)


@routine
def forward(trellis: Trellis, moves: Array, sides: Array) -> float:
    return fill(trellis, moves, sides, True)


@inline
def state_of(kind: int, side: int) -> int:
    return side if kind == M else INSERT if kind == I else DELETE


@routine
def trace(trellis: Trellis, moves: Array, sides: Array) -> int:
    """After `viterbi`, write the best path at the end of `trellis.path`. Returns where it starts."""
    cells, path, t = trellis.cells, trellis.path, len(sides)
    j, kind = 0, I
    for column in range(len(moves)):
        for last in range(D):
            if cells[t, column, last] > cells[t, j, kind]:
                j, kind = column, last
    at = len(path)
    while (t or j) and at:
        state = state_of(kind, side_before(sides, t))
        at -= 1
        path[at, 0], path[at, 1] = j, state
        t -= 0 if kind == D else 1
        j -= 0 if kind == I else 1
        best = IMPOSSIBLE
        for source in range(3):
            score = cells[t, j, source] + moves[j, state_of(source, side_before(sides, t)), state]
            if score > best:
                best, kind = score, source
    return at


@inline
def onward(match: Array, rest: Array, sides: Array, t: int, j: int, kind: int) -> float:
    """The backward score of stepping from column j, t symbols in, to the next state of that kind."""
    last = rest.shape[1] - 1
    if t == len(sides) or (j == last and kind != I):
        return IMPOSSIBLE
    score: float = (
        match[t, j] + rest[t + 1, j + 1, M] if kind == M else rest[t + 1, j, I] if kind == I else rest[t, j + 1, D]
    )
    return score


@routine
def backward(match: Array, rest: Array, moves: Array, sides: Array) -> float:
    """`rest[t, j, kind]` scores all that follows that cell. Returns the same total as `forward`."""
    n = len(sides)
    for j in range(len(moves)):
        rest[n, j, M], rest[n, j, I], rest[n, j, D] = 0.0, 0.0, IMPOSSIBLE
    for t in range(n - 1, -1, -1):
        for j in range(len(moves) - 1, -1, -1):
            for kind in range(3):
                state, total = state_of(kind, side_before(sides, t)), IMPOSSIBLE
                for to in range(3):
                    step = moves[j, state, state_of(to, sides[t])] + onward(match, rest, sides, t, j, to)
                    total = combine(total, step, True)
                rest[t, j, kind] = total
    return rest[0, 0, D]  # type: ignore[no-any-return]
