"""LDAP, Kerberos, DCE/RPC and DNS."""

import socket
import time

from lab import SERVER, Lab, scene

from scenes.files import share

DNS = {53: "dns"}


def look_up(lab: Lab, base: str, admin: str, sasl: list[str], times: int = 18) -> None:
    def query() -> str:
        return lab.choice(
            ["(objectClass=*)", f"(cn={lab.word()}*)", f"(&(objectClass=person)(|(uid={lab.user})(cn=a*)))"]
        )

    def tools() -> str:
        simple = f"-x -D '{admin}' -w {lab.secret()}"
        login = f"-H ldap://{lab.host} {lab.choice(['-x', simple, simple, *sasl])} {lab.maybe('-ZZ', 0.2)}"
        entry = lab.write(
            "entry", f"dn: cn={(name := lab.word(3, 6))},{base}\nobjectClass: person\ncn: {name}\nsn: {lab.word()}"
        )
        search = f"ldapsearch {login} -z 30 -b '{base}' '{query()}' {lab.maybe('cn mail')}"
        root = f"ldapsearch {login} -s base -b '' {lab.choice(['+', 'supportedSASLMechanisms', ''])}"
        return "LDAPTLS_REQCERT=never " + lab.choice(
            [search, search, root, f"ldapwhoami {login}", f"ldapadd {login} -f {entry}"]
        )

    def python() -> None:
        import ldap3

        server = ldap3.Server(lab.host, get_info=lab.choice([ldap3.NONE, ldap3.NONE, ldap3.DSA]))
        with ldap3.Connection(server, admin, lab.secret(), auto_bind=True) as link:
            for _ in range(lab.randint(0, 4)):
                link.search(base, query(), attributes=lab.choice([["cn"], ["*"]]), size_limit=lab.size(1, 30))

    lab.play(times, tools, tools, python)


@scene(5)
def slapd(lab: Lab) -> None:
    lab.certificates()
    base = ",".join(f"dc={part}" for part in lab.domain.split("."))
    config = lab.write(
        "slapd.conf",
        f"""
        include /etc/ldap/schema/core.schema\nmodulepath /usr/lib/ldap\nmoduleload back_mdb\npidfile /mnt/pid
        TLSCertificateFile /mnt/cert.pem\nTLSCertificateKeyFile /mnt/key.pem\nauthz-regexp uid=([^,]*),.* cn=$1,{base}
        database mdb\nsuffix {base}\nrootdn cn=admin,{base}\nrootpw {lab.password}\ndirectory /mnt/tmp""",
    )
    names = {lab.user, *(lab.word(2, 6) for _ in range(lab.size(2, 40)))}
    people = [
        f"dn: cn={name},{base}\nobjectClass: person\nsn: {lab.words(1, 3)}\nuserPassword: {lab.password}"
        for name in sorted(names)
    ]
    lab.write("people", "\n\n".join([f"dn: {base}\nobjectClass: dcObject\nobjectClass: organization\no: x", *people]))
    lab.serve(f"slapadd -f {config} -l people; slapd -f {config} -h 'ldap:// ldaps://'", {389: "ldap", 636: "tls"})
    look_up(
        lab,
        base,
        f"cn=admin,{base}",
        [f"-Y {kind} -U {lab.user} -w {lab.password}" for kind in ("DIGEST-MD5", "SCRAM-SHA-256")],
    )
    lab.play(3, lambda: f"LDAPTLS_REQCERT=never ldapsearch -x -H ldaps://{lab.host} -b {base}")


def kerberos(lab: Lab) -> str:
    realm = lab.domain.upper()
    lab.write(
        "/etc/krb5.conf",
        f"""
        [libdefaults]\ndefault_realm = {realm}\nudp_preference_limit = {lab.choice([1, 1465, 4096])}\ndns_lookup_kdc = false\nrdns = false
        [realms]\n{realm} = {{\nkdc = {SERVER}\ndatabase_name = /mnt/principal\nkey_stash_file = /mnt/stash\n}}""",
    )
    return realm


def tickets(lab: Lab, user: str, services: list[str]) -> None:
    def impacket() -> None:
        from impacket.krb5 import kerberosv5, types

        kerberosv5.getKerberosTGT(types.Principal(user, type=1), lab.secret(), lab.domain, b"", b"", kdcHost=SERVER)

    def mit() -> str:
        name = user if lab.chance(0.9) else lab.word()
        return f"echo {lab.secret()} | kinit {lab.maybe('-f')} {lab.maybe('-r 1d')} {name}; kvno {lab.choice([*services, 'host/' + lab.word()])}"

    lab.play(9, mit, mit, impacket)


