"""Two hosts on a private wire with delay and loss, and a recorder at each end.

A lab lives in namespaces of its own, with scratch copies of /etc and /var, so its servers, users and files
vanish with it and nothing that it sends can leave. The process itself is the client host.
"""

import asyncio
import ctypes
import inspect
import os
import random
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import wire

CLIENT, SERVER = "192.0.2.7", "192.0.2.10"
HOME = Path("/mnt")
UNPACKED = Path("/opt/trafficd-corpus")  # packages that cannot be installed side by side; see install.sh
UNSHARE = ["unshare", "--mount", "--net", "--uts", "--ipc", "--pid", "--fork", "--mount-proc", "--kill-child"]
ENDS = ("client", "server")
ON_SERVER = ["nsenter", "--net=/run/netns/server"]
CLONE_NEWNET = 0x40000000
SYLLABLES = "al ba co da el fi go ha in jo ka lu mi no or pa ri sa te un vo wi xa yo ze net sys corp lab".split()  # noqa: SIM905

SCENES: dict[str, tuple[Callable[["Lab"], None], int]] = {}


def scene(takes: int):
    """Register a scene, to be recorded that many times with different random choices."""

    def register(function):
        SCENES[function.__name__.replace("_", "-")] = function, takes
        return function

    return register


def capture_at(take: Path, end: str) -> Path:
    """The file that holds what one end saw of a take."""
    return take.with_name(f"{take.name}-{end}.pcap")


