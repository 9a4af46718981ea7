"""From frames to the header fields of packets, and the clock that their times drive."""
