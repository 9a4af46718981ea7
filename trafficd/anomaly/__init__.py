"""From events and labelled flows to alerts. `engine` is what the pipeline calls.

An *alarm* is an alert that the HMMs of normal traffic raise: events become symbols of `streams`, the `detector`
scores those against a `baseline`, `naming` chooses a kind, and `incidents` merges the repeats.
A *notice* is an alert that comes from a plain rule: `beacons`, `wrong_ports`, or a change in the inventory.
"""
