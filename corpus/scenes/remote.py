"""Remote shells and desktops: SSH, Telnet, RDP and VNC."""

import asyncio

from lab import SERVER, UNPACKED, Lab, scene

COMMANDS = ["id", "ls -l /usr", "uname -a", "cat /etc/passwd", "df", "head -c 60000 /bin/bash | base64"]


def ssh_keys(lab: Lab) -> None:
    for name in ("host", "id"):
        lab.sh(f"ssh-keygen -q -N '' -f {name} -t {lab.choice(['ed25519', 'ecdsa', 'rsa -b 2048', 'rsa'])}")
    lab.sh(f"install -D -o {lab.user} id.pub /home/{lab.user}/.ssh/authorized_keys")


def shell_in(lab: Lab, port: int = 22, times: int = 16) -> None:
    def openssh() -> None:
        options = f"-F /dev/null -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o Port={port} -o User={lab.user}"
        kex = lab.choice(
            [
                "curve25519-sha256",
                "ecdh-sha2-nistp256",
                "diffie-hellman-group14-sha256",
                "diffie-hellman-group-exchange-sha256",
            ]
        )
        options += lab.maybe(f" -o KexAlgorithms=^{kex}", 0.7) + lab.maybe(" -C", 0.2)
        options += lab.maybe(f" -o Ciphers=^{lab.choice(['aes128-ctr', 'aes256-gcm@openssh.com', 'aes256-ctr'])}")
        options += lab.maybe(" -o HostKeyAlgorithms=ssh-ed25519,rsa-sha2-256,ecdsa-sha2-nistp256", 0.4)
        options += lab.maybe(f" -o MACs={lab.choice(['hmac-sha1', 'hmac-sha2-256,hmac-sha1,hmac-sha2-512'])}", 0.4)
        prefix, key = ("", "-i id") if lab.chance() else (f"sshpass -p {lab.secret()}", "")
        if lab.chance(0.3):
            lab.run(f"{prefix} ssh -tt {options} {key} {lab.host}", ["", "", "", *"ls\nexit\n"])
        else:
            lab.run(
                f"{prefix} "
                + lab.choice(
                    [
                        f"ssh {options} {key} {lab.host} '{lab.choice(COMMANDS)}'",
                        f"scp -O {options} {key} /bin/ls {lab.host}:",
                    ]
                )
            )

    def paramiko() -> None:
        import paramiko

        with paramiko.SSHClient() as client:
            client.set_missing_host_key_policy(paramiko.AutoAddPolicy())
            client.connect(lab.host, port, lab.user, lab.secret(), look_for_keys=False)
            client.exec_command(lab.choice(COMMANDS))[1].read()

    async def asyncssh() -> None:
        import asyncssh

        async with asyncssh.connect(lab.host, port, username=lab.user, password=lab.secret(), known_hosts=None) as link:
            await link.run(lab.choice(COMMANDS))

    def dropbear() -> str:
        return (
            f"DROPBEAR_PASSWORD={lab.secret()} dbclient -y -y -p {port} {lab.user}@{lab.host} '{lab.choice(COMMANDS)}'"
        )

    def putty() -> None:
        lab.run(f"plink -P {port} -pw {lab.password} {lab.user}@{lab.host} '{lab.choice(COMMANDS)}'", ["y\n"])

    def few_algorithms() -> str:
        """As embedded clients offer."""
        offer = f"-o KexAlgorithms=diffie-hellman-group{lab.choice(['14', '-exchange'])}-sha256 -c aes128-ctr -m hmac-sha1 -o HostKeyAlgorithms=ssh-ed25519,rsa-sha2-256,ecdsa-sha2-nistp256"
        return f"sshpass -p {lab.secret()} ssh -F /dev/null -o StrictHostKeyChecking=no -p {port} {offer} {lab.user}@{lab.host} id"

    lab.play(
        times // 5,
        few_algorithms,
        lambda: f"curl -sk -u {lab.user}:{lab.secret()} sftp://{lab.host}:{port}/etc/hosts",
        lambda: f"ssh-keyscan -p {port} -t {lab.choice(['rsa', 'ed25519'])} {lab.host}",
    )
    lab.play(times, openssh, dropbear, openssh, putty, openssh, paramiko, openssh, asyncssh)


