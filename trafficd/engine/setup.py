"""All that decides what a pipeline says."""

from dataclasses import dataclass

from trafficd.anomaly.baseline import Baseline
from trafficd.classify.model import Model
from trafficd.config import Config
from trafficd.core.ports import PortMap
from trafficd.protocols import WITH_PORTS


@dataclass(frozen=True)
class Setup:
    """The settings, model and baseline. A reload replaces all three at once."""

    config: Config
    model: Model
    baseline: Baseline
    ports: PortMap  # of the settings and the model together

    @staticmethod
    def of(config: Config, model: Model, baseline: Baseline) -> "Setup":
        classes_on = {proto: model.classes_on(proto) for proto in WITH_PORTS}
        return Setup(config, model, baseline, PortMap(model.classes, classes_on, config.site_ports()))

    @staticmethod
    def load(config: Config, model: Model | None = None) -> "Setup":
        """With the files that the settings name, unless a model is given."""
        return Setup.of(config, model or Model.load(config.model), Baseline.load(config.baseline))