@scene(8)
def mit_kerberos(lab: Lab) -> None:
    kerberos(lab)
    lab.write("/etc/krb5kdc/kdc.conf", "[kdcdefaults]\nkdc_tcp_ports = 88\nkdc_ports = 88")
    lab.sh(f"kdb5_util create -s -P {lab.password}; kadmin.local addprinc -randkey host/{lab.host}")
    lab.sh(f"kadmin.local addprinc {lab.maybe('+requires_preauth', 0.8)} -pw {lab.password} {lab.user}")
    lab.serve("krb5kdc -n", {88: "krb5"}, udp={88: "krb5"})
    tickets(lab, lab.user, [f"host/{lab.host}"])


def start_domain(lab: Lab) -> str:
    """An Active Directory controller, with Kerberos, LDAP, SMB, DCE/RPC and DNS. Returns its realm."""
    lab.password += "Xy9long"
    realm = kerberos(lab)
    options = [
        "posix:eadb=/mnt/eadb",
        "vfs objects=dfs_samba4 acl_xattr xattr_tdb",
        "dns update command=/bin/true",
        "spn update command=/bin/true",
    ]
    options += ["server services=-nbt -drepl -kcc -ntp_signd -dnsupdate"]
    provision = (
        f"--realm={realm} --domain=W{lab.word().upper()} --adminpass={lab.password} --host-ip={SERVER} --server-role=dc"
    )
    lab.sh("rm -rf /etc/samba/smb.conf /var/lib/samba/private/*; mkdir -p /run/samba")
    lab.sh(f"samba-tool domain provision {provision} " + " ".join(f"--option='{option}'" for option in options))
    rpc = dict.fromkeys([135, *range(49152, 49155)], "dcerpc")
    lab.serve(
        "samba -D --option='ldap server require strong auth=no'", {88: "krb5", 389: "ldap", 445: "smb", 53: "dns"} | rpc
    )
    lab.labels[139] = "smb"
    lab.udp_labels |= {88: "krb5", 389: "ldap", 53: "dns"}
    time.sleep(2)
    return realm


@scene(10)
def domain_locator(lab: Lab) -> None:
    """The "LDAP ping" with which a member finds a controller, as in MS-ADTS 6.3.3. Windows gives lengths four bytes."""
    lab.domain = lab.maybe(lab.word(1, 3) + ".") + lab.domain
    start_domain(lab)

    def simple(tag: int, value: bytes) -> bytes:
        return bytes([tag, len(value)]) + value

    def constructed(tag: int, *parts: bytes) -> bytes:
        return bytes([tag, 0x84]) + sum(map(len, parts)).to_bytes(4) + b"".join(parts)

    def locate() -> None:
        name = lab.word(2, 6)
        terms = {"DnsDomain": lab.domain.encode(), "Host": name.upper().encode(), "NtVer": (0x16).to_bytes(4, "little")}
        optional = {"DomainGuid": lab.randbytes(16), "DnsHostName": f"{name}.{lab.domain}".encode(), "AAC": bytes(4)}
        terms |= {key: value for key, value in optional.items() if lab.chance(0.7)}
        equalities = (constructed(0xA3, simple(4, key.encode()), simple(4, value)) for key, value in terms.items())
        of_the_root = bytes.fromhex("0400 0a0100 0a0100 020100 020100 010100")
        search = constructed(
            0x63, of_the_root, constructed(0xA0, *equalities), constructed(0x30, simple(4, b"Netlogon"))
        )
        with socket.socket(type=socket.SOCK_DGRAM) as link:
            link.settimeout(0.5)
            link.sendto(constructed(0x30, simple(2, bytes([lab.randint(1, 127)])), search), (SERVER, 389))
            link.recv(2000)

    lab.play(12, locate)


