"""Live capture on a veth pair between two private namespaces. Needs root, tcpreplay and a compiled trafficd.

From the root of the checkout: PYTHONPATH=tests python -m benchmarks.live
"""

import os
import subprocess
import tempfile
import time
from datetime import datetime
from pathlib import Path

import numpy as np
from network import CLIENT, SERVER, Network, stop, until

from scenarios import harmless, wire

CONNECTIONS, LOOPS = 25_000, 15


def cpu(process: subprocess.Popen) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")


def write_load(path: Path) -> None:
    """Connections between the two test hosts, on MAC addresses that neither has, so that no kernel answers."""
    rng = np.random.default_rng(0)
    times = harmless.arrivals(rng, CONNECTIONS, 0, 1)
    rows = harmless.connections(rng, times, wire.ip(CLIENT), wire.ip(SERVER), rng.integers(5000, 9000, len(times)))
    with wire.write(path).open("ab") as file:
        for record in wire.records(rows):
            record["header"][2] = length = record["header"][3]
            file.write(record.tobytes().ljust(16 + length, b"\0"))


def under_load(network: Network, process: subprocess.Popen) -> float:
    before = cpu(process)
    report = network.run(f"tcpreplay -K --topspeed --loop {LOOPS} -i wire load.pcap", network.server).stdout
    time.sleep(2)
    print("  ", *(line.strip() for line in report.splitlines() if line.startswith(("Actual", "Rated"))))
    return cpu(process) - before


def ours(network: Network, workers: int) -> None:
    print(f"{workers} worker(s):")
    sensor = network.sensor(f"-i wire --eve eve.json --workers {workers}")
    before = cpu(sensor)
    time.sleep(10)
    print(f"idle: {(cpu(sensor) - before) / 10:.1%} of a core")

    network.start(f"curl --noproxy '*' -sk https://{SERVER}/page")
    (label,) = until(lambda: network.records("label"))
    delay = time.time() - datetime.fromisoformat(label["timestamp"]).timestamp()
    print(f"label in the log {delay:.2f} s after its last packet")

    seconds = under_load(network, sensor)
    drops = network.metric('trafficd_kernel_drops_total{interface="wire"}')
    flows, start = network.metric("trafficd_flow_table_flows"), time.perf_counter()
    stop(sensor)
    print(f"trafficd: {seconds:.1f} s of CPU, {drops:.0f} drops")
    print(f"stopped in {time.perf_counter() - start:.1f} s with {flows:.0f} flows")
    (network.folder / "eve.json").unlink()


def main(network: Network) -> None:
    write_load(network.folder / "load.pcap")
    network.serve()
    for workers in (1, 2):
        ours(network, workers)
    peer = network.start("suricata --af-packet=wire -k none --disable-detection --set unix-command.enabled=no -l .")
    until(lambda: (log := network.folder / "suricata.log").exists() and "Engine started" in log.read_text())
    print(f"suricata, no detection: {under_load(network, peer):.1f} s of CPU")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        lab = Network(Path(scratch))
        try:
            main(lab)
        finally:
            lab.close()
