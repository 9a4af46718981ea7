"""Encryption over UDP: QUIC, DTLS, IKE, WireGuard and OpenVPN."""

import asyncio
import ssl
import subprocess
import time

from lab import CLIENT, SERVER, Lab, scene

from scenes.web import CHROMIUM, browse

QUIC = {443: "quic"}
TUNNEL = "198.51.100.1", "198.51.100.2"  # the server's and the client's addresses inside one


def fetch_over_quic(lab: Lab, names: list[str]) -> None:
    def urls() -> str:
        return " ".join(f"https://{lab.host}/{name}" for name in lab.some(names, 1, 4))

    def ngtcp2() -> str:
        resume = lab.maybe("--session-file=session --tp-file=parameters")
        return f"gtlsclient -q --exit-on-all-streams-close {resume} {SERVER} 443 {urls()}"

    async def aioquic() -> None:
        from aioquic.asyncio import connect
        from aioquic.h3.connection import H3Connection
        from aioquic.quic.configuration import QuicConfiguration

        settings = QuicConfiguration(alpn_protocols=["h3"], verify_mode=ssl.CERT_NONE, server_name=lab.host)
        settings.max_datagram_size = lab.choice([1200, 1232])
        async with connect(SERVER, 443, configuration=settings) as link:
            http = H3Connection(link._quic)
            for name in lab.some(names, 1, 3):
                request = {":method": "GET", ":scheme": "https", ":authority": lab.host, ":path": f"/{name}"}
                headers = [(key.encode(), value.encode()) for key, value in request.items()]
                http.send_headers(link._quic.get_next_available_stream_id(), headers, end_stream=True)
                link.transmit()
                await asyncio.sleep(0.05 + 2 * lab.path.round_trip)

    def chromium() -> None:
        key = "openssl x509 -in cert.pem -pubkey -noout | openssl pkey -pubin -outform der | openssl sha256 -binary | base64"
        force = f"--origin-to-force-quic-on={lab.host}:443 --ignore-certificate-errors-spki-list=$({key}) --user-data-dir=profile"
        rules = f"--host-resolver-rules='MAP {lab.host} {SERVER}, MAP * ~NOTFOUND'"
        lab.run(f"{CHROMIUM} {force} {rules} --dump-dom https://{lab.host}/{lab.choice(names)}", seconds=15)

    lab.play(7, ngtcp2, aioquic, ngtcp2, chromium)


def start_ngtcp2(lab: Lab, largest: int = 9000) -> list[str]:
    lab.certificates()
    names = lab.files("www", most=largest)
    lab.serve(f"gtlsserver -q {lab.maybe('-V', 0.3)} -d www {SERVER} 443 key.pem cert.pem", udp=QUIC)
    return names


@scene(4)
def ngtcp2(lab: Lab) -> None:
    fetch_over_quic(lab, start_ngtcp2(lab, 200_000))


@scene(4)
def caddy(lab: Lab) -> None:
    lab.certificates()
    names = lab.files("www")
    site = "root * /mnt/www\nfile_server"
    config = lab.write(
        "Caddyfile",
        f"{{\nadmin off\nauto_https off\nocsp_stapling off\n}}\n:443 {{\ntls cert.pem key.pem\n{site}\n}}\n:80 {{\n{site}\n}}",
    )
    lab.serve(f"caddy run --config {config}", {80: "http", 443: "tls"}, udp=QUIC)
    fetch_over_quic(lab, names)
    browse(lab, names, 18)


def talk_dtls(lab: Lab, port: int, times: int) -> None:
    def lines() -> list[str]:
        return ["", "", *(lab.text(5, 400) + "\n" for _ in range(lab.size(1, 6)))]

    def openssl() -> None:
        options = f"{lab.maybe('-no_ticket')} -cipher {lab.choice(['HIGH', 'ECDHE+AESGCM', 'ECDHE+AES128'])} -mtu {lab.choice([576, 1200, 1400])}"
        lab.run(f"openssl s_client -dtls {options} {lab.maybe('-cert both.pem')} -connect {SERVER}:{port}", lines(), 2)

    def gnutls() -> None:
        lab.run(f"gnutls-cli --udp --insecure -p {port} {lab.host}", lines(), 2)

    lab.play(times, *lab.sample([openssl, gnutls], 2))


