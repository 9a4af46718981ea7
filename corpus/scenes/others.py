"""Protocols outside the classes, as examples of what should come out unknown."""

import subprocess

from lab import CLIENT, ON_SERVER, SERVER, Lab, scene

from scenes.web import start_nginx


@scene(2)
def memcached(lab: Lab) -> None:
    def lines() -> list[str]:
        key, value = lab.word(1, 6), lab.word(1, 90)
        return lab.some([f"set {key} 0 0 {len(value)}\r\n{value}", f"get {key}", "stats", "version", f"delete {key}"])

    lab.serve("memcached -u root -U 0", {11211: "other"})
    lab.play(8, lambda: lab.talk(11211, lines()))


@scene(2)
def rsync(lab: Lab) -> None:
    names = lab.files("pub")
    config = lab.write("rsyncd.conf", "[pub]\npath = /mnt/pub\nuse chroot = no")
    lab.serve(f"rsync --daemon --no-detach --config={config} </dev/null", {873: "other"})
    lab.play(
        8,
        lambda: (
            f"rsync -a{lab.maybe('z')} rsync://{lab.host}/{lab.choice(['', 'pub/', 'pub/' + lab.choice(names)])} {lab.word(4, 6)}"
        ),
    )


@scene(2)
def version_control(lab: Lab) -> None:
    lab.files("work", most=9000)
    lab.sh(
        "chown -R root work; git init -q work; git -C work add .; git -C work -c user.name=a -c user.email=a@b.test commit -qm a"
    )
    lab.sh("svnadmin create repository; svn import -qm a work file:///mnt/repository")
    lab.serve("git daemon --export-all --base-path=/mnt & svnserve -d -r repository", {9418: "other", 3690: "other"})
    lab.play(
        10,
        lambda: (
            f"git -c protocol.version={lab.choice('02')} {lab.choice(['clone', 'ls-remote'])} git://{lab.host}/work {lab.word(4, 6)}"
        ),
        lambda: f"cd tmp; svn {lab.choice(['ls', 'log', 'checkout', 'info'])} svn://{lab.host}/",
    )


@scene(2)
def queues(lab: Lab) -> None:
    def zeromq_server() -> None:
        import zmq

        socket = zmq.Context().socket(zmq.REP)
        socket.bind("tcp://*:5555")
        while socket.recv():
            socket.send_string(lab.text(2, 2000))

    def zeromq() -> None:
        import zmq

        with zmq.Context() as context, context.socket(zmq.REQ) as socket:
            socket.connect(f"tcp://{SERVER}:5555")
            for _ in range(lab.randint(1, 5)):
                socket.send_string(lab.text(2, 500))
                socket.recv()

    def nats() -> None:
        subject, body = lab.word(), lab.words(1, 30)
        lab.talk(
            4222,
            [
                f'CONNECT {{"verbose":false,"name":"{lab.words(1, 12)}"}}\r\nPING',
                f"SUB {subject} 1",
                f"PUB {subject} {len(body)}\r\n{body}",
            ],
        )

    def beanstalk() -> None:
        body = lab.words(1, 30)
        lab.talk(11300, [f"use {lab.word()}", *lab.some([f"put 0 0 60 {len(body)}\r\n{body}", "stats", "list-tubes"])])

    lab.serve(zeromq_server, {5555: "other"})
    lab.serve("nats-server & beanstalkd -l 0.0.0.0", {4222: "other", 11300: "other"})
    lab.play(12, zeromq, nats, beanstalk)


@scene(2)
def socks(lab: Lab) -> None:
    names, login = start_nginx(lab), lab.chance()
    lab.serve(f"microsocks {f'-u {lab.user} -P {lab.password}' * login}", {1080: "other"})
    proxy = f"{lab.user}:{lab.password}@" * login + SERVER
    lab.play(
        8,
        lambda: (
            f"curl -sk -x {lab.choice(['socks5', 'socks5h'])}://{proxy} {lab.choice(['http', 'https'])}://{lab.host}/{lab.choice(names)}"
        ),
    )


@scene(3)
def block_storage(lab: Lab) -> None:
    target = f"iqn.2020-01.{lab.domain}:{lab.word()}"
    lab.sh("truncate -s 8M disk")
    admin = "tgtadm --lld iscsi --tid 1"
    export = f"{admin} -m target -o new -T {target}; {admin} -m logicalunit -o new --lun 1 -b disk; {admin} -m target -o bind -I ALL"
    lab.serve(f"nbdkit -f random 300K & tgtd; sleep 1; {export}", {10809: "other", 3260: "other"})
    lab.play(
        10,
        lambda: f"{lab.choice(['nbdinfo', 'nbdinfo --list', 'nbddump -n 9000'])} nbd://{SERVER}",
        lambda: lab.choice([f"iscsi-ls {lab.maybe('-s')} iscsi://{SERVER}", f"iscsi-inq iscsi://{SERVER}/{target}/1"]),
    )


@scene(3)
def portmap(lab: Lab) -> None:
    lab.serve("mkdir /run/rpcbind; rpcbind -f", {111: "other"}, udp={111: "other"})
    lab.play(
        10,
        lambda: (
            "rpcinfo "
            + lab.choice(
                [
                    f"-p {SERVER}",
                    f"-s {SERVER}",
                    f"-u {SERVER} 100000",
                    f"-T udp {SERVER} 100000 4",
                    f"-t {SERVER} 100000",
                ]
            )
        ),
    )


