"""From the sequence of a flow to its verdict."""