@scene(7)
def samba_domain(lab: Lab) -> None:
    realm, admin = start_domain(lab), "Administrator"
    login, base = f"-U {admin}%{lab.password}", ",".join(f"dc={part}" for part in lab.domain.split("."))

    def rpcclient() -> str:
        binding = f"ncacn_ip_tcp:{lab.host}[{lab.choice(['sign', 'seal', 'sign,spnego', 'seal,spnego', 'seal,krb5', 'connect'])}]"
        commands = lab.choice(
            ["enumdomusers", "lsaquery", "querydominfo", "dscracknames x", "dsr_getdcname", "epmlookup", "getusername"]
        )
        return f"rpcclient {login} '{binding}' -c '{commands}'"

    def impacket() -> None:
        from impacket.dcerpc.v5 import epm, lsad, nrpc, samr, transport

        interface = lab.choice([samr.MSRPC_UUID_SAMR, nrpc.MSRPC_UUID_NRPC, lsad.MSRPC_UUID_LSAD])
        link = transport.DCERPCTransportFactory(epm.hept_map(SERVER, interface, protocol="ncacn_ip_tcp")).get_dce_rpc()
        if interface == samr.MSRPC_UUID_SAMR:
            link.set_credentials(admin, lab.password)
            link.set_auth_level(lab.choice([5, 6]))
        link.connect()
        link.bind(interface)
        if interface == samr.MSRPC_UUID_SAMR:
            samr.hSamrEnumerateDomainsInSamServer(link, samr.hSamrConnect(link)["ServerHandle"])
        elif interface == nrpc.MSRPC_UUID_NRPC:
            nrpc.hNetrServerReqChallenge(link, nrpc.NULL, lab.word() + "\0", lab.randbytes(8))
        link.disconnect()

    def replication() -> None:
        """The interfaces that Windows members use most, with several contexts offered in one bind."""
        from impacket.dcerpc.v5 import drsuapi, epm, nrpc, transport

        interface = lab.choice([drsuapi.MSRPC_UUID_DRSUAPI, nrpc.MSRPC_UUID_NRPC, epm.MSRPC_UUID_PORTMAP])
        binding = f"ncacn_ip_tcp:{SERVER}[135]"
        if interface != epm.MSRPC_UUID_PORTMAP:
            binding = epm.hept_map(SERVER, interface, protocol="ncacn_ip_tcp")
        link = transport.DCERPCTransportFactory(binding).get_dce_rpc()
        if interface == drsuapi.MSRPC_UUID_DRSUAPI:
            link.set_credentials(admin, lab.password)
            link.set_auth_level(6)
        link.connect()
        link.bind(interface, bogus_binds=lab.randint(0, 2))
        if interface == drsuapi.MSRPC_UUID_DRSUAPI:
            request = drsuapi.DRSBind()
            request["puuidClientDsa"], request["pextClient"] = drsuapi.NTDSAPI_CLIENT_GUID, drsuapi.NULL
            drsuapi.hDRSUnbind(link, link.request(request)["phDrs"])
        elif interface == nrpc.MSRPC_UUID_NRPC:
            nrpc.hDsrGetDcNameEx(link, nrpc.NULL, nrpc.NULL, nrpc.NULL, nrpc.NULL, 0)
        link.disconnect()

    lab.play(20, rpcclient, rpcclient, impacket, replication)

    def member() -> None:
        """As a domain member does: read the root entry, then bind and search on the same connection."""
        import ldap3

        wanted = ["subschemaSubentry", "dsServiceName", "namingContexts", "defaultNamingContext", "schemaNamingContext"]
        wanted += ["configurationNamingContext", "rootDomainNamingContext", "supportedControl", "supportedLDAPVersion"]
        wanted += ["supportedLDAPPolicies", "supportedSASLMechanisms", "dnsHostName", "ldapServiceName", "serverName"]
        link = ldap3.Connection(ldap3.Server(lab.host, get_info=ldap3.NONE), f"{admin}@{realm}", lab.password)
        link.open()
        link.search(
            "", "(objectclass=*)", ldap3.BASE, attributes=[*wanted, "supportedCapabilities"][: lab.randint(8, 15)]
        )
        link.bind()
        for _ in range(lab.randint(1, 4)):
            link.search(base, f"(cn={lab.choice(['A', 'Dom', lab.word()])}*)", attributes=lab.choice([["cn"], ["*"]]))
        link.unbind()

    def impacket_ldap() -> None:
        from impacket.ldap import ldap

        link = ldap.LDAPConnection(f"ldap://{lab.host}", base, SERVER)
        if lab.chance():
            link.kerberosLogin(admin, lab.password, lab.domain, kdcHost=SERVER, useCache=False)
        else:
            link.login(admin, lab.password, lab.domain)
        link.search(searchFilter=f"(cn={lab.choice(['Guest', lab.word()])})", attributes=["cn", "memberOf"])
        link.close()

    lab.play(
        12,
        member,
        impacket_ldap,
        lambda: f"net ads search {login} -S {lab.host} '(cn=Guest)' cn",
        lambda: (
            f"echo -n {lab.password} | adcli show-computer --stdin-password -U {admin} -D {lab.domain} -S {lab.host}"
        ),
    )

    lab.play(4, lambda: f"net ads lookup -S {SERVER}", lambda: f"samba-tool domain info {SERVER}")
    tickets(lab, admin, [f"cifs/{lab.host}", f"ldap/{lab.host}"])
    lab.run(f"echo {lab.password} | kinit {admin}")
    look_up(lab, base, f"{admin}@{realm}", ["-N -Y GSSAPI", "-N -Y GSS-SPNEGO"], 15)
    lab.play(
        5,
        lambda: f"smbclient --use-kerberos=required {login} {lab.maybe('-m SMB2')} //{lab.host}/sysvol -c 'recurse;ls'",
    )
    share(lab, ["none"], "sysvol", admin, 4)
    resolve(lab, [lab.host, f"_ldap._tcp.{lab.domain}"], 6)


