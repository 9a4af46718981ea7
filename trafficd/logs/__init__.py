"""Readers of what other tools and people write: Zeek's logs, EVE, Snort's alerts and CSV. Each format is parsed once.

The parsers of single lines raise `ValueError`, and their callers add the file and the line.
"""
