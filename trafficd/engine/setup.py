"""All that decides what a pipeline says."""

from dataclasses import dataclass

from trafficd.anomaly.baseline import Baseline
from trafficd.classify.model import Model
from trafficd.config import Config


@dataclass(frozen=True)
class Setup:
    """The settings, model and baseline. A reload replaces all three at once."""

    config: Config
    model: Model
    baseline: Baseline

    @staticmethod
    def load(config: Config, model: Model | None = None) -> "Setup":
        """With the files that the settings name, unless a model is given."""
        return Setup(config, model or Model.load(config.model), Baseline.load(config.baseline))
