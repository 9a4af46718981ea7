"""What keeps a network running, over UDP: NTP, DHCP, SNMP, mDNS, syslog and RADIUS."""

import logging
import logging.handlers
import time

from lab import CLIENT, ON_SERVER, SERVER, Lab, scene


def start_chrony(lab: Lab) -> str:
    """Returns the path of its keys."""
    keys = lab.write("keys", f"1 {lab.choice(['MD5', 'SHA1'])} {lab.password}")
    config = lab.write(
        "chrony.conf", f"local stratum 3\nallow\ncmdallow\nbindcmdaddress {SERVER}\nkeyfile {keys}\npidfile /mnt/pid"
    )
    lab.serve(f"chronyd -d -x -u root -f {config}", udp={123: "ntp", 323: "other"})
    return keys


@scene(5)
def chrony(lab: Lab) -> None:
    keys = start_chrony(lab)

    def chronyd() -> None:
        """It only measures: no client here may set the clock."""
        server = f"server {SERVER} iburst minpoll -2 maxpoll -1 maxsamples {lab.size(1, 12)} {lab.maybe('key 1', 0.2)}"
        port = lab.maybe(f"'acquisitionport {lab.randint(2000, 60000)}'")
        lab.run(f"chronyd -Q -u root '{server}' 'keyfile {keys}' {port}", seconds=2)

    def python() -> None:
        import ntplib

        ntplib.NTPClient().request(SERVER, lab.choice([3, 4]), timeout=1)

    lab.play(
        10,
        chronyd,
        python,
        lambda: lab.run(f"busybox ntpd -n -w -p {SERVER}", seconds=3),
        lambda: f"ntpdig -p {lab.size(1, 4)} -t 1 {SERVER}",
        lambda: f"chronyc -n -h {SERVER} {lab.choice(['tracking', 'sources', 'sourcestats'])}",
    )


def lease(lab: Lab, server: str, version: int) -> None:
    """The clients configure nothing."""
    lab.sh(f"{' '.join(ON_SERVER)} ip addr add 2001:db8::10/64 dev wire nodad; touch leases")
    lab.serve(server, udp={67: "dhcp"} if version == 4 else {547: "dhcpv6"})

    def dhclient() -> None:
        config = lab.write("dhclient.conf", lab.maybe(f'send host-name "{lab.word(1, 9)}";') + "\ninitial-delay 0;")
        kind = lab.choice(["", "", "-S", "-P"]) * (version == 6)
        lab.run(
            f"dhclient -{version} {kind} -d -1 -cf {config} -sf /bin/true -lf {lab.word(5, 8)} --no-pid wire", seconds=3
        )

    def udhcpc() -> str:
        options = lab.maybe(f"-x hostname:{lab.word(1, 9)} ") + lab.maybe(f"-V {lab.word(1, 20)} ") + lab.maybe("-B")
        return f"busybox udhcpc -i wire -n -q -t 2 -T 2 -s /bin/true {options}"

    def dhcpcd() -> None:
        config = lab.write(
            "dhcpcd.conf", f"noipv6rs\nia_na\nnodelay\nhostname {lab.word(1, 9)}\n{lab.maybe('option rapid_commit')}"
        )
        lab.run(f"dhcpcd -{version} -T -f {config} -c /bin/true wire", seconds=3)

    clients = [dhclient, dhcpcd, *[udhcpc] * (version == 4)]
    lab.play(lab.choice([1, 1, 2]), *lab.sample(clients, 2))  # DHCP's ports are fixed, so a take makes few flows
    if version == 4:  # straight to the server, as when a lease is renewed
        lab.play(lab.size(1, 5), lambda: f"dhcping -t 1 {lab.maybe('-i')} -c {CLIENT} -s {SERVER} -h 02:00:00:00:00:01")


