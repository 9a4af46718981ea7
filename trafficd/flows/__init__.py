"""From packets to flows, their sequences of sizes and gaps, and events for the anomaly detector.

`table` is what Python calls. `tracking` takes in a packet, `timers` ends flows, and the rest serve those two.
"""
