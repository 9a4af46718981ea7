"""A site's flows, which are many and lopsided: sampling them fairly, weighing them, and holding some out."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from trafficd.core import ragged
from trafficd.core.rows import Array
from trafficd.training.examples import Example, Examples, factorize
from trafficd.training.recipe import GROUP_POWER

TIME_SLICES = 10  # into which a class with too few servers is cut
HELD_OUT_SHARE, ENOUGH_HELD_OUT = 0.25, 3000  # of each class; flows in all
HOLD_OUT_GROUPS = 4  # the fewest from which that share can be taken


def sample_fairly(flows: Iterable[Example], most: int, rng: np.random.Generator) -> tuple[list[Example], int]:
    """At most so many, in their order, and how many there were.

    Labels take turns, and within a label so do its services or groups. So only the busiest lose any flows. Each flow
    draws one lot, which makes the choice the same as if all had been in memory at once.
    """
    kept, lots, count, unread = list[Example](), np.zeros(0), 0, iter(flows)
    while more := list(itertools.islice(unread, most // 2 + 1)):
        count += len(more)
        kept += more
        lots = np.append(lots, rng.random(len(more)))
        if len(kept) > most:
            turn_of_source = _ranks(factorize((flow.label, _service_or_group(flow)) for flow in kept), lots) + lots
            turn_of_label = _ranks(factorize(flow.label for flow in kept), turn_of_source) + lots
            chosen = np.sort(np.argsort(turn_of_label)[:most])
            kept, lots = [kept[i] for i in chosen.tolist()], lots[chosen]
    return kept, count


def weigh(flows: Sequence[Example]) -> Array:
    """By flow. Within a class, a service's flows are scaled down together as a group's are, and then a client's."""
    weights = np.ones(len(flows))
    by_service = factorize((flow.label, _service_or_group(flow)) for flow in flows)
    by_client = factorize((flow.label, flow.group, flow.key and flow.key.client) for flow in flows)
    for owners in (by_service, by_client):
        weights *= np.maximum(np.bincount(owners, weights), 1)[owners] ** (GROUP_POWER - 1)
    return weights


def regroup(flows: Sequence[Example], groups: int) -> tuple[Sequence[Example], str]:
    """The same flows in at least so many groups, if they can be, and what the groups then are.

    Too few captures, or only one of each class, are cut up by server. A class that has too few of those is cut up by
    time.
    """
    count, labels = len({flow.group for flow in flows}), len({flow.label for flow in flows})
    if count >= groups and len({(flow.label, flow.group) for flow in flows}) > labels:
        if not all(flow.key for flow in flows):
            return flows, "group"
        return flows, "server" if len({(flow.group, _service_or_group(flow)) for flow in flows}) == count else "capture"
    by_label = defaultdict(list)
    for i, flow in enumerate(flows):
        by_label[flow.label].append(i)
    regrouped, ways = list(flows), set()
    for places in by_label.values():
        by_server = len({_service_or_group(flows[i]) for i in places}) >= groups
        ways.add("server" if by_server else "time")
        for rank, i in enumerate(sorted(places, key=lambda i: flows[i].start)):
            part = rank * max(groups, TIME_SLICES) // len(places)
            regrouped[i] = flows[i]._replace(group=str(_service_or_group(flows[i]) if by_server else part))
    return regrouped, " and ".join(sorted(ways))


def hold_out(examples: Examples, rng: np.random.Generator) -> Array:
    """By flow: whether it is held out. Groups stay whole, and no class loses its only one."""
    folds = max(round(1 / HELD_OUT_SHARE), min(len(examples) // ENOUGH_HELD_OUT, len(np.unique(examples.groups))))
    is_held = examples.folds(folds, rng) == 1  # the first group of each class goes to fold 0, if it can
    is_lost = ~np.isin(examples.labels, examples.labels[~is_held])
    return np.asarray(is_held & ~np.isin(examples.groups, examples.groups[is_lost]))


def _service_or_group(flow: Example) -> Hashable:
    return flow.key.service if flow.key else flow.group


def _ranks(owners: Array, keys: Array) -> Array:
    """Each key's place among those of its owner."""
    ranks = np.zeros(len(keys))
    ranks[np.lexsort((keys, owners))] = ragged.positions(ragged.bounds_of(np.bincount(owners)))
    return ranks
