"""Plain twins of the compiled algorithms, in probabilities. They import nothing that they check."""

import numpy as np

INSERT, DELETE = 2, 3


def steps(transitions, odds, column, state, side, codes):
    """(column, state, factor) for each step that leaves a state, the factor holding any emission of the symbol."""
    row = transitions[column, state]
    yield column, INSERT, row[INSERT]
    if column < len(odds):
        yield column + 1, side, row[side] * 2 * np.prod(odds[column, codes])
        yield column + 1, DELETE, row[DELETE]


def paths(transitions, odds, sides, codes, column=0, state=DELETE):
    """Every path and its odds."""
    if len(sides) == 0:
        yield [], 1.0
        return
    for to_column, to_state, factor in steps(transitions, odds, column, state, sides[0], codes[0]):
        used = int(to_state != DELETE)
        for rest, rest_odds in paths(transitions, odds, sides[used:], codes[used:], to_column, to_state):
            yield [(to_column, to_state), *rest], factor * rest_odds


def dynamic(transitions, odds, sides, codes, combine):
    """Viterbi with `max`, forward with `sum`."""
    table = np.zeros((len(sides) + 1, len(odds) + 1, 4))
    table[0, 0, DELETE] = 1
    for t, column, state in np.ndindex(len(sides), len(odds) + 1, 4):
        for to_column, to_state, factor in steps(transitions, odds, column, state, sides[t], codes[t]):
            cell = t + (to_state != DELETE), to_column, to_state
            table[cell] = combine([table[cell], table[t, column, state] * factor])
    return np.log(combine(table[-1].ravel()))


def expected_counts(transitions, odds, sides, codes):
    every = list(paths(transitions, odds, sides, codes))
    total = sum(path_odds for _, path_odds in every)
    moves, emissions = np.zeros_like(transitions), np.zeros_like(odds)
    for path, path_odds in every:
        t, before = 0, (0, DELETE)
        for column, state in path:
            moves[*before, state] += path_odds / total
            if state < INSERT:
                np.add.at(emissions[column - 1], codes[t], path_odds / total)
            t, before = t + (state != DELETE), (column, state)
    return moves, emissions


def sample(transitions, probabilities, sides_of, background, length, rng):
    """A sequence of (side, codeword) from a profile of one stream."""
    column, state, symbols = 0, DELETE, []
    while len(symbols) < length:
        state = rng.choice(4, p=transitions[column, state])
        column += state != INSERT
        if state != DELETE:
            side = rng.integers(2) if state == INSERT else state
            weights = (background if state == INSERT else probabilities[column - 1]) * (sides_of == side)
            symbols.append((side, rng.choice(len(weights), p=weights)))
    return symbols
