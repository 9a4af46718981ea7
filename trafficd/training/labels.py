"""Users' labels for connections, and finding the one that is meant for a connection in a capture."""

import functools
import itertools
import logging
import math
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from trafficd.core.errors import InputError, describe
from trafficd.core.verdicts import CLASSIFIED_NAMES, has_verdict
from trafficd.logs.connections import LoggedConnection, read_connections
from trafficd.logs.csv_files import MissingColumns
from trafficd.logs.values import parse_address, parse_port, parse_time
from trafficd.protocols import APPLICATIONS, MAX_LABEL_LENGTH, OTHER, UNKNOWN, parse_transport
from trafficd.storage.paths import files_under, is_hidden
from trafficd.storage.text import NotText
from trafficd.training.examples import ConnectionKey, ServiceKey

log = logging.getLogger(__name__)

LIKELY_NAME = re.compile(r"^conn(?!-summary)|^eve|^label|\.csv", re.IGNORECASE)  # of a labels file in a folder
START_WITHIN = 60.0  # seconds between a row's start and its connection's: room for retried SYNs and rounded times
EITHER_TRANSPORT = 0  # the proto of a row that names none
NO_LABEL = {"", "-", "(empty)", "failed", UNKNOWN}  # how Zeek, Suricata and we say so

# How well a row's `capture` fits, beside the number of last parts of the path that agree.
FITS_ANY, FITS_EXACTLY = 0.5, math.inf


class _Claim(NamedTuple):
    """What one row says of a 5-tuple."""

    label: str
    start: float | None  # Unix seconds
    capture: tuple[str, ...]  # the parts of its path, if it is named
    folder: Path  # of the labels file, from which that path starts


def canonical(label: str) -> str:
    """Our own names are in lower case however they were typed. The user's keep their spelling. No label is empty."""
    label = label.strip()
    lowered = label.lower()
    if lowered in NO_LABEL:
        return ""
    return lowered if lowered in APPLICATIONS or lowered == OTHER else label


class Labels:
    """Labels files, in memory."""

    def __init__(self, paths: Sequence[Path]) -> None:
        """In a folder, files of other kinds are passed over, such as the rest of Zeek's logs."""
        self.name = ", ".join(map(str, paths))  # for messages
        self.files: list[Path] = []  # that have been read
        self.matched = 0  # connections that `find` has labelled
        self._claims: dict[ConnectionKey, list[_Claim]] = defaultdict(list)
        self.of_services: dict[ServiceKey, str] = {}  # for the flows that no row of their own names
        for path in paths:
            if path.is_dir():
                self._read_folder(path)
            else:
                self._read(path)
                self.files.append(path)
        if not (self._claims or self.of_services):
            raise InputError(self.name, f"found no label of a {CLASSIFIED_NAMES} connection")

    def _read_folder(self, folder: Path) -> None:
        for file in files_under(folder):
            try:
                if not is_hidden(file, folder) and self._read(file):
                    self.files.append(file)
            except (MissingColumns, NotText) as error:
                if LIKELY_NAME.search(file.name):
                    log.warning("%s; it was left out", error)
            except (InputError, OSError) as error:
                if LIKELY_NAME.search(file.name):
                    raise
                log.warning("%s; the rest of it was left out", describe(error))

    def _read(self, path: Path) -> bool:
        """Returns whether the file has any rows."""
        folder, number = path.absolute().parent, 0  # a cluster's workers have another working folder
        for number, row in read_connections(path):
            try:
                self._add(row, folder)
            except ValueError as error:
                raise InputError(path, f"line {number}: {error}") from error
        return number > 0

    def _add(self, row: LoggedConnection, folder: Path) -> None:
        label = canonical(row.label)
        if len(label) > MAX_LABEL_LENGTH:
            raise ValueError(f"the label is longer than {MAX_LABEL_LENGTH} characters")
        proto = parse_transport(row.proto) if row.proto else EITHER_TRANSPORT
        if label and proto is not None and (proto == EITHER_TRANSPORT or has_verdict(proto)):
            server = int(parse_address(row.dest_ip)), parse_port(row.dest_port)
            if not (row.src_ip or row.src_port):
                if self.of_services.setdefault(ServiceKey(*server, proto), label) != label:
                    raise ValueError(f"port {server[1]} of {row.dest_ip} already has another label")
                return
            client = int(parse_address(row.src_ip)), parse_port(row.src_port)
            claim = _Claim(label, parse_time(row.start), _path_parts(row.capture), folder)
            self._claims[ConnectionKey(*client, *server, proto)].append(claim)

    def find(self, capture: Path, key: ConnectionKey, start: float) -> str:
        """The label of a connection, or nothing. Of several rows, the best by capture and then by time decides."""
        claims = self._claims_on(key) or self._claims_on(ConnectionKey(*key[:-1], EITHER_TRANSPORT))
        claims = [claim for claim in claims if claim.start is None or abs(claim.start - start) <= START_WITHIN]
        if len(claims) == 1 and not claims[0].capture:  # the usual case, which needs none of what follows
            self.matched += 1
            return claims[0].label
        if any(claim.capture for claim in claims):
            fits = [_fit(claim, capture) for claim in claims]
            claims = [claim for claim, fit in zip(claims, fits, strict=True) if fit > 0 and fit == max(fits)]
        distances = [START_WITHIN if claim.start is None else abs(claim.start - start) for claim in claims]
        labels = {claim.label for claim, distance in zip(claims, distances, strict=True) if distance == min(distances)}
        if len(labels) > 1:
            which = f"the connection from port {key.client_port} to {key.server_port}"
            raise InputError(self.name, f"{which} is {' and '.join(sorted(labels))}; add `start` or `capture`")
        label = labels.pop() if labels else self._of_service(key.service)
        self.matched += bool(label)
        return label

    def _of_service(self, service: ServiceKey) -> str:
        return self.of_services.get(service) or self.of_services.get(service._replace(proto=EITHER_TRANSPORT), "")

    def _claims_on(self, key: ConnectionKey) -> list[_Claim]:
        return self._claims.get(key) or self._claims.get(key.reversed, [])


def _fit(claim: _Claim, capture: Path) -> float:
    """A row's path starts from its labels file. Failing that, the captures have moved, and its end counts."""
    if not claim.capture:
        return FITS_ANY
    there = claim.folder.joinpath(*claim.capture)
    if there.exists() and there.samefile(capture):
        return FITS_EXACTLY
    pairs = zip(reversed(claim.capture), reversed(capture.absolute().parts), strict=False)
    return len(list(itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)))


@functools.lru_cache(maxsize=1 << 10)  # rows come capture by capture
def _path_parts(capture: str) -> tuple[str, ...]:
    return PurePosixPath(capture.replace("\\", "/")).parts
