"""FTP, TFTP, SMB and BitTorrent."""

import ftplib
import io
import time

from lab import SERVER, UNPACKED, Lab, scene

from scenes.web import context

FTP = {21: "ftp", None: "ftp-data"}


def transfer(lab: Lab, names: list[str], tls: bool = False) -> None:
    def python() -> None:
        with ftplib.FTP_TLS(lab.host, context=context(lab)) if tls and lab.chance() else ftplib.FTP(lab.host) as link:
            link.login(
                *lab.choice([(lab.user, lab.secret()), (lab.user, lab.password), ("anonymous", lab.word() + "@")])
            )
            link.set_pasv(lab.chance(0.7))
            for command in lab.some(["SYST", "FEAT", "PWD", "TYPE I", "NOOP"], 0, 4):
                link.sendcmd(command)
            link.retrlines("LIST", len)
            link.retrbinary(f"RETR {lab.choice(names)}", len)
            link.storbinary(f"STOR {lab.word()}", io.BytesIO(lab.text(100, 99000).encode()))

    def url() -> str:
        return f"ftp://{lab.user}:{lab.secret()}@{lab.host}/{lab.maybe(lab.choice(names), 0.8)}"

    def by_hand() -> None:
        lines = [
            f"USER {lab.choice([lab.user, 'anonymous'])}",
            f"PASS {lab.secret()}",
            *lab.some(["SYST", "PWD", "FEAT", "TYPE I"], 0, 3),
            "QUIT",
        ]
        if tls:
            lab.upgrade("ftp", 21, lines)
        else:
            lab.talk(21, lines, 0.1)

    lab.play(
        16,
        python,
        by_hand,
        lambda: f"curl -sk {lab.choice(['', '-P -', '--disable-epsv', '--ftp-ssl-control' * tls])} {url()}",
        lambda: f"wget -qO- -t1 {url()}",
        lambda: (
            f"lftp -c 'set ssl:verify-certificate no; set ftp:ssl-protect-data no; set net:max-retries 1; open -u {lab.user},{lab.password} {lab.host}; ls; cat {lab.choice(names)}'"
        ),
        lambda: lab.run(
            f"tnftp -n {lab.host}", [f"user {lab.user} {lab.secret()}\n", "dir\n", f"get {lab.choice(names)} got\n"]
        ),
        lambda: f"busybox ftpget -u {lab.user} -p {lab.password} {lab.host} got {lab.choice(names)}",
        lambda: f"ncftpls -r1 -u {lab.user} -p {lab.password} ftp://{lab.host}/",
    )


@scene(5)
def vsftpd(lab: Lab) -> None:
    lab.certificates()
    tls = lab.chance(0.4)
    banner = lab.choice(
        [
            "",
            f"ftpd_banner={lab.host} FTP server ({lab.words(1, 5)}) ready.",
            "banner_file=" + lab.write("banner", lab.text(50, 600)),
        ]
    )
    settings = f"""listen=YES local_enable=YES write_enable=YES anonymous_enable=YES seccomp_sandbox=NO isolate=NO isolate_network=NO
        secure_chroot_dir=/usr/share/empty delay_failed_login=0 pam_service_name=vsftpd ssl_enable={"YES" if tls else "NO"}
        rsa_cert_file=/mnt/both.pem force_local_data_ssl=NO force_local_logins_ssl=NO"""
    config = lab.write(
        "vsftpd.conf", "\n".join([*settings.replace("/usr/share/empty", "/run/empty").split(), banner or "#"])
    )
    lab.serve(f"mkdir /run/empty; vsftpd {config}", FTP)
    transfer(lab, lab.files(f"/home/{lab.user}"), tls)


@scene(3)
def pure_ftpd(lab: Lab) -> None:
    lab.serve(f"{UNPACKED}/usr/sbin/pure-ftpd -H -l unix {lab.maybe('-E')} -S 21", FTP)
    transfer(lab, lab.files(f"/home/{lab.user}"))


@scene(3)
def proftpd(lab: Lab) -> None:
    config = lab.write(
        "proftpd.conf",
        f"""
        ServerName "{lab.words(1, 3)}"\nDefaultServer on\nUseReverseDNS off\nUseIPv6 off\nUser nobody\nGroup nogroup
        ScoreboardFile off\nPidFile /etc/proftpd.pid\nAuthOrder mod_auth_unix.c\nDelayEngine off\nWtmpLog off""",
    )
    lab.serve(f"{UNPACKED}/usr/sbin/proftpd -n -c {config}", FTP)
    transfer(lab, lab.files(f"/home/{lab.user}"))