@scene(12)
def dnsmasq_dhcp(lab: Lab) -> None:
    version = lab.choice([4, 6])
    pool = "192.0.2.2,192.0.2.9" if version == 4 else "2001:db8::100,2001:db8::200"
    options = lab.maybe(f"--domain={lab.domain} ") + lab.maybe(f"--dhcp-option=option:domain-search,{lab.domain} ")
    lease(lab, f"dnsmasq -d -C /dev/null --port=0 --no-ping -i wire -l /mnt/leases -F {pool} {options}", version)


@scene(12)
def isc_dhcp(lab: Lab) -> None:
    version = lab.choice([4, 6])
    subnet = "subnet 192.0.2.0 netmask 255.255.255.0 { authoritative; range 192.0.2.2 192.0.2.9; }"
    if version == 6:
        subnet = "subnet6 2001:db8::/64 { range6 2001:db8::100 2001:db8::200; }"
    config = lab.write("dhcpd.conf", f'ping-check false; option domain-name "{lab.domain}"; {subnet}')
    lease(lab, f"dhcpd -{version} -f -cf {config} -lf /mnt/leases --no-pid wire", version)


@scene(6)
def net_snmp(lab: Lab) -> None:
    community = lab.choice(["public", "public", lab.word(2, 8)])
    config = lab.write(
        "snmpd.conf",
        f"""rocommunity {community}\nsyslocation {lab.words(1, 5)}
        createUser {lab.user} SHA {lab.password}long AES\nrouser {lab.user} noauth""",
    )
    lab.serve(f"snmpd -f -C -c {config} udp:161", udp={161: "snmp"})
    lab.serve("socat -u UDP-RECV:162 /dev/null", udp={162: "snmp"})

    def login() -> str:
        secure = f"-v3 -u {lab.user} -l {lab.choice(['authNoPriv', 'authPriv'])} -a SHA -A {lab.password}long -x AES -X {lab.password}long"
        return lab.choice([f"-v1 -c {community}", f"-v2c -c {community}", f"-v2c -c {community}", secure])

    def objects() -> str:
        scalars = ["1.1.0", "1.2.0", "1.3.0", "1.5.0", "2.2.1.10.1", "2.2.1.2.2", "25.3.2.1.5.1", "43.11.1.1.9.1.1"]
        return " ".join("1.3.6.1.2.1." + name for name in lab.some(scalars, 1, lab.choice([1, 1, 3, 9])))

    def table() -> str:
        return "1.3.6.1.2.1." + lab.choice(["1", "2.2.1.2", "4.20", "11"])

    lab.play(
        15,
        lambda: f"snmpget {login()} {SERVER} {objects()}",
        lambda: lab.run(f"snmpwalk {login()} {SERVER} {table()}", seconds=1),
        lambda: f"snmpgetnext {login()} {SERVER} {objects()}",
        lambda: lab.run(f"snmpbulkwalk {login()} {SERVER} {table()}", seconds=1),
        lambda: (
            f"snmptrap -v2c -c {community} {SERVER} '' 1.3.6.1.6.3.1.1.5.3 1.3.6.1.2.1.2.2.1.2.1 s '{lab.words(1, 9)}'"
        ),
    )


@scene(8)
def avahi(lab: Lab) -> None:
    """It announces itself on the lab's wire alone, and neither reflects nor asks further afield."""
    for kind in lab.some(["http", "ipp", "ssh", "airplay", "googlecast", "smb"], 1, 4):
        records = "".join(f"<txt-record>{lab.word()}={lab.word(1, 9)}</txt-record>" for _ in range(lab.size(1, 14)))
        service = f"<service><type>_{kind}._tcp</type><port>80</port>{records}</service>"
        lab.write(
            f"/etc/avahi/services/{kind}.service",
            f"<service-group><name>{lab.words(1, 3)}</name>{service}</service-group>",
        )
    config = lab.write(
        "avahi.conf",
        f"""[server]\nenable-dbus=no\nallow-interfaces=wire\nuse-ipv6={lab.choice(["yes", "no"])}
        [wide-area]\nenable-wide-area=no\n[reflector]\nenable-reflector=no""",
    )
    lab.serve(f"avahi-daemon --no-drop-root --no-chroot --no-rlimits -f {config}", udp={5353: "mdns"})

    def ask() -> None:
        import zeroconf

        kinds = [f"_{kind}._tcp.local." for kind in lab.some(["http", "ipp", "airplay", "googlecast", "raop"], 1, 3)]
        with zeroconf.Zeroconf(interfaces=[CLIENT]) as link:
            zeroconf.ServiceBrowser(link, kinds, handlers=[lambda **_: None])
            time.sleep(lab.size(2, 12))

    lab.play(1, ask)


