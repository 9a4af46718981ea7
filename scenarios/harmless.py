"""Busy traffic that must raise no alarm. Each kind takes a random generator and draws its own scale."""

from functools import partial

import numpy as np

from scenarios.wire import ACK, FIN, ICMP, MORE_FRAGMENTS, PSH, RST, SYN, TCP, UDP, ip, packets

SECONDS = 40
KINDS = {}


def kind(function):
    KINDS[function.__name__.replace("_", "-")] = function
    return function


def scale(rng, least, most):
    """Spread over the logarithm, leaning to the busy end."""
    return least * (most / least) ** rng.random() ** 0.7


def arrivals(rng, rate, start=0, end=SECONDS):
    return np.sort(rng.uniform(start, end, max(int(rate * (end - start)), 1)))


def hosts(rng, count, size=None):
    """Draws from a pool of that many addresses; with no size, the pool itself."""
    pool = rng.integers(ip("11.0.0.0"), ip("99.0.0.0"), int(count)) & ~0xFF | rng.integers(1, 255, int(count))
    return pool if size is None else rng.choice(pool, size)


def ports(rng, size):
    """As a real host would, none again until all are used."""
    return np.resize(32768 + rng.permutation(28232), size)


def connections(rng, times, clients, servers, port, failing=0.0):
    """Short TCP exchanges. A share of them is refused, abandoned, lost, or tried again and again."""
    n, rtt = len(times), rng.uniform(0.2, 1, len(times)) * scale(rng, 0.001, 0.3)
    sport, isn = ports(rng, n), rng.integers(1 << 31, size=(2, n))
    fate = np.where(rng.random(n) < failing, rng.choice(4, n, p=rng.dirichlet(np.ones(4))), -1)
    parts = []

    def send(chosen, delay, side, flags, seq=1, ack=1, size=0):
        ends = [np.broadcast_to(value, n)[chosen] for value in (clients, servers, sport, port)]
        src, dst, a, b = ends if side == 0 else (ends[1], ends[0], ends[3], ends[2])
        numbers = {"seq": isn[side][chosen] + seq, "ack": (isn[1 - side][chosen] + ack) * bool(flags & ACK)}
        parts.append(packets((times + delay)[chosen], src, dst, TCP, a, b, flags=flags, size=size, **numbers))

    works = fate == -1
    send(fate < 9, 0, 0, SYN, 0)
    send(works | (fate == 0), rtt / 2, 1, SYN | ACK, 0)
    send(fate == 1, rtt / 2, 1, RST | ACK, 0)
    for wait in (1, 3, 7):
        send(fate == 2, wait + 0.02, 0, SYN, 0)
    send(works, rtt, 0, ACK)
    send(works, rtt * 1.1, 0, PSH | ACK, size=300)
    send(works, rtt * 1.6, 1, PSH | ACK, 1, 301, 1200)
    send(works, rtt * 2.2, 0, FIN | ACK, 301, 1201)
    send(works, rtt * 2.7, 1, FIN | ACK, 1201, 302)
    send(works, rtt * 3.2, 0, ACK, 302, 1202)
    return np.concatenate(parts)


def failures(rng, times, clients, server, port, how):
    sport, seq = ports(rng, len(times)), rng.integers(1 << 31, size=len(times))
    waits = (0, 1.02, 3.05, 7.1) if how == "retried" else (0,)
    parts = [packets(times + wait, clients, server, TCP, sport, port, flags=SYN, seq=seq) for wait in waits]
    if how in ("refused", "half-open"):
        flags = (RST if how == "refused" else SYN) | ACK
        parts.append(packets(times + 0.002, server, clients, TCP, port, sport, flags=flags, ack=seq + 1))
    if how == "half-open":
        parts.append(packets(times + 0.004, clients, server, TCP, sport, port, flags=RST, seq=seq + 1))
    return np.concatenate(parts)


def queries(rng, times, clients, servers, lost, port=53):
    sport, answered = ports(rng, len(times)), rng.random(len(times)) >= lost
    asked = packets(times, clients, servers, UDP, sport, port, size=rng.integers(28, 80, len(times)))
    answers = packets(
        times + rng.uniform(0.001, 0.1, len(times)),
        servers,
        clients,
        UDP,
        port,
        sport,
        size=rng.integers(50, 500, len(times)),
    )
    return np.concatenate((asked, answers[answered]))