@scene(4)
def bgp(lab: Lab) -> None:
    def bird(name: str, here: str, there: str, options: str) -> str:
        routes = " ".join(f"route 10.{i}.0.0/{lab.randint(16, 24)} blackhole;" for i in range(lab.size(1, 200)))
        session = f"local as {64500 + (here == SERVER)}; neighbor {there} as {64500 + (there == SERVER)}; hold time 3; connect delay time 0; {options}"
        config = lab.write(
            f"{name}.conf",
            f"router id {here}; protocol device {{}} protocol static {{ ipv4; {routes} }} protocol bgp {{ {session} ipv4 {{ import all; export all; }}; }}",
        )
        return f"bird -f -c {config} -s {name}.socket"

    lab.serve(bird("far", SERVER, CLIENT, "passive; error wait time 0,0;"), {179: "other"})
    lab.play(2, lambda: lab.run(bird("near", CLIENT, SERVER, ""), seconds=4))


@scene(3)
def line_protocols(lab: Lab) -> None:
    """Servers that greet and take short commands, as the mail protocols do, and finger."""
    music = lab.write(
        "mpd.conf", 'bind_to_address "0.0.0.0"\nzeroconf_enabled "no"\naudio_output {\ntype "null"\nname "none"\n}'
    )
    dictionary = lab.write(
        "dictd.conf",
        'database elements { data "/usr/share/dictd/elements.dict.dz" index "/usr/share/dictd/elements.index" }',
    )
    finger = "socat TCP-LISTEN:79,fork,reuseaddr EXEC:'efingerd -n',nofork"
    lab.serve(
        f"mpd --no-daemon {music} & dictd -c {dictionary} --listen-to {SERVER} & {finger}",
        dict.fromkeys([6600, 2628, 79], "other"),
    )
    lab.play(
        12,
        lambda: f"mpc -h {SERVER} {lab.choice(['status', 'stats', 'outputs', 'playlist'])}",
        lambda: f"dict -h {SERVER} {lab.choice(['iron', 'neon', '-D', '-m carbon', lab.word()])}",
        lambda: f"finger {lab.choice([lab.user, 'root', lab.word()])}@{SERVER}",
    )


@scene(3)
def remote_calls(lab: Lab) -> None:
    import thriftpy2.rpc

    interface = lab.write("echo.thrift", "service Echo { string ask(1: string text) }")
    service = thriftpy2.load(interface, module_name="echo_thrift").Echo

    class Handler:
        def ask(self, _: str) -> str:
            return lab.text(2, 3000)

    def thrift() -> None:
        with thriftpy2.rpc.client_context(service, SERVER, 9090) as link:
            for _ in range(lab.size(1, 8)):
                link.ask(lab.text(2, 300))

    def gearman() -> str:
        job = f"gearman -h {SERVER} -f {lab.word()}"
        return f"{job} -w -c 1 -- wc & {job} '{lab.words(1, 30)}'; gearadmin -h {SERVER} --status"

    def distcc() -> str:
        source = lab.write("a.c", f'char *a = "{lab.words(1, 300)}";')
        return f"DISTCC_HOSTS={SERVER} distcc gcc -c {source}"

    lab.serve(lambda: thriftpy2.rpc.make_server(service, Handler(), SERVER, 9090).serve(), {9090: "other"})
    lab.serve(
        f"gearmand -L {SERVER} -l stderr & distccd --daemon --allow {CLIENT} --enable-tcp-insecure & Xvfb :0 -nolock -listen tcp -ac",
        dict.fromkeys([4730, 3632, 6000], "other"),
    )
    lab.play(
        12,
        thrift,
        gearman,
        distcc,
        lambda: f"{lab.choice(['xdpyinfo', 'xlsfonts', 'xprop -root'])} -display {SERVER}:0",
    )


@scene(3)
def iperf(lab: Lab) -> None:
    lab.serve("iperf3 -s & iperf -s -u", {5201: "other"}, udp={5001: "other"})
    lab.udp_labels[5201] = "other"
    lab.play(
        4,
        lambda: f"iperf3 -c {SERVER} -u -b 200K -t 1 -l {lab.size(40, 1200)} {lab.maybe('-R')}",
        lambda: f"iperf -c {SERVER} -u -b 300K -t 0.5 -l {lab.choice([1200, lab.size(100, 1200)])}",
    )


@scene(4)
def mosh(lab: Lab) -> None:
    def session() -> None:
        greeting = subprocess.check_output(
            [*ON_SERVER, "mosh-server", "new", "-i", SERVER], text=True, stdin=subprocess.DEVNULL
        )
        port, key = greeting.split("MOSH CONNECT ")[1].split()[:2]
        lab.run(
            f"MOSH_KEY={key} script -qc 'stty rows 24 cols 80; mosh-client {SERVER} {port}' /dev/null",
            ["", *"ls /usr\rexit\r"],
            4,
            0.12,
        )

    lab.udp_labels[None] = "other"
    lab.play(3, session)


@scene(3)
def l2tp(lab: Lab) -> None:
    def xl2tpd(name: str, section: str) -> str:
        config = lab.write(f"{name}.conf", f"[global]\nforce userspace = yes\n{section}\nhostname = {lab.word(1, 6)}")
        return f"xl2tpd -D -c {config} -p {name}.pid -C {name}.control"

    lab.serve(
        xl2tpd("far", "[lns default]\nip range = 198.51.100.2-198.51.100.9\nlocal ip = 198.51.100.1"),
        udp={1701: "other"},
    )
    lab.run(xl2tpd("near", f"[lac vpn]\nlns = {SERVER}\nautodial = yes"), seconds=2)
