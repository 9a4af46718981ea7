"""Every setting, with its default and its range. `configs/trafficd.yaml` says what each one means."""

import ipaddress
import re
import socket
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, field

from trafficd.core.errors import InputError

MAX_FILE_SIZE = 1 << 20  # bytes; the file with every key and its comment has 3 kB
MAX_VALUES = 500_000  # in a settings file, once its aliases are written out: as many as that size could hold
MAX_PACKET_CAP = 255  # data packets read of a flow; each takes 24 bytes in every open flow
MAX_LENGTH = 64  # units read of a flow; a gapped score costs the square of this
MAX_CODEWORDS, MAX_EXACT_SIZES = 1024, 20_000  # all channels' codewords must be numbered in 16 bits
MAX_HIDDEN_UNITS = 1024  # of the second pass; each costs 25 kB of its table, and time on every doubtful flow
MAX_WORKERS = 64  # far more than the one thread that decodes can feed

_PORT_RANGE = re.compile(r"(?:(?P<before>[a-z]+)/)?(?P<low>\d{1,9})(?:-(?P<high>\d{1,9}))?(?:/(?P<after>[a-z]+))?")

# Each has a signature in `anomaly.alerts.SIGNATURES`.
AlertKind = Literal[
    "land",
    "ping-of-death",
    "syn-flood",
    "ping-flood",
    "smurf",
    "udp-flood",
    "port-scan",
    "host-sweep",
    "header-anomaly",
    "beacon",
    "wrong-port",
    "service-changed",
]
FeatureName = Literal["size", "gap", "head", "tail", "joint"]
Text = Annotated[str, Meta(pattern=r"^[^\x00]*$")]  # the system's calls take no NUL
Seconds = Annotated[int, Meta(ge=1, le=365 * 86400)]
Share = Annotated[float, Meta(ge=0, le=1)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A group of settings. It cannot be changed, and a misspelt key is an error."""


class Timeouts(Section, frozen=True):
    """`flows.timeouts`: how long a flow may be silent, and the period of the records of one that goes on."""

    opening: Seconds = 70
    established: Seconds = 2000  # heartbeats may be half an hour apart
    closed: Seconds = 30
    datagram: Seconds = 60
    active: Seconds = 3600


class FlowSettings(Section, frozen=True):
    """`flows`: the flow table."""

    capacity: Annotated[int, Meta(ge=16, le=1 << 26)] = 1_000_000
    key_by_tag: bool = False
    timeouts: Timeouts = field(default_factory=Timeouts)


class ClassifierSettings(Section, frozen=True):
    """`classifier`: how a trained model is applied."""

    scoring: Literal["viterbi", "forward"] = "viterbi"
    exhaustive: bool = False
    min_confidence: Share | None = None


class TrainingSettings(Section, frozen=True):
    """`training`: how a model is made."""

    unit: Literal["burst", "packet"] = "burst"
    length: Annotated[int, Meta(ge=2, le=MAX_LENGTH)] = 12
    packet_cap: Annotated[int, Meta(ge=2, le=MAX_PACKET_CAP)] = 48
    features: Annotated[tuple[FeatureName, ...], Meta(min_length=1, max_length=4)] = ("size", "gap", "head", "tail")
    positions: dict[FeatureName, tuple[Annotated[int, Meta(ge=1, le=MAX_LENGTH)], ...]] = {}
    codewords: Annotated[int, Meta(ge=2, le=MAX_CODEWORDS)] = 256
    exact_sizes: Annotated[int, Meta(ge=0, le=MAX_EXACT_SIZES)] = 6000
    smoothing: bool = True
    gapped: bool = True
    surgery: bool = True
    max_profiles: Annotated[int, Meta(ge=1, le=4096)] = 1024
    discriminative_rounds: Annotated[int, Meta(ge=0, le=100)] = 25
    hidden_units: Annotated[int, Meta(ge=0, le=MAX_HIDDEN_UNITS)] = 64
    augment: bool = True
    rejection: Share = 0.7
    seed: Annotated[int, Meta(ge=0, le=2**32 - 1)] = 0


class Suppression(Section, frozen=True):
    """One rule of `anomaly.suppress`."""

    kind: AlertKind | None = None
    network: str | None = None

    def __post_init__(self) -> None:
        if self.network is not None:
            ipaddress.ip_network(self.network, strict=False)
        elif self.kind is None:
            raise ValueError("give a `kind`, a `network` or both")


class AnomalySettings(Section, frozen=True):
    """`anomaly`: alerts, and the learning of baselines."""

    enabled: bool = True
    name_attacks: bool = True
    suppress: tuple[Suppression, ...] = ()
    streams: Annotated[int, Meta(ge=64, le=1 << 22)] = 1 << 15
    trainer: Literal["baum-welch", "ant-colony"] = "baum-welch"
    quantile: Annotated[float, Meta(ge=0, le=0.1)] = 0.001


class CaptureSettings(Section, frozen=True):
    """`capture`: the sockets of live interfaces."""

    promiscuous: bool = True
    snap_length: Annotated[int, Meta(ge=54, le=2048)] = 192
    ring_megabytes: Annotated[int, Meta(ge=1, le=2047)] = 64


class MetricsSettings(Section, frozen=True):
    """`metrics`: Prometheus's endpoint."""

    enabled: bool = True
    address: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=1, le=65535)] = 10987