def pings(times, sources, targets, answered=True):
    replies = packets(times + 0.004, targets, sources, ICMP, 0, size=56)
    return np.concatenate(
        (packets(times, sources, targets, ICMP, 8, size=56), replies[np.broadcast_to(answered, len(times))])
    )


@kind
def sudden_popularity(rng):
    peak = scale(rng, 100, 2000)
    times = np.concatenate((arrivals(rng, 3), arrivals(rng, peak, 20, 32)))
    return connections(
        rng, times, hosts(rng, scale(rng, 500, 90_000), len(times)), hosts(rng, 1), 443, rng.uniform(0, 0.035)
    )


@kind
def proxy(rng):
    """Or a NAT gateway: one source, very many destinations."""
    times, gateway = arrivals(rng, scale(rng, 10, 600)), hosts(rng, 1)
    servers, port = (
        hosts(rng, scale(rng, 100, 20_000), len(times)),
        rng.choice([443, 443, 443, 80, 993, 22, 5228], len(times)),
    )
    lookups = queries(rng, times[::2], gateway, hosts(rng, 2, len(times[::2])), 0.02)
    return np.concatenate((connections(rng, times, gateway, servers, port, rng.uniform(0, 0.3)), lookups))


@kind
def resolver(rng):
    times, server = arrivals(rng, scale(rng, 30, 1500)), hosts(rng, 1)
    served = queries(rng, times, hosts(rng, scale(rng, 3, 900), len(times)), server, rng.uniform(0, 0.05))
    asked = queries(rng, times[::3], server, hosts(rng, scale(rng, 10, 900), len(times[::3])), rng.uniform(0, 0.3))
    late = packets(arrivals(rng, scale(rng, 0.2, 9)), server, hosts(rng, 1), ICMP, 3, size=90)
    return np.concatenate((served, asked, late))


@kind
def media(rng):
    receiver, parts = hosts(rng, 1), []
    for _ in range(rng.integers(1, 4)):
        times, sender = np.arange(rng.uniform(0, 5), 20, 1 / scale(rng, 50, 9000)), hosts(rng, 1)
        size = 1316 if rng.random() < 0.5 else rng.integers(100, 1300, len(times))
        parts.append(
            packets(
                times, sender, receiver if rng.random() < 0.7 else ip("239.1.1.1"), UDP, ports(rng, 1), 5004, size=size
            )
        )
    return np.concatenate(parts)


@kind
def collector(rng):
    """Logs and metrics, which nobody answers."""
    times = arrivals(rng, scale(rng, 5, 1500))
    senders = hosts(rng, scale(rng, 1, 300), len(times))
    sport = ports(rng, len(times)) if rng.random() < 0.5 else 30000 + senders % 999
    slow = arrivals(rng, scale(rng, 1, 25))
    large = packets(slow, hosts(rng, 40, len(slow)), hosts(rng, 1), UDP, ports(rng, len(slow)), 2055, size=1400)
    return np.concatenate(
        (packets(times, senders, hosts(rng, 1), UDP, sport, 514, size=rng.integers(60, 500, len(times))), large)
    )


@kind
def announcements(rng):
    times = arrivals(rng, scale(rng, 2, 200))
    senders, port = hosts(rng, scale(rng, 2, 400), len(times)), rng.choice([137, 1900, 5353], len(times))
    return packets(
        times,
        senders,
        rng.choice([ip("10.1.1.255"), ip("239.255.255.250")]),
        UDP,
        ports(rng, len(times)),
        port,
        size=120,
    )


@kind
def monitoring(rng):
    targets, monitor, period = hosts(rng, scale(rng, 10, 1500)), hosts(rng, 1), rng.choice([1, 5, 10, 30])
    rounds, up = np.arange(rng.uniform(2, 6), SECONDS, period), rng.random(len(targets)) > rng.uniform(0, 0.3)
    times = (rounds[:, None] + np.linspace(0, period * scale(rng, 0.02, 1), len(targets))).ravel()
    outward = pings(times, monitor, np.tile(targets, len(rounds)), np.tile(up, len(rounds)))
    times = arrivals(rng, scale(rng, 2, 45), 2)
    inward = pings(times, hosts(rng, scale(rng, 1, 300), len(times)), hosts(rng, 1), rng.random() < 0.7)
    return np.concatenate((outward, inward))


