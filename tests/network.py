"""Two namespaces joined only to each other, with a sensor on the client's end of the wire."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

CLIENT, SERVER = "192.0.2.7", "192.0.2.10"


def until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return result


class Network:
    def __init__(self, folder: Path):
        self.folder, self._processes = folder, []
        self.client, self.server = (f"trafficd-{os.getpid()}-{end}" for end in "cs")
        for name in (self.client, self.server):
            subprocess.run(["ip", "netns", "add", name], check=True)
            self.run("sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link set lo up", name)
        self.plug()

    def plug(self):
        self.run(f"ip link add wire type veth peer name wire netns {self.server}")
        for name, address in ((self.client, CLIENT), (self.server, SERVER)):
            self.run(f"ip address add {address}/24 dev wire; ip link set wire up", name)

    def run(self, command, host=None, check=True):
        inside = ["nsenter", f"--net=/run/netns/{host or self.client}", "bash", "-ec", command]
        return subprocess.run(inside, cwd=self.folder, check=check, capture_output=True, text=True, timeout=200)

    def start(self, command, host=None, **options):
        inside = ["nsenter", f"--net=/run/netns/{host or self.client}", "bash", "-c", f"exec {command}"]
        self._processes.append(
            subprocess.Popen(
                inside, cwd=self.folder, **{"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
            )
        )
        return self._processes[-1]

    def serve(self):
        """HTTP on port 80 and TLS on 443."""
        (self.folder / "page").write_text("words " * 3000)
        self.run("openssl req -x509 -nodes -newkey rsa:2048 -keyout key.pem -out cert.pem -subj /CN=lab.test")
        self.start(f"{sys.executable} -m http.server 80", self.server)
        self.start("openssl s_server -WWW -accept 443 -key key.pem -cert cert.pem", self.server, stdin=subprocess.PIPE)
        until(lambda: self.run("ss -ltnH", self.server).stdout.count("\n") == 2)

    def browse(self, times=1):
        self.run(f"curl --noproxy '*' -sk http://{SERVER}/page https://{SERVER}/page;" * times)

    def sensor(self, arguments="-i wire --eve eve.json", **options):
        options["env"] = options.get("env", os.environ.copy()) | {"XDG_STATE_HOME": str(self.folder / "state")}
        with (self.folder / "said").open("w") as said:
            process = self.start(f"{sys.executable} -m trafficd run {arguments}", stderr=said, **options)
        until(lambda: "capturing on" in self.said or process.poll() is not None, 200)
        assert process.poll() is None, self.said
        return process

    @property
    def said(self):
        return (self.folder / "said").read_text()

    def records(self, event_type, name="eve.json"):
        lines = (self.folder / name).read_text().split("\n")[:-1]
        return [record for record in map(json.loads, lines) if record["event_type"] == event_type]

    def get(self, path, port=10987):
        return self.run(f"curl --noproxy '*' -s 'http://127.0.0.1:{port}/{path}'", check=False).stdout

    def metric(self, name):
        return float(next(line for line in self.get("metrics").splitlines() if line.startswith(name + " ")).split()[-1])

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for name in (self.client, self.server):
            subprocess.run(["ip", "netns", "delete", name], check=True)


def stop(process):
    process.send_signal(signal.SIGTERM)
    assert process.wait(15) == 0