def zone(lab: Lab) -> list[str]:
    names = [f"{lab.word(1, 6)}.{lab.domain}" for _ in range(lab.size(5, 60))]
    records = [f"{name}. A 198.51.100.{i + 1}" for name in names for i in range(lab.size(1, 8))]
    records += [f'{name}. TXT "{lab.words(2, 20)[:250]}"' for name in lab.some(names, 3, 30)]
    head = f"$TTL 300\n{lab.domain}. SOA {lab.host}. root.{lab.domain}. 1 1h 1h 1w 1h\n{lab.domain}. NS {lab.host}.\n{lab.host}. A {SERVER}"
    lab.write("zone", "\n".join([head, *records]))
    return names


def resolve(lab: Lab, names: list[str], times: int = 42) -> None:
    def question() -> tuple[str, str]:
        name = lab.choice([*names, *names, lab.domain, f"{lab.word()}.{lab.domain}"])
        return name, lab.choice(["A", "A", "AAAA", "TXT", "ANY", "SOA", "MX", "DNSKEY"])

    def transport(tcp: str) -> str:
        return lab.maybe(tcp, 0.6)

    def dig() -> str:
        questions = " ".join(" ".join(question()) for _ in range(lab.choice([1, 1, 1, 2, 5])))
        options = lab.choice(["", "+noedns", "+dnssec", "+nocookie"])
        return f"dig @{SERVER} {transport('+tcp +keepopen')} {options} " + lab.choice(
            [questions] * 7 + [f"{lab.domain} AXFR"]
        )

    def python() -> None:
        import dns.message
        import dns.query

        ask = lab.choice([dns.query.tcp, dns.query.udp])
        ask(dns.message.make_query(*question(), use_edns=lab.choice([-1, 0])), SERVER, 2)

    def stub_resolver() -> str:
        options = lab.choice(["", "", "edns0", "single-request", "use-vc", "use-vc edns0"])
        lab.write("/etc/resolv.conf", f"nameserver {SERVER}\noptions {options}")
        return (
            lab.choice(["getent ahosts", "getent ahosts", "getent ahostsv4", "busybox nslookup"]) + " " + question()[0]
        )

    lab.play(
        times,
        dig,
        python,
        lambda: f"kdig @{SERVER} {transport('+tcp')} {' '.join(question())}",
        dig,
        lambda: f"drill {transport('-t')} @{SERVER} {' '.join(question())}",
        stub_resolver,
        stub_resolver,
    )


@scene(4)
def bind(lab: Lab) -> None:
    names = zone(lab)
    config = lab.write(
        "named.conf",
        f"""
        options {{ directory "/mnt"; recursion no; notify no; dnssec-validation no; allow-transfer {{ any; }}; pid-file none; }};
        controls {{ }}; zone "{lab.domain}" {{ type primary; file "zone"; {lab.maybe("dnssec-policy default; inline-signing yes;")} }};""",
    )
    lab.serve(f"named -g -n 1 -c {config}", DNS, udp=DNS)
    resolve(lab, names)


@scene(2)
def unbound(lab: Lab) -> None:
    names = zone(lab)
    config = lab.write(
        "unbound.conf",
        f"""
        server:\n interface: {SERVER}\n access-control: 192.0.2.0/24 allow\n username: ""\n chroot: ""\n module-config: iterator
        auth-zone:\n name: {lab.domain}\n zonefile: /mnt/zone""",
    )
    lab.serve(f"unbound -d -c {config}", DNS, udp=DNS)
    resolve(lab, names)


@scene(3)
def nsd(lab: Lab) -> None:
    names = zone(lab)
    config = lab.write(
        "nsd.conf",
        f"""
        server:\n ip-address: {SERVER}\n username: ""\n zonesdir: /mnt\n pidfile: /mnt/pid\n database: ""\n minimal-responses: {lab.choice(["yes", "no"])}
        remote-control:\n control-enable: no\nzone:\n name: {lab.domain}\n zonefile: zone\n provide-xfr: 192.0.2.0/24 NOKEY""",
    )
    lab.serve(f"nsd -d -c {config}", DNS, udp=DNS)
    resolve(lab, names)


@scene(2)
def dnsmasq(lab: Lab) -> None:
    lab.serve(f"dnsmasq -d -C /dev/null --no-resolv --address=/{lab.domain}/198.51.100.1", DNS, udp=DNS)
    resolve(lab, zone(lab))