@kind
def health_checks(rng):
    """Load balancers open connections and reset them."""
    times = arrivals(rng, scale(rng, 1, 18))
    few, many = hosts(rng, scale(rng, 1, 8), len(times)), hosts(rng, 1)
    return failures(rng, times, *((few, many) if rng.random() < 0.5 else (many, few)), 8080, "half-open")


@kind
def large_pings(rng):
    times, pair, parts = np.arange(0, 20, 1 / scale(rng, 1, 20)), hosts(rng, 2), []
    offsets = np.arange(0, scale(rng, 2000, 64_000) - 500, 1480).astype(int)
    for side, kind_of in ((0, 8), (1, 0)):
        for i, offset in enumerate(offsets):
            fragment = offset // 8 | MORE_FRAGMENTS * (offset != offsets[-1])
            more = {"size": 1480 - 8 * (offset == 0), "ident": np.arange(len(times)), "fragment": fragment}
            parts.append(packets(times + 0.01 * side + 1e-5 * i, pair[side], pair[1 - side], ICMP, kind_of, **more))
    return np.concatenate(parts)


def dead_service(rng, how):
    times = arrivals(rng, scale(rng, 1, {"refused": 300, "retried": 200, "lost": 15}[how]))
    clients = hosts(rng, rng.choice([1, 3, scale(rng, 1, 60 if how != "retried" else 300)]), len(times))
    return failures(rng, times, clients, hosts(rng, 1), 5432, how)


KINDS |= {f"dead-service-{how}": partial(dead_service, how=how) for how in ("refused", "retried", "lost")}


@kind
def traceroutes(rng):
    times, tracer = arrivals(rng, scale(rng, 2, 40)), hosts(rng, 1)
    return packets(times, hosts(rng, scale(rng, 5, 200), len(times)), tracer, ICMP, 11, size=56)


@kind
def loopback(rng):
    times, home = arrivals(rng, scale(rng, 10, 900)), ip("127.0.0.1")
    return connections(rng, times, home, home, rng.choice([5432, 6379, 8080], len(times)), rng.uniform(0, 0.02))


@kind
def one_direction(rng):
    """A tap that sees only what goes towards the servers, or only what comes back."""
    rows = np.concatenate([make(rng) for make in (sudden_popularity, proxy, resolver, monitoring)])
    icmp = rows["proto"] == ICMP
    towards = np.where(icmp, rows["sport"] == 8, rows["sport"] > rows["dport"])
    return rows[towards == (rng.random() < 0.5)]


@kind
def mid_stream(rng):
    """Long connections that began before the capture did."""
    n, server = int(scale(rng, 100, 4000)), hosts(rng, 1)
    clients, sport, period = hosts(rng, n), ports(rng, n), scale(rng, 1.5, 30)
    first, parts = rng.uniform(0, period, n), []
    for i in range(int(min(SECONDS / period, 6))):
        times = first + i * period
        parts.append(packets(times, server, clients, TCP, 443, sport, flags=PSH | ACK, seq=900 * i, ack=7, size=900))
        parts.append(packets(times + 0.04, clients, server, TCP, sport, 443, flags=ACK, seq=7, ack=900 * (i + 1)))
    for flags in (ACK, RST, FIN | ACK):  # the last words of connections long forgotten
        times = arrivals(rng, scale(rng, 0.2, 20))
        ends = [(hosts(rng, 5000, len(times)), ports(rng, len(times))), (server, 443)][:: rng.choice([1, -1])]
        parts.append(packets(times, ends[0][0], ends[1][0], TCP, ends[0][1], ends[1][1], flags=flags, seq=5, ack=5))
    rows = np.concatenate(parts)
    cut = sudden_popularity(rng)
    cut["time"] -= 25
    return np.concatenate((rows, cut[cut["time"] >= 0]))


def day(rng, scenes: int):
    """That many scenes, one after another, spread over 24 hours. A tap does not change, so none is one-way."""
    names = [name for name in KINDS if name != "one-direction"]
    for i in range(scenes):
        rows = KINDS[names[i % len(names)]](rng)
        rows["time"] += i * 86400 / scenes
        yield rows