class Config(Section, frozen=True):
    """The whole settings file."""

    interfaces: tuple[Text, ...] = ()
    filter: Text | None = None
    model: Text | None = None
    baseline: Text | None = None
    inventory: Text | None = None
    sample: Text | None = None
    eve: Text | None = None
    fast: Text | None = None
    host: Annotated[str, Meta(max_length=255)] | None = None
    label_records: bool | None = None
    stats_interval: Seconds = 10
    workers: Annotated[int, Meta(ge=1, le=MAX_WORKERS)] = 1
    ports: dict[str, int | str | tuple[int | str, ...]] = {}
    capture: CaptureSettings = field(default_factory=CaptureSettings)
    metrics: MetricsSettings = field(default_factory=MetricsSettings)
    flows: FlowSettings = field(default_factory=FlowSettings)
    classifier: ClassifierSettings = field(default_factory=ClassifierSettings)
    anomaly: AnomalySettings = field(default_factory=AnomalySettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)

    def __post_init__(self) -> None:
        self.site_ports()

    def site_ports(self) -> list[tuple[str, str, range]]:
        """The setting `ports`, as (protocol, transport, ports). Raises `ValueError` if it cannot be read."""
        listed = []
        for name, entries in self.ports.items():
            text = " ".join(map(str, entries)) if isinstance(entries, tuple) else str(entries)
            try:
                listed += [(name, transport, ports) for transport, ports in _parse_ports(text)]
            except ValueError as error:
                raise ValueError(f"ports.{name}: {error}") from error
        return listed

    @property
    def hostname(self) -> str:
        """The name in each record."""
        return self.host or socket.gethostname()


PATH_KEYS = ("model", "baseline", "inventory", "sample", "eve", "fast")  # the settings that name files


def load_config(file: Path | None, **flags: object) -> Config:
    """The defaults, changed by the file if there is one, and then by the flags that were given."""
    given = {key: str(value) if isinstance(value, Path) else value for key, value in flags.items() if value}
    return msgspec.structs.replace(_read_file(file) if file else Config(), **given)


def as_path(setting: str | None) -> Path | None:
    """One of the `PATH_KEYS`, or None if it is empty."""
    return Path(setting) if setting else None


def _parse_ports(text: str) -> Iterator[tuple[str, range]]:
    """The transports and ports in a list such as "8080, 9000-9010/tcp, udp/53". A bare port is of both transports."""
    for entry in re.sub(r" ?([-/]) ?", r"\1", " ".join(text.lower().replace(",", " ").split())).split():
        found = _PORT_RANGE.fullmatch(entry)
        if not found or (found["before"] and found["after"]):
            raise ValueError(f"`{entry}` is no port; write them as 8080, 9000-9010 or 5000/udp")
        low, high, named = int(found["low"]), int(found["high"] or found["low"]), found["before"] or found["after"]
        if not 1 <= low <= high < 1 << 16:
            raise ValueError(f"`{entry}` is not within 1 to 65535, the lower first")
        if named not in (None, "tcp", "udp"):
            raise ValueError(f"`{entry}` is of neither TCP nor UDP")
        for transport in [named] if named else ["tcp", "udp"]:
            yield transport, range(low, high + 1)


def _read_file(path: Path) -> Config:
    """Paths in the file start from its folder."""
    try:
        config = msgspec.convert(_parse(path), Config, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(path, _reworded(error)) from error
    named = {key: value for key in PATH_KEYS if (value := getattr(config, key)) not in (None, "-")}
    try:
        named = {key: str(path.parent / Path(value).expanduser()) for key, value in named.items()}
    except RuntimeError as error:
        raise InputError(path, "a path starts with ~, but there is no such home folder") from error
    return msgspec.structs.replace(config, **named)


def _reworded(error: msgspec.ValidationError) -> str:
    """msgspec says "cause - at `$.flows.capacity`"; we say "flows.capacity: cause"."""
    cause, _, place = str(error).partition(" - at ")
    cause = cause.replace("Object contains unknown field", "there is no setting").replace("enum value", "value")
    key = re.sub(r"[`$]", "", place).lstrip(".")
    return f"{key}: {cause}" if place else cause


def _parse(path: Path) -> object:
    """The file's YAML as plain data."""
    import yaml  # here, so that a run without a settings file does not wait for it

    class Loader(yaml.SafeLoader):
        """Safe YAML, made strict about keys and about what aliases expand to."""

        def construct_document(self, node: yaml.Node) -> object:
            """Aliases of aliases can make a few lines stand for billions of values, or for no end of them."""
            unvisited, count = [node], 1
            while unvisited:
                if isinstance(parent := unvisited.pop(), yaml.CollectionNode):
                    is_mapping = isinstance(parent, yaml.MappingNode)
                    children = [part for pair in parent.value for part in pair] if is_mapping else parent.value
                    unvisited += children
                    count += len(children)
                if count > MAX_VALUES:
                    raise InputError(path, f"its aliases expand to more than {MAX_VALUES:,} values, which is the limit")
            return super().construct_document(node)

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[object, object]:
            """A key given twice is an error, and one left empty keeps its default."""
            seen = set()
            for key, _ in node.value:
                if not isinstance(key, yaml.ScalarNode):
                    raise yaml.MarkedYAMLError(problem="a key must be a plain name", problem_mark=key.start_mark)
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"`{key.value}` is set twice", problem_mark=key.start_mark)
                seen.add(key.value)
            return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}

    with path.open("rb") as file:
        text = file.read(MAX_FILE_SIZE + 1)
    if len(text) > MAX_FILE_SIZE:
        raise InputError(path, "too large for a settings file")
    try:
        settings = yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        raise InputError(path, f"{line}not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(path, "not a YAML settings file in UTF-8 or UTF-16") from error
    if not isinstance(settings, dict | None):
        raise InputError(path, "not a settings file: it should hold `key: value` lines")
    return settings or {}
