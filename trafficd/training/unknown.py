"""Grouping the flows that a model cannot name, so that a person can name each group at once.

The flows are clustered as a class's are into profiles. A service is then known by how its flows spread over the
clusters, and services that spread alike make a group.
"""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trafficd.classify.classifier import Classifier
from trafficd.classify.model import Model
from trafficd.classify.sampling import FlowSampler
from trafficd.classify.submodel import Submodel
from trafficd.core.errors import InputError
from trafficd.core.rows import Array
from trafficd.core.sequences import DataPacket, FlowKind
from trafficd.hmm.mixture import split_class
from trafficd.logs.connections import read_connections
from trafficd.protocols import TRANSPORT_NAMES, UNKNOWN
from trafficd.storage.paths import has_content
from trafficd.training.examples import Example, ServiceKey, format_endpoint, sequences_of
from trafficd.training.quantizer import alphabet_of
from trafficd.training.site import sample_fairly, weigh

MAX_FLOWS, MAX_CLUSTERS = 20_000, 128  # of each kind; they bound the time
# The share of their flows that two services must have in the same clusters. A common port is evidence too.
ALIKE, ALIKE_ON_ONE_PORT = 0.6, 0.2
MIN_FLOWS, MAX_GROUPS = 3, 200  # that are listed: what a person might go through
MAX_SERVERS, EXAMPLE_SIZES = 500, 8  # of a group; a spreadsheet's cell holds no more
COLUMNS = ("label", "flows", "proto", "servers", "example")


class UnknownGroup(NamedTuple):
    """Services that look alike, and like nothing that the model knows."""

    services: list[ServiceKey]  # the busiest first
    flows: list[Example]  # likewise


def group_unknown(flows: Sequence[Example], model: Model, rng: np.random.Generator) -> list[UnknownGroup]:
    """Of the services most of whose flows are unknown, the largest first. Connections seen in part say too little."""
    whole = [flow for flow in flows if flow.key and not flow.traits.missed]
    by_service, unknown = defaultdict(list), Counter[ServiceKey]()
    for flow, verdict in zip(whole, Classifier(model).predict(sequences_of(whole)), strict=True):
        assert flow.key
        by_service[flow.key.service].append(flow)
        unknown[flow.key.service] += verdict.label == UNKNOWN
    unnamed = {service: its for service, its in by_service.items() if unknown[service] > len(its) / 2}

    groups = []
    for kind in (FlowKind.TCP, FlowKind.UDP):
        services = sorted((each for each in unnamed if each.proto == kind.proto), key=lambda each: -len(unnamed[each]))
        if services:
            services = services[:MAX_FLOWS]
            submodel = (model if kind in model.submodels else Model.load()).submodels[kind]  # for its codebook
            spreads = _spreads([unnamed[service] for service in services], submodel, kind, rng)
            for members in _gather(spreads, np.array([service.port for service in services])):
                its = [services[i] for i in members[:MAX_SERVERS]]
                groups.append(UnknownGroup(its, [flow for service in its for flow in unnamed[service]]))
    groups.sort(key=lambda group: -len(group.flows))
    return [group for group in groups[:MAX_GROUPS] if len(group.flows) >= MIN_FLOWS]


def _spreads(services: list[list[Example]], submodel: Submodel, kind: FlowKind, rng: np.random.Generator) -> Array:
    """[service, cluster]: the share of its flows that lie there."""
    numbered = (flow._replace(label="", group=str(i)) for i, its in enumerate(services) for flow in its)
    flows, _ = sample_fairly(numbered, MAX_FLOWS, rng)
    owners = np.array([int(flow.group) for flow in flows])
    alphabet = alphabet_of(submodel.codebook, FlowSampler(submodel, kind).background, smoothing=True)
    symbols = submodel.codebook.encode(sequences_of(flows).cut(submodel.packet_cap), submodel.length)
    clusters = split_class(symbols, weigh(flows), alphabet, MAX_CLUSTERS, rng)
    counts = np.column_stack([np.bincount(owners[members], minlength=len(services)) for members in clusters])
    return np.asarray(counts / np.maximum(counts.sum(axis=1, keepdims=True), 1))


def _gather(spreads: Array, ports: Array) -> list[Array]:
    """The members of each group, by leader clustering: the busiest service that is left takes all that are like it."""
    groups, left = list[Array](), np.arange(len(ports))
    while len(left) and len(groups) < MAX_GROUPS:
        overlap = np.minimum(spreads[left], spreads[left[0]]).sum(axis=1)
        is_member = overlap >= np.where(ports[left] == ports[left[0]], ALIKE_ON_ONE_PORT, ALIKE)
        is_member[0] = True
        groups.append(left[is_member])
        left = left[~is_member]
    return groups


def format_groups(groups: Sequence[UnknownGroup]) -> bytes:
    """As a labels file in which the labels are still to be filled in."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(COLUMNS)
    for services, flows in groups:
        key, sizes = flows[0].key, flows[0].packets[DataPacket.size][:EXAMPLE_SIZES]
        assert key
        example = f"from {format_endpoint(key.client, key.client_port)} with sizes {' '.join(map(str, sizes))}"
        table.writerow(["", len(flows), TRANSPORT_NAMES[key.proto], " ".join(map(str, services)), example])
    return text.getvalue().encode()


def refuse_to_replace_names(path: Path) -> None:
    """Raise an `InputError` unless the file is missing, or is a list of groups in which nothing is named yet."""
    try:
        is_blank = not has_content(path) or not any(row.label or row.src_ip for _, row in read_connections(path))
    except InputError:
        is_blank = False
    if not is_blank:
        raise InputError(path, "that file holds labels, or something else, so no list of groups replaces it")