def start_openssh(lab: Lab, port: int = 22) -> None:
    ssh_keys(lab)
    narrow = "KexAlgorithms diffie-hellman-group-exchange-sha256,diffie-hellman-group14-sha256,ecdh-sha2-nistp256"
    config = lab.write(
        "sshd_config",
        f"""
        Port {port}\nHostKey /mnt/host\nUsePAM no\nDebianBanner {lab.choice(["yes", "no"])}\n{lab.maybe(narrow, 0.4)}
        {lab.maybe("Banner " + lab.write("banner", lab.text(40, 900)), 0.3)}\n{lab.maybe("Ciphers aes128-ctr,aes256-ctr", 0.3)}""",
    )
    lab.serve(f"mkdir /run/sshd; /usr/sbin/sshd -D -e -f {config}", {port: "ssh"})


@scene(8)
def openssh(lab: Lab) -> None:
    start_openssh(lab)
    shell_in(lab)


@scene(3)
def dropbear(lab: Lab) -> None:
    ssh_keys(lab)
    lab.serve("dropbearconvert openssh dropbear host host.db; dropbear -F -E -r host.db", {22: "ssh"})
    shell_in(lab)


@scene(2)
def asyncssh(lab: Lab) -> None:
    import asyncssh

    class Server(asyncssh.SSHServer):
        def password_auth_supported(self) -> bool:
            return True

        def validate_password(self, username: str, password: str) -> bool:
            return password == lab.password

    def answer(process) -> None:
        process.stdout.write(lab.text(10, 5000))
        process.exit(0)

    async def server() -> None:
        await asyncssh.create_server(Server, "", 22, server_host_keys=["host"], process_factory=answer)
        await asyncio.Event().wait()

    ssh_keys(lab)
    lab.serve(server, {22: "ssh"})
    shell_in(lab)


def telnet_in(lab: Lab) -> None:
    def session(client: str) -> None:
        lines = f"{lab.user}\n{lab.secret()}\n{lab.choice(COMMANDS[:5])}\nexit\n"
        lab.run(client, ["", "", "", *(lines if lab.chance() else lines.splitlines(True))], 4, 0.06)

    clients = [
        "inetutils-telnet {}",
        "script -qc 'inetutils-telnet {}' /dev/null",
        "script -qc 'busybox telnet {}' /dev/null",
        "plink -telnet {}",
    ]
    lab.play(8, *(lambda client=client: session(client.format(lab.host)) for client in clients))


@scene(6)
def telnetd(lab: Lab) -> None:
    lab.write("/etc/issue.net", lab.text(10, 400))
    lab.serve(f"socat TCP-LISTEN:23,fork,reuseaddr EXEC:'/usr/sbin/telnetd {lab.maybe('-h')}',nofork", {23: "telnet"})
    telnet_in(lab)


@scene(4)
def embedded_telnet(lab: Lab) -> None:
    """As on routers and cameras: few options, a banner and a login prompt."""
    issue = lab.write("issue", lab.text(10, 300))
    lab.serve(f"{UNPACKED}/bin/busybox telnetd -F -f {issue} -l /bin/login", {23: "telnet"})
    telnet_in(lab)


@scene(3)
def twisted_telnet(lab: Lab) -> None:
    def server() -> None:
        from twisted.conch import manhole_tap
        from twisted.internet import reactor

        users = lab.write("users", f"{lab.user}:{lab.password}")
        manhole_tap.makeService(
            {"telnetPort": "tcp:23", "sshPort": None, "namespace": {}, "passwd": users}
        ).startService()
        reactor.run()

    lab.serve(server, {23: "telnet"})
    telnet_in(lab)


def screen(lab: Lab, number: int) -> str:
    lab.sh("mount -t tmpfs lab /tmp/.X11-unix 2>/dev/null || true")
    geometry = lab.choice(["800x600", "1024x768", "1280x800"])
    lab.sh(f"Xvfb :{number} -nolock -screen 0 {geometry}x24 >/dev/null 2>&1 & sleep 1.5")
    return f"DISPLAY=:{number}"