@scene(3)
def pyftpdlib(lab: Lab) -> None:
    names = lab.files("pub")
    lab.serve(f"python -m pyftpdlib -p 21 -w -d pub -u {lab.user} -P {lab.password}", FTP)
    transfer(lab, names)


def trivial_transfers(lab: Lab, server: str) -> None:
    """The request goes to port 69, and the file moves in a flow of its own."""
    names = lab.files("boot", most=60_000)
    lab.sh("chmod -R a+rwX boot")
    lab.serve(server, udp={69: "tftp", None: "tftp"})

    def name() -> str:
        return lab.choice(names) if lab.chance(0.85) else lab.word(2, 9)

    def block() -> int:
        return lab.choice([512, 512, 1024, 1408, 1456])

    lab.play(
        12,
        lambda: (
            f"tftp -m {lab.choice(['binary', 'ascii'])} {SERVER} -c {lab.choice([f'get {name()} got', f'put /etc/services {name()}'])}"
        ),
        lambda: f"curl -s {lab.choice(['--tftp-no-options', f'--tftp-blksize {block()}'])} tftp://{SERVER}/{name()}",
        lambda: f"busybox tftp -b {block()} -g -l got -r {name()} {SERVER}",
        lambda: (
            f"atftp {lab.maybe('--option tsize')} {lab.choice(['-g -l got', '-p -l /etc/services'])} -r {name()} {SERVER}"
        ),
    )


@scene(3)
def tftpd(lab: Lab) -> None:
    trivial_transfers(lab, "in.tftpd -L -c -4 -s /mnt/boot")


@scene(3)
def atftpd(lab: Lab) -> None:
    trivial_transfers(lab, f"{UNPACKED}/usr/sbin/atftpd --daemon --no-fork --no-multicast /mnt/boot")


def share(lab: Lab, names: list[str], name: str = "data", user: str = "", times: int = 16) -> None:
    user = user or lab.user

    def smbclient() -> str:
        dialect = lab.choice(["", "", "-m SMB2", "-m SMB3_02", "-m NT1", "-m SMB2_02"])
        lowest = lab.maybe("--option='client min protocol=NT1'", 1 if "NT1" in dialect else 0.5)
        login = lab.choice([f"-U {user}%{lab.secret()}"] * 4 + ["-N"]) + lab.maybe(" -p 139", 0.15)
        commands = ";".join(lab.some(["ls", f"get {lab.choice(names)} got", f"put /bin/ls {lab.word()}", "du"]))
        return f"smbclient {dialect} {lowest} {login} " + lab.choice(
            [f"//{lab.host}/{name} -c '{commands}'"] * 3 + [f"-L {lab.host}"]
        )

    def impacket() -> None:
        from impacket import smb, smbconnection

        dialect = lab.choice([None, None, smb.SMB_DIALECT, smbconnection.SMB2_DIALECT_21])
        link = smbconnection.SMBConnection(lab.host, SERVER, preferredDialect=dialect, timeout=3)
        link.login(user, lab.secret(), lab.maybe(lab.word()))
        link.listPath(name, "*")
        link.getFile(name, lab.choice(names), len)
        link.close()

    def smbprotocol() -> None:
        import smbclient

        smbclient.register_session(lab.host, user, lab.password, auth_protocol=lab.choice(["ntlm", "negotiate"]))
        try:
            smbclient.listdir(f"//{lab.host}/{name}")
        finally:
            smbclient.reset_connection_cache()

    lab.play(times, smbclient, impacket, smbclient, smbprotocol)


