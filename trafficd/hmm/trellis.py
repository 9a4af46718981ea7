"""Dynamic programming over one profile and one sequence, in natural logarithms (Durbin 5.4).

Column j has four states: a match for each side, an insert and a silent delete. `transitions[j, a, b]` scores the
step from its state a to state b: a match or the delete of column j + 1, or its own insert. Column 0 only
begins, in its delete state. A sequence is the start of something longer, so a path may end wherever it emits.

Scores are log-odds against a background in which both sides are equally likely; an insert is that background.
A symbol fits only its own side's match state, so a cell of the trellis needs just three numbers. This is Viterbi's
recurrence, with s running over a cell's three states. The forward algorithm sums the odds in place of each maximum.

    M[t + 1, j + 1] = match[t, j] + max(cell[t, j, s] + transitions[j, s, the match of symbol t's side])
    I[t + 1, j]     =               max(cell[t, j, s] + transitions[j, s, INSERT])
    D[t, j + 1]     =               max(cell[t, j, s] + transitions[j, s, DELETE])
"""

import math
from typing import NamedTuple

import numpy as np

from trafficd.core.jit import inline, routine
from trafficd.core.rows import Array, aligned_zeros

STATES = 4
CLIENT_MATCH, SERVER_MATCH, INSERT, DELETE = range(STATES)  # a match state's number is its side
MATCHES, GAPS = slice(CLIENT_MATCH, SERVER_MATCH + 1), slice(INSERT, DELETE + 1)  # of an axis of states
M, I, D = range(3)  # noqa: E741 - the kinds of state in a cell
IMPOSSIBLE = -math.inf
NEGLIGIBLE = 20.0  # nats; a term this far below another adds under 1e-8 to it
SIDE_ODDS = math.log(2)  # of a match state emitting its side


class Trellis(NamedTuple):
    """Room for one alignment, reused for the next."""

    match: Array  # [t, j]: the score of symbol t in column j + 1
    cells: Array  # [t, j, M I D]: the score of t symbols, ending in that state of column j
    path: Array  # [step, (column, state)]

    @staticmethod
    def of(symbols: int, columns: int) -> "Trellis":
        """For at most so many symbols and columns."""
        cells = aligned_zeros((symbols + 1, columns + 1, 3))
        return Trellis(aligned_zeros((symbols, columns)), cells, aligned_zeros((symbols + columns, 2), np.int64))


@inline
def is_match(state: int) -> bool:
    return state in (CLIENT_MATCH, SERVER_MATCH)


@inline
def state_of(kind: int, side: int) -> int:
    """The state that M, I or D stands for, when the symbol is from this side."""
    if kind == M:
        return side
    return INSERT if kind == I else DELETE


@inline
def side_before(sides: Array, t: int) -> int:
    """The side of the last of t symbols. Row 0 has no matches, so there either will do."""
    return int(sides[t - 1]) if t else CLIENT_MATCH


@inline
def log_add(a: float, b: float) -> float:
    """log(exp(a) + exp(b))."""
    return _combine(a, b, True)


@inline
def _combine(a: float, b: float, summing: bool) -> float:
    """The better of two paths (Viterbi), or both together (forward)."""
    high = a if a > b else b
    if summing and abs(a - b) < NEGLIGIBLE:
        return high + math.log1p(math.exp(-abs(a - b)))
    return high


@inline
def _leave(cell: tuple[float, float, float], transitions: Array, side: int, state: int, summing: bool) -> float:
    """Every way out of a cell into `state`. The cell's match is that of this side."""
    emitted = _combine(cell[M] + transitions[side, state], cell[I] + transitions[INSERT, state], summing)
    return _combine(emitted, cell[D] + transitions[DELETE, state], summing)