def desktop_in(lab: Lab, modes: list[str]) -> None:
    display = screen(lab, 41)

    def freerdp() -> None:
        options = (
            f"{lab.choice(modes)} {lab.maybe('/d:' + lab.word())} {lab.maybe('/sound')} {lab.maybe('/tls-seclevel:0')}"
        )
        user = lab.user if lab.chance(0.7) else lab.word()
        lab.run(f"{display} xfreerdp /v:{lab.host} /u:{user} /p:{lab.secret()} /cert:ignore {options}", seconds=2)

    def rdesktop() -> None:
        lab.run(f"{display} rdesktop -u {lab.word()} {lab.maybe('-V 1.2')} {lab.host}", ["yes\n"], 2)

    lab.play(9, freerdp, freerdp, rdesktop)


@scene(5)
def xrdp(lab: Lab) -> None:
    lab.certificates()
    layer, versions = lab.choice(["negotiate", "negotiate", "rdp"]), lab.choice(["TLSv1.2", "TLSv1.2, TLSv1.3"])
    edits = {
        "security_layer": layer,
        "ssl_protocols": versions,
        "certificate": "/mnt/cert.pem",
        "key_file": "/mnt/key.pem",
    }
    lab.sh(
        "sed -i " + " ".join(f"-e 's|^{key}=.*|{key}={value}|'" for key, value in edits.items()) + " /etc/xrdp/xrdp.ini"
    )
    lab.serve("mkdir /run/xrdp; xrdp --nodaemon", {3389: "rdp"})
    desktop_in(lab, ["", "", "/sec:tls", "/sec:rdp"])


@scene(4)
def freerdp_shadow(lab: Lab) -> None:
    display = screen(lab, 42)
    digest = "printf %s " + lab.password + " | iconv -t utf-16le | openssl md4 -provider legacy -r | cut -c-32"
    lab.sh(f'echo "{lab.user}:::$({digest}):::" > sam')
    if lab.chance(0.7):  # as Windows mostly does
        lab.sh(
            r"printf 'openssl_conf=a\n[a]\nssl_conf=b\n[b]\nsystem_default=c\n[c]\nMaxProtocol=TLSv1.2\n' > /etc/ssl/openssl.cnf"
        )
    lab.serve(f"{display} freerdp-shadow-cli /port:3389 /sam-file:sam /sec:nla", {3389: "rdp"})
    desktop_in(lab, ["", "/sec:nla"])


def view(lab: Lab) -> None:
    display = screen(lab, 41)
    lab.play(
        6,
        lambda: lab.run(f"{display} xtigervncviewer -passwd passwd {SERVER}::5900", seconds=2),
        lambda: lab.run(f"{display} xtightvncviewer -autopass {SERVER}::5900", [lab.secret() + "\n"], 2),
        lambda: f"vncdo -s {SERVER}::5900 -p {lab.secret()} type {lab.word()} capture shot.png",
    )


@scene(4)
def tigervnc(lab: Lab) -> None:
    lab.sh(f"echo {lab.password} | tigervncpasswd -f > passwd")
    types = lab.choice(["VncAuth", "None", "VncAuth,TLSVnc"])
    lab.serve(
        f"Xtigervnc :43 -nolock -rfbport 5900 -rfbauth passwd -SecurityTypes {types} -desktop '{lab.words(1, 4)}'",
        {5900: "rfb"},
    )
    view(lab)


@scene(4)
def x11vnc(lab: Lab) -> None:
    lab.sh(f"echo {lab.password} | tigervncpasswd -f > passwd")
    options = (
        f"{lab.maybe('-rfbauth passwd', 0.8)} -rfbversion {lab.choice(['3.3', '3.7', '3.8'])} -desktop {lab.word()}"
    )
    lab.serve(f"{screen(lab, 42)} x11vnc -forever -shared -noshm -rfbport 5900 {options}", {5900: "rfb"})
    view(lab)
