"""Stage 4: from the sequence of a flow to its verdict."""
