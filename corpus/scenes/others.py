"""Protocols outside the classes, as examples of what should come out unknown."""

from lab import SERVER, Lab, scene

from scenes.web import start_nginx


def talk(lab: Lab, port: int, lines: list[str]) -> None:
    lab.run(f"nc -q0 {SERVER} {port}", [line + "\r\n" for line in lines], pause=0.03)


@scene(2)
def memcached(lab: Lab) -> None:
    def lines() -> list[str]:
        key, value = lab.word(1, 6), lab.word(1, 90)
        return lab.some([f"set {key} 0 0 {len(value)}\r\n{value}", f"get {key}", "stats", "version", f"delete {key}"])

    lab.serve("memcached -u root -U 0", {11211: "other"})
    lab.play(8, lambda: talk(lab, 11211, lines()))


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
        talk(
            lab,
            4222,
            [
                f'CONNECT {{"verbose":false,"name":"{lab.words(1, 12)}"}}\r\nPING',
                f"SUB {subject} 1",
                f"PUB {subject} {len(body)}\r\n{body}",
            ],
        )

    def beanstalk() -> None:
        body = lab.words(1, 30)
        talk(lab, 11300, [f"use {lab.word()}", *lab.some([f"put 0 0 60 {len(body)}\r\n{body}", "stats", "list-tubes"])])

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
