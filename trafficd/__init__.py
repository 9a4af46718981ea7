"""Names the protocol of each TCP and UDP flow without reading payload. `docs/python.md` has examples."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trafficd.api import Flow, Replay
    from trafficd.classify.classifier import Classifier, Verdict
    from trafficd.classify.model import Model
    from trafficd.core.errors import InputError

__all__ = ["Classifier", "Flow", "InputError", "Model", "Replay", "Verdict"]
_MODULES = {
    "Classifier": "classify.classifier",
    "Verdict": "classify.classifier",
    "Model": "classify.model",
    "InputError": "core.errors",
    "Flow": "api",
    "Replay": "api",
}


def __getattr__(name: str) -> object:
    """Imported on first use, so that `trafficd --help` need not wait for numba."""
    if name not in _MODULES:
        raise AttributeError(f"module 'trafficd' has no attribute {name!r}")
    return getattr(importlib.import_module(f"trafficd.{_MODULES[name]}"), name)