@scene(5)
def syslog(lab: Lab) -> None:
    lab.serve("socat -u UDP-RECV:514 /dev/null", udp={514: "syslog"})

    def lines() -> list[str]:
        usual = [lab.words(3, 30) for _ in range(lab.size(1, 8))]
        return [f"{lab.choice(usual)} {lab.size(1, 99999)}\n" for _ in range(lab.size(1, 20))]

    def logger() -> None:
        form = lab.choice(["--rfc3164", "--rfc5424", "--rfc5424=notq"])
        lab.run(f"logger -d -n {SERVER} -P 514 {form} -t {lab.word()}", lines(), pause=lab.size(1, 300) / 1e3)

    def python() -> None:
        handler = logging.handlers.SysLogHandler((SERVER, 514))
        for line in lines():
            handler.emit(logging.makeLogRecord({"msg": f"{time.ctime()} {lab.host} {line}", "levelname": "INFO"}))
            time.sleep(lab.size(1, 1000) / 1e3)
        handler.close()

    lab.play(6, logger, logger, python)


@scene(9)
def freeradius(lab: Lab) -> None:
    lab.write("/etc/freeradius/3.0/clients.conf", f"client lab {{\nipaddr = {CLIENT}\nsecret = {lab.password}\n}}")
    reply = lab.maybe(f'\n\tReply-Message = "{lab.words(1, 20)}", Session-Timeout = 3600', 0.8)
    lab.write(
        "/etc/freeradius/3.0/mods-config/files/authorize", f'{lab.user} Cleartext-Password := "{lab.password}"{reply}'
    )
    lab.sh("sed -i 's/^proxy_requests.*/proxy_requests = no/' /etc/freeradius/3.0/radiusd.conf; mkdir /run/freeradius")
    lab.serve("freeradius -f", udp={1812: "radius", 1813: "radius"})

    def attributes() -> str:
        optional = [f"NAS-Identifier={lab.word(2, 9)}", f"NAS-IP-Address={CLIENT}", "NAS-Port=5", "NAS-Port-Type=19"]
        optional += [f"{side}-Station-Id={lab.randbytes(6).hex('-')}" for side in ("Called", "Calling")]
        return ",".join([f"User-Name={lab.user}", *lab.sample(optional, lab.randint(0, 6))])

    def radclient() -> str:
        login = f"{lab.choice(['User', 'CHAP'])}-Password={lab.secret()}{lab.maybe(',Message-Authenticator=0x00')}"
        account = f"Acct-Status-Type={lab.choice(['Start', 'Stop'])},Acct-Session-Id={lab.randbytes(8).hex()}"
        kind, more = lab.choice([("auth", login), ("auth", login), ("acct", account)])
        return f"echo {attributes()},{more} | radclient -c {lab.size(1, 3)} {SERVER} {kind} {lab.password}"

    def eap() -> str:
        method = lab.choice(["PEAP", "PEAP", "TTLS", "MD5"])
        config = lab.write(
            "eap.conf",
            f'network={{\nkey_mgmt=WPA-EAP\neap={method}\nidentity="{lab.user}"\npassword="{lab.secret()}"\n}}',
        )
        return f"eapol_test -c {config} -a {SERVER} -s {lab.password}"

    lab.play(9, radclient, radclient, eap)