@scene(4)
def openssl_dtls(lab: Lab) -> None:
    lab.certificates()
    options = f"{lab.maybe('-listen')} {lab.maybe('-verify 1')} -mtu {lab.choice([576, 1200, 1400])}"
    for port in range(4433, 4439):  # this server takes one client only
        lab.serve(f"openssl s_server -dtls {options} -4 -cert both.pem -accept {port}", udp={port: "dtls"})
        talk_dtls(lab, port, 1)


@scene(3)
def gnutls_dtls(lab: Lab) -> None:
    lab.certificates()
    lab.serve(
        f"gnutls-serv --udp --echo {lab.maybe('-a')} -p 4433 --x509certfile cert.pem --x509keyfile key.pem",
        udp={4433: "dtls"},
    )
    talk_dtls(lab, 4433, 8)


@scene(5)
def libcoap(lab: Lab) -> None:
    """CoAP is `other` in clear, and `dtls` with a shared key."""
    lab.serve(f"coap-server-openssl -k {lab.password} -d 9", udp={5683: "other", 5684: "dtls"})

    def request() -> str:
        return lab.choice(["", "-N", f"-m put -e '{lab.words(1, 20)}'", "-s 2"])

    def path() -> str:
        return lab.choice(["", "time", ".well-known/core", "example_data", lab.word()])

    lab.play(
        10,
        lambda: f"coap-client-notls -B 2 {request()} coap://{SERVER}/{path()}",
        lambda: (
            f"coap-client-{lab.choice(['openssl', 'gnutls'])} -B 2 -u {lab.user} -k {lab.password} {request()} coaps://{SERVER}/{path()}"
        ),
    )


@scene(24)
def strongswan(lab: Lab) -> None:
    version, aggressive = lab.choice([(2, "no"), (2, "no"), (1, "no"), (1, "yes")])
    ciphers = ["aes128-sha256-modp2048", "aes256-sha1-modp1024", "aes256-sha384-ecp384", "aes128-sha256-x25519"]
    proposals = ",".join(lab.sample(ciphers, lab.choice([1, 1, 2, 4])))

    def start(name: str, here: str, there: str) -> str:
        settings = lab.write(
            f"{name}/strongswan.conf",
            f"""charon {{\nload = random nonce aes sha1 sha2 hmac kdf gmp openssl kernel-libipsec kernel-netlink socket-default vici
            i_dont_care_about_security_and_use_aggressive_mode_psk = yes\nsend_vendor_id = {lab.choice(["yes", "no"])}
            plugins {{\nvici {{\nsocket = unix:///mnt/{name}/vici\n}}\n}}\n}}\nswanctl {{\nsocket = unix:///mnt/{name}/vici\n}}""",
        )
        connection = lab.write(
            f"{name}/swanctl.conf",
            f"""connections {{\nvpn {{\nversion = {version}\naggressive = {aggressive}\nproposals = {proposals}\nremote_addrs = {there}\ndpd_delay = 1s
            local {{\nauth = psk\nid = {here}\n}}\nremote {{\nauth = psk\n}}\nchildren {{\nnet {{\nlocal_ts = {TUNNEL[here == CLIENT]}\nremote_ts = {TUNNEL[here == SERVER]}\n}}\n}}\n}}\n}}
            secrets {{\nike {{\nsecret = {lab.password}\n}}\n}}""",
        )
        charon = "unshare -m sh -c 'mount -t tmpfs run /run; exec /usr/lib/ipsec/charon'"
        address = f"ip addr add {TUNNEL[here == CLIENT]} dev lo"
        return f"export STRONGSWAN_CONF={settings}; {address}; {charon} & sleep 1.5; swanctl --load-all -f {connection}"

    lab.serve(start("far", SERVER, CLIENT), udp={500: "ike", 4500: "ike"})
    pings = lab.maybe(f"ping -c {lab.size(2, 12)} -i 0.2 -s {lab.size(20, 1200)} -I {TUNNEL[1]} {TUNNEL[0]};")
    lab.run(
        f"{start('near', CLIENT, SERVER)}; sleep 1; swanctl -i -c net; {pings} sleep {lab.size(1, 4)}; swanctl -t -i vpn",
        seconds=15,
    )


