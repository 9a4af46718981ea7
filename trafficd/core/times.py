"""Time is in whole nanoseconds, and comes from packets, so that a replay gives what the live run gave.

A *time* is a time of day, counted from the Unix epoch, as the capture has it. A *clock* is a reading of
`decode.clock.Clock`, which follows the times but never runs backwards. Records show times; timers use the clock.
"""

from datetime import UTC, datetime, timedelta

SECOND = 1_000_000_000
MILLISECOND = SECOND // 1000
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def to_datetime(time: int) -> datetime:
    """In UTC, cut to microseconds."""
    return datetime.fromtimestamp(0, UTC) + timedelta(microseconds=time // 1000)