@scene(7)
def samba(lab: Lab) -> None:
    names = lab.files("data")
    lab.write(
        "/etc/samba/smb.conf",
        f"""
        [global]\nworkgroup = {lab.word().upper()}\nserver min protocol = {lab.choice(["NT1", "NT1", "SMB2"])}\nmap to guest = bad user
        server signing = {lab.choice(["auto", "mandatory"])}\nload printers = no\nmulticast dns register = no
        [data]\npath = /mnt/data\nread only = no\nguest ok = yes""",
    )
    lab.sh(f"mkdir -p /run/samba; (echo {lab.password}; echo {lab.password}) | smbpasswd -s -a {lab.user}")
    lab.serve("smbd -D", {445: "smb", 139: "smb"})
    share(lab, names)
    old = "--option='client min protocol=CORE' --option='client use spnego=no' --option='client ntlmv2 auth=no'"
    lab.play(
        4,
        lambda: (
            f"smbclient {old} -m {lab.choice(['NT1', 'NT1', 'LANMAN2'])} {lab.choice(['-N', f'-U {lab.user}%{lab.password}'])} //{lab.host}/data -c ls"
        ),
    )


@scene(2)
def impacket_smb(lab: Lab) -> None:
    def server() -> None:
        from impacket.smbserver import SimpleSMBServer

        listener = SimpleSMBServer()
        listener.addShare("DATA", "/mnt/data")
        listener.setSMB2Support(lab.chance())
        listener.start()

    names = lab.files("data")
    lab.serve(server, {445: "smb"})
    share(lab, names)


def torrent_session(lab: Lab, port: int, encryption: int, utp: bool = False):
    import libtorrent

    quiet = dict.fromkeys(["enable_dht", "enable_lsd", "enable_upnp", "enable_natpmp"], False)
    quiet |= {"enable_outgoing_utp": utp, "enable_outgoing_tcp": not utp}
    policy = {"out_enc_policy": encryption, "in_enc_policy": 1, "allow_multiple_connections_per_ip": True}
    return libtorrent.session(quiet | policy | {"listen_interfaces": f"0.0.0.0:{port}", "user_agent": lab.words(1, 2)})


def swarm(lab: Lab, seeder) -> None:
    """One seeder, found through a tracker that is a static file."""
    import libtorrent

    lab.write("tracker/.keep", "")
    peers = bytes(map(int, SERVER.split("."))) + (6881).to_bytes(2)
    with open("tracker/announce", "wb") as file:  # noqa: PTH123
        file.write(libtorrent.bencode({"interval": 1800, "peers": peers}))
    with open("payload", "wb") as file:  # noqa: PTH123
        file.write(lab.randbytes(lab.size(100_000, 4_000_000)))
    storage = libtorrent.file_storage()
    libtorrent.add_files(storage, "payload")
    torrent = libtorrent.create_torrent(storage, 16384, libtorrent.create_torrent.v1_only)
    torrent.add_tracker(f"http://{SERVER}:6969/announce")
    libtorrent.set_piece_hashes(torrent, ".")
    with open("t.torrent", "wb") as file:  # noqa: PTH123
        file.write(libtorrent.bencode(torrent.generate()))
    lab.serve("busybox httpd -f -p 6969 -h tracker", {6969: "http"})
    lab.serve(seeder, {6881: "bittorrent"})
    lab.udp_labels[6881] = "bittorrent"
    time.sleep(2)

    def leech() -> None:
        session = torrent_session(lab, lab.randint(7000, 9000), lab.choice([0, 2]), utp=lab.chance(0.4))
        handle = session.add_torrent({"ti": libtorrent.torrent_info("t.torrent"), "save_path": lab.word(6, 8)})
        handle.connect_peer((SERVER, 6881))
        time.sleep(2.5)

    def aria2() -> None:
        crypto = lab.choice(["", "--bt-force-encryption", "--bt-require-crypto"])
        lab.run(f"aria2c {ARIA2} {crypto} --seed-time=0 -d {lab.word(6, 8)} t.torrent", seconds=4)

    lab.play(8, leech, aria2, leech)


ARIA2 = "-q --enable-dht=false --bt-enable-lpd=false --enable-peer-exchange=false"


@scene(3)
def aria2(lab: Lab) -> None:
    swarm(lab, f"aria2c {ARIA2} -V --seed-ratio=0 --listen-port=6881 --bt-exclude-tracker='*' t.torrent")


@scene(5)
def libtorrent(lab: Lab) -> None:
    def seeder() -> None:
        import libtorrent

        session = torrent_session(lab, 6881, 1)
        session.add_torrent({"ti": libtorrent.torrent_info("t.torrent"), "save_path": "."})
        time.sleep(100)

    swarm(lab, seeder)