def use_tunnel(lab: Lab, names: list[str]) -> str:
    ping = f"ping -c {lab.size(2, 9)} -i 0.2 -s {lab.choice([56, 32, lab.size(20, 1200)])} {TUNNEL[0]}"
    return "; ".join(lab.some([ping, f"curl -s -m 2 http://{TUNNEL[0]}/{lab.choice(names)}"], 1, 3))


@scene(5)
def wireguard(lab: Lab) -> None:
    names = lab.files("www", most=30_000)
    lab.sh("for end in near far; do wg genkey | tee $end.key | wg pubkey > $end.pub; done")
    lab.serve(
        f"""wireguard-go far; wg set far listen-port 51820 private-key far.key peer $(cat near.pub) allowed-ips {TUNNEL[1]}
        ip addr add {TUNNEL[0]}/24 dev far; ip link set far up; busybox httpd -f -h www""",
        udp={51820: "wireguard"},
    )

    def connect() -> None:
        peer = (
            f"peer $(cat far.pub) allowed-ips {TUNNEL[0]} endpoint {SERVER}:51820 {lab.maybe('persistent-keepalive 1')}"
        )
        up = f"wireguard-go near; wg set near private-key near.key {peer}; ip addr add {TUNNEL[1]}/24 dev near; ip link set near up"
        lab.run(f"{up}; {use_tunnel(lab, names)}")
        lab.run("ip link del near; sleep 0.3")

    lab.play(5, connect)


@scene(14)
def openvpn(lab: Lab) -> None:
    """Over TCP it is none of the classes."""
    lab.certificates()
    names, tcp = lab.files("www", most=30_000), lab.chance(0.3)
    lab.sh("openvpn --genkey secret shared.key")
    digest = subprocess.check_output(
        ["openssl", "x509", "-in", "cert.pem", "-fingerprint", "-sha256", "-noout"], text=True
    )
    guard = lab.choice(["", "--tls-auth shared.key", "--tls-auth shared.key --auth SHA256", "--tls-crypt shared.key"])
    common = f"--dev tun --cert cert.pem --key key.pem --peer-fingerprint {digest.split('=')[1].strip()} {guard} {lab.maybe('--tls-version-max 1.2')}"
    server = f"openvpn {common} --server 198.51.100.0 255.255.255.0 --topology subnet --dh none --duplicate-cn --proto {'tcp4-server' if tcp else 'udp4'}"
    lab.serve(f"{server} & busybox httpd -f -h www", *([{1194: "other"}] if tcp else [{}, {1194: "openvpn"}]))

    def connect() -> None:
        client = f"openvpn {common} --client --nobind --remote {SERVER} --proto {'tcp4-client' if tcp else 'udp4'}"
        lab.run(f"{client} & sleep {1.5 + 8 * lab.path.round_trip}; {use_tunnel(lab, names)}; kill $!", seconds=7)
        time.sleep(0.2)

    lab.play(4, connect)


@scene(6)
def small_dtls(lab: Lab) -> None:
    """One cipher suite, a shared key or a small datagram limit, as in VPN clients and devices."""
    lab.certificates()
    for port in range(4433, 4439):
        shared = lab.chance()
        suite = lab.choice(
            ["PSK-AES128-CBC-SHA", "PSK-AES128-CCM8", "PSK-AES256-GCM-SHA384"]
            if shared
            else ["ECDHE+AES128", "AES128-SHA:ECDHE-ECDSA-AES128-SHA"]
        )
        common = f"{lab.choice(['-dtls1', '-dtls1_2', '-dtls1_2'])} -cipher {suite}:@SECLEVEL=0 {lab.maybe('-mtu 1200')} {'-psk 0123456789abcdef' * shared}"
        lab.serve(
            f"openssl s_server {common} -4 {'-nocert' if shared else '-cert both.pem'} -accept {port}",
            udp={port: "dtls"},
        )
        lines = ["", "", *(lab.text(20, 200) + "\n" for _ in range(lab.size(1, 9)))]
        lab.run(
            f"openssl s_client {common} {lab.maybe('-no_ticket')} {lab.maybe('-no_etm')} -connect {SERVER}:{port}",
            lines,
            2,
        )
