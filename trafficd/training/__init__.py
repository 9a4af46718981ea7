"""Making models and baselines, and scoring them.

`sources` reads labelled `examples`; `trainer` makes a model of them by the `recipe`, and `calibration` fits what needs
held-out flows; `evaluation` scores it, and `tuning` searches for its settings. `baseline` learns normal traffic.
"""