@inline
def _fill(trellis: Trellis, transitions: Array, sides: Array, summing: bool) -> float:
    """Fill the cells by the recurrence, given `trellis.match`, and return the score of the whole sequence."""
    match, cells, columns = trellis.match, trellis.cells, len(transitions) - 1
    for j in range(columns + 1):
        cells[0, j, M] = cells[0, j, I] = IMPOSSIBLE
        cells[0, j, D] = cells[0, j - 1, D] + transitions[j - 1, DELETE, DELETE] if j else 0.0
    for t in range(len(sides)):
        last_side, side = side_before(sides, t) & 1, sides[t] & 1  # the masks show the compiler that they are small
        matched = deleted = IMPOSSIBLE  # into column j, from the one before
        for j in range(columns + 1):
            before = cells[t, j, M], cells[t, j, I], cells[t, j, D]
            after = matched, _leave(before, transitions[j], last_side, INSERT, summing), deleted
            if j < columns:
                matched = _leave(before, transitions[j], last_side, side, summing) + match[t, j]
                deleted = _leave(after, transitions[j], side, DELETE, summing)
            cells[t + 1, j, M], cells[t + 1, j, I], cells[t + 1, j, D] = after
    score, n = IMPOSSIBLE, len(sides)
    for j in range(columns + 1):
        score = _combine(score, _combine(cells[n, j, M], cells[n, j, I], summing), summing)
    return score


@routine
def viterbi(trellis: Trellis, transitions: Array, sides: Array) -> float:
    """The score of the best path."""
    return _fill(trellis, transitions, sides, False)


@routine
def forward(trellis: Trellis, transitions: Array, sides: Array) -> float:
    """The score of all paths together."""
    return _fill(trellis, transitions, sides, True)


@routine
def traceback(trellis: Trellis, transitions: Array, sides: Array) -> int:
    """After `viterbi`, write the best path at the end of `trellis.path`. Returns where it starts."""
    cells, path, t = trellis.cells, trellis.path, len(sides)
    j, kind = 0, I
    for column in range(len(transitions)):
        for emitting in (M, I):
            if cells[t, column, emitting] > cells[t, j, kind]:
                j, kind = column, emitting

    at = len(path)
    while (t > 0 or j > 0) and at > 0:
        state = state_of(kind, side_before(sides, t))
        at -= 1
        path[at, 0], path[at, 1] = j, state
        if kind != D:
            t -= 1
        if kind != I:
            j -= 1
        best = IMPOSSIBLE
        for source in (M, I, D):
            score = cells[t, j, source] + transitions[j, state_of(source, side_before(sides, t)), state]
            if score > best:
                best, kind = score, source
    return at


@inline
def score_onward(match: Array, rest: Array, sides: Array, t: int, j: int, kind: int) -> float:
    """The backward score of stepping from column j, t symbols in, to the next state of that kind."""
    is_last_column = j == rest.shape[1] - 1
    if t == len(sides) or (is_last_column and kind != I):
        return IMPOSSIBLE
    if kind == M:
        return float(match[t, j] + rest[t + 1, j + 1, M])
    if kind == I:
        return float(rest[t + 1, j, I])
    return float(rest[t, j + 1, D])


@routine
def backward(match: Array, rest: Array, transitions: Array, sides: Array) -> float:
    """The backward algorithm: `rest[t, j, kind]` scores all that follows that cell. Returns the same as `forward`."""
    n = len(sides)
    for j in range(len(transitions)):
        rest[n, j, M] = rest[n, j, I] = 0.0
        rest[n, j, D] = IMPOSSIBLE
    for t in range(n - 1, -1, -1):
        for j in range(len(transitions) - 1, -1, -1):
            for kind in range(3):
                state, total = state_of(kind, side_before(sides, t)), IMPOSSIBLE
                for to in range(3):
                    step = transitions[j, state, state_of(to, sides[t])] + score_onward(match, rest, sides, t, j, to)
                    total = log_add(total, step)
                rest[t, j, kind] = total
    return float(rest[0, 0, D])