class Lab(random.Random):
    def __init__(self, seed: str, take: Path) -> None:
        super().__init__(seed)
        self.labels: dict[int | None, str] = {}  # by TCP server port; None is any other
        self.udp_labels: dict[int | None, str] = {}
        self.take = take
        self._servers: list[subprocess.Popen] = []  # kept, or their input would close
        self.domain = self.choice(["", "", self.word() + "."]) + self.word() + self.choice([".example", ".test"])
        self.host = f"{self.choice(['mail', 'db', 'www', 'srv01', 'mx', self.word()])}.{self.domain}"
        self.user, self.password = "u" + self.word(), "Pw1" + self.word(2, 7)
        self._isolate()
        self._wire()

    def _isolate(self) -> None:
        self.sh("mount -t tmpfs lab /mnt; mount -t tmpfs lab /run; mount -t tmpfs lab /home; mkdir -m 1777 /run/lock")
        os.chdir(HOME)
        for name in ("etc", "var"):
            self.sh(f"mkdir .{name} .{name}-work")
            self.sh(f"mount -t overlay lab -o lowerdir=/{name},upperdir=.{name},workdir=.{name}-work /{name}")
        self.sh(f"hostname {self.host.split('.')[0]}; useradd -m -s /bin/bash {self.user}; mkdir -m 1777 tmp")
        self.sh(f"echo {self.user}:{self.password} | chpasswd -c SHA256")
        self.write(
            "/etc/hosts",
            f"127.0.0.1 localhost\n{SERVER} {self.host} {self.host.split('.')[0]}\n{CLIENT} pc.{self.domain}",
        )
        self.write("/etc/resolv.conf", "nameserver 127.0.0.1")
        kept = {
            "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
            "HOME": str(HOME),
            "TMPDIR": f"{HOME}/tmp",
            "USER": "root",
        }
        os.environ.clear()
        os.environ.update(kept, TERM=self.choice(["xterm", "xterm-256color", "vt100", "linux"]), LANG="C.UTF-8")

    def _wire(self) -> None:
        """A third of the paths are local, and the rest reach from across a town to across an ocean."""
        is_local = self.chance(1 / 3)
        self.path = wire.Path(
            round_trip=self.size(100, 2000) / 1e6 if is_local else self.size(4, 160) / 1e3,
            jitter=self.choice([0.02, 0.1, 0.4]),
            loss=0 if is_local else self.choice([0, 0, 0.002, 0.01]),
            bytes_per_second=self.size(1_000_000, 100_000_000),
        )
        taps = wire.open_tap("wire"), wire.open_tap("far")
        self.sh("ip netns add server; ip link set far netns server name wire")
        mtu = self.choice([1500, 1500, 1500, 1500, 1460, 1400, 1280, 9000 if is_local else 1492])
        self._recorders = []
        for end, prefix, address in zip(ENDS, ([], ON_SERVER), (CLIENT, SERVER), strict=True):
            there = " ".join(prefix)
            self.sh(f"{there} sysctl -q net.ipv6.conf.wire.accept_dad=0; {there} ip addr add {address}/24 dev wire")
            self.sh(f"{there} ip link set wire mtu {mtu} up; {there} ip link set lo up")
            self.sh(f"{there} ip route add 224.0.0.0/4 dev wire")
            command = ["tcpdump", "-i", "wire", "-Z", "root", "-U", "--immediate-mode", "-B", "65536", "-s", "2000"]
            recorder = subprocess.Popen([*prefix, *command, "-w", capture_at(self.take, end)], stderr=subprocess.PIPE)
            recorder.stderr.readline()
            self._recorders.append(recorder)
        if os.fork() == 0:
            wire.carry(*taps, self.path, self)

    def finish(self) -> None:
        time.sleep(0.4 + self.path.round_trip)
        for recorder in self._recorders:
            recorder.terminate()
            recorder.wait()

    # Random choices

    def word(self, least: int = 1, most: int = 4) -> str:
        return "".join(self.choices(SYLLABLES, k=self.randint(least, most)))

    def words(self, least: int, most: int) -> str:
        return " ".join(self.word() for _ in range(self.randint(least, most)))

    def size(self, least: int, most: int) -> int:
        """Evenly spread in its logarithm."""
        return round(least * (most / least) ** self.random())

    def text(self, least: int, most: int) -> str:
        size = self.size(least, most)
        return "\n".join(self.words(6, 10) for _ in range(size // 20 + 1))[:size]

    def chance(self, probability: float = 0.5) -> bool:
        return self.random() < probability

    def maybe(self, text: str, probability: float = 0.5) -> str:
        return text if self.chance(probability) else ""

    def some(self, options: list, least: int = 1, most: int = 6) -> list:
        return self.choices(options, k=self.randint(least, most))

    def secret(self) -> str:
        """The password, mostly."""
        return self.password if self.chance(0.85) else self.word(2, 5)

    def mail(self) -> str:
        return f"From: {self.word()}@{self.domain}\nTo: {self.user}@{self.host}\nSubject: {self.words(1, 6)}\n\n{self.text(20, 30000)}\n"

    # Files

    def write(self, path: str, text: str) -> str:
        (HOME / path).parent.mkdir(parents=True, exist_ok=True)
        (HOME / path).write_text(re.sub(r"(?m)^ {8,}", "", text).strip() + "\n")
        return str(HOME / path)

    def files(self, folder: str, count: int = 12, most: int = 200_000) -> list[str]:
        names = [self.word(1, 8) + self.choice([".html", ".txt", ".js", ".png", ".json"]) for _ in range(count)]
        for name in names:
            self.write(f"{folder}/{name}", self.text(10, most))
        self.sh(f"chown -R {self.user} {folder}")
        return names

    def certificates(self) -> None:
        """key.pem, cert.pem with a chain of up to three, both.pem and ca.pem."""
        issuer = ""
        for level in range(self.randint(1, 3), 0, -1):
            key = self.choice(["rsa:2048", "rsa:2048", "rsa:3072", "ec -pkeyopt ec_paramgen_curve:P-256"])
            names = ",".join(
                f"DNS:{name}"
                for name in [self.host, *(f"{self.word()}.{self.domain}" for _ in range(self.size(1, 40)))]
            )
            subject = f"/O={self.words(1, 4)}/CN={self.host if level == 1 else self.words(2, 4)}"
            extra = f"-addext subjectAltName={names} -addext 'nsComment={self.words(1, 50)}'"
            self.sh(
                f"openssl req -x509 -nodes -newkey {key} -keyout k{level} -out c{level} -subj '{subject}' {extra} {issuer}"
            )
            issuer = f"-CA c{level} -CAkey k{level}"
        self.sh(
            "cp k1 key.pem; cat c[1-3] > cert.pem; cat key.pem cert.pem > both.pem; cp cert.pem ca.pem; chmod 644 *.pem"
        )

    # Programs

    def sh(self, command: str) -> None:
        """Set something up. It must work."""
        subprocess.run(["bash", "-ec", command], check=True, stdout=sys.stderr, stdin=subprocess.DEVNULL, timeout=200)

    def serve(self, server: str | Callable[[], object], ports: dict | None = None, udp: dict | None = None) -> None:
        """Start a command or a function on the server host, and wait until it listens on these labelled ports."""
        ports, udp = ports or {}, udp or {}
        self.labels |= ports
        self.udp_labels |= udp
        if isinstance(server, str):
            self._servers.append(
                subprocess.Popen([*ON_SERVER, "bash", "-c", server], stdin=subprocess.PIPE, start_new_session=True)
            )
        elif os.fork() == 0:
            ctypes.CDLL(None).setns(os.open("/run/netns/server", os.O_RDONLY), CLONE_NEWNET)
            try:
                _finish(server())
            except Exception as error:
                print("server:", repr(error), file=sys.stderr)
            os._exit(0)
        for _ in range(300):
            if _are_open(ports, "--tcp") and _are_open(udp, "--udp"):
                return
            time.sleep(0.2)
        raise TimeoutError(f"nothing listens on {[*ports, *udp]}")

    def run(self, command: str, typed: list[str] | None = None, seconds: float = 5, pause: float = 0.08) -> None:
        """Run a client, typing each piece of `typed` after a pause. It may fail, as real ones do."""
        seconds, pause = seconds + 12 * self.path.round_trip, pause + self.path.round_trip
        client = subprocess.Popen(
            ["timeout", "-k1", str(seconds), "bash", "-c", command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            bufsize=0,
        )
        try:
            for piece in typed or []:
                time.sleep(pause)
                client.stdin.write(piece.encode())
            time.sleep(pause if typed else 0)
            client.stdin.close()
        except BrokenPipeError:
            pass
        client.wait()

    def talk(self, port: int, lines: list[str], pause: float = 0.03) -> None:
        """Type lines at a server, as a person or a small script would."""
        self.run(f"nc -q0 {SERVER} {port}", [line + "\r\n" for line in lines], pause=pause)

    def upgrade(self, protocol: str, port: int, lines: list[str]) -> None:
        """Type lines after STARTTLS, with one of two general TLS clients."""
        openssl = (
            f"openssl s_client -quiet {self.maybe('-tls1_2', 0.7)} -starttls {protocol} -connect {self.host}:{port}"
        )
        gnutls = f"gnutls-cli --insecure {self.maybe('--priority NORMAL:-VERS-TLS1.3', 0.7)} --starttls-proto={protocol} -p {port} {self.host}"
        command = openssl if protocol == "irc" else self.choice([openssl, gnutls])
        self.run(command, ["", "", *(line + "\r\n" for line in lines)], seconds=1)

    def play(self, times: int, *clients: Callable[[], object]) -> None:
        """Call the clients in turn. One that returns a string has that run as a command."""
        signal.signal(signal.SIGALRM, _too_slow)
        for i in range(times):
            signal.alarm(25)
            try:
                if isinstance(result := _finish(clients[i % len(clients)]()), str):
                    self.run(result)
            except Exception as error:
                print("client:", clients[i % len(clients)].__name__, repr(error), file=sys.stderr)
            signal.alarm(0)


def _are_open(ports: dict, transport: str) -> bool:
    listening = subprocess.check_output(["ss", "-N", "server", "-ln", transport], text=True)
    return all(f":{port} " in listening for port in ports if port)


def _finish(result):
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def _too_slow(*_) -> None:
    raise TimeoutError
