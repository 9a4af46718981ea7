"""A trained model: a submodel for each kind of flow that it has learnt."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, BinaryIO

import msgspec
from msgspec import Meta

from trafficd.classify.submodel import MAX_CLASSES, Submodel, SubmodelHeader
from trafficd.core.display import display_name
from trafficd.core.sequences import FlowKind
from trafficd.storage.archive import Format, require
from trafficd.storage.paths import shipped

SHIPPED_MODEL = shipped("profiles/default.npz")
KINDS = {display_name(kind): kind for kind in FlowKind}  # by their names in the file


class Header(msgspec.Struct):
    """The JSON part of the file."""

    submodels: Annotated[dict[str, SubmodelHeader], Meta(min_length=1)]  # by kind, which is also their arrays' prefix
    training: dict[str, Any]


class EarlierHeader(SubmodelHeader, kw_only=True):
    """Versions 1 and 2 had one submodel, for TCP, with no second pass."""

    training: dict[str, Any]


FORMAT = Format("model", 3, Header)


@dataclass(frozen=True)
class Model:
    """All that a `Classifier` needs."""

    submodels: dict[FlowKind, Submodel]
    training: dict[str, Any]  # how it came about

    @cached_property
    def classes(self) -> list[str]:
        """Of all its submodels. Verdicts are numbered by this list."""
        return sorted({name for submodel in self.submodels.values() for name in submodel.classes})

    def classes_on(self, proto: int) -> set[str]:
        """Those that a flow of this transport can be."""
        return {name for kind, submodel in self.submodels.items() if kind.proto == proto for name in submodel.classes}

    @property
    def packet_cap(self) -> int:
        """The data packets that are read of a flow."""
        return max(submodel.packet_cap for submodel in self.submodels.values())

    @property
    def profiles(self) -> int:
        """How many it has in all."""
        return sum(len(submodel.bank.priors) for submodel in self.submodels.values())

    def save(self, path: Path) -> None:
        """Write it atomically, in the newest format."""
        named = {display_name(kind): submodel for kind, submodel in self.submodels.items()}
        arrays = {f"{kind}.{name}": array for kind, part in named.items() for name, array in part.arrays().items()}
        FORMAT.save(path, Header({kind: part.header() for kind, part in named.items()}, self.training), arrays)

    @staticmethod
    def load(path: Path | str | None = None) -> "Model":
        """The model in a file, or the one that comes with trafficd."""
        path = Path(path or SHIPPED_MODEL)
        with path.open("rb") as file:
            return Model.read(file, path)

    @staticmethod
    def read(file: BinaryIO, name: object) -> "Model":
        """The model in an open file of any version, whose name is for messages."""
        with FORMAT.open(file, name) as stored:
            if stored.version < 3:
                earlier = stored.header_as(EarlierHeader)
                submodel = Submodel.read_earlier(earlier, earlier.training, stored.array)
                return Model({FlowKind.TCP: submodel}, earlier.training)
            header = stored.header
            require(header.submodels.keys() <= KINDS.keys(), "submodels")
            submodels = {
                KINDS[kind]: Submodel.read(part, stored.under(f"{kind}.").array)
                for kind, part in header.submodels.items()
            }
            model = Model(submodels, header.training)
            require(len(model.classes) <= MAX_CLASSES, "classes")
            return model
