"""IRC, XMPP, MQTT and SIP."""

import time
from contextlib import suppress

from lab import CLIENT, SERVER, UNPACKED, Lab, scene

from scenes.web import context

CRLF = "\r\n"
SIP = {5060: "sip"}


def chat(lab: Lab) -> None:
    def python() -> None:
        import irc.client

        reactor = irc.client.Reactor()
        link = reactor.server().connect(lab.host, 6667, lab.word(2, 4), ircname=lab.words(1, 3))
        channel = "#" + lab.word()
        steps = [
            lambda: link.privmsg(channel, lab.words(1, 14)),
            lambda: link.who(channel),
            lambda: link.mode(channel, ""),
            lambda: link.ping(lab.host),
        ]
        for step in [lambda: None] * 4 + [lambda: link.join(channel), *lab.some(steps, 2, 6), link.quit]:
            time.sleep(0.3)
            reactor.process_once(0.01)
            step()

    def sic() -> None:
        lab.run(
            f"sic -h {lab.host} -n {lab.word(2, 4)}",
            ["", "", "", f":j #{lab.word()}\n", lab.words(1, 9) + "\n", lab.words(1, 9) + "\n"],
            pause=0.4,
        )

    def weechat() -> None:
        server = f"/server add s {lab.host}/6667 -nicks={lab.word(2, 4)} -autojoin=#{lab.word()}; /connect s"
        lab.run(f"weechat-headless -t --plugins irc -r '{server}'", seconds=4)

    def irssi() -> None:
        lab.run(
            f"script -qc 'irssi --home=/mnt/irssi -c {lab.host} -n {lab.word(2, 4)}' /dev/null",
            [""] * 4 + [f"/join #{lab.word()}\r", "hello\r", "/quit\r"],
            pause=0.5,
        )

    def after_the_greeting() -> None:
        nick, channel = lab.word(2, 4), "#" + lab.word()
        login = (
            f"{lab.maybe('CAP LS' + CRLF + 'CAP END' + CRLF, 0.3)}NICK {nick}{CRLF}USER {nick} 0 * :{lab.words(1, 3)}"
        )
        later = [
            f"JOIN {channel}",
            f"MODE {nick} +i",
            f"WHO {channel}",
            f"PRIVMSG {channel} :{lab.words(1, 9)}",
            "LIST",
        ]
        lab.talk(6667, [*lab.choice([[login], login.split(CRLF)]), *lab.some(later, 2, 5), "QUIT"], 0.5)

    lab.play(12, python, after_the_greeting, sic, weechat, after_the_greeting, irssi)


@scene(6)
def ngircd(lab: Lab) -> None:
    config = lab.write(
        "ngircd.conf",
        f"""
        [Global]\nName = {lab.host}\nInfo = {lab.words(1, 5)}\nListen = 0.0.0.0\nMotdFile = {lab.write("motd", lab.text(30, 4000))}
        [Limits]\nMaxConnectionsIP = 0\nMaxPenaltyTime = 0\nMaxNickLength = 20
        [Options]\nPAM = no\nIdent = {lab.choice(["yes", "no"])}\nDNS = {lab.choice(["yes", "no"])}
        NoticeBeforeRegistration = {lab.choice(["yes", "yes", "no"])}\nRequireAuthPing = {lab.choice(["yes", "no"])}""",
    )
    lab.serve(f"ngircd -n -p -f {config}", {6667: "irc"})
    chat(lab)


@scene(6)
def inspircd(lab: Lab) -> None:
    config = lab.write(
        "inspircd.conf",
        f"""
        <server name="{lab.host}" description="{lab.words(1, 5)}" network="{lab.word()}"> <bind port="6667" type="clients">
        <path moduledir="{UNPACKED}/usr/lib/inspircd/modules" datadir="/mnt" logdir="/mnt" runtimedir="/mnt"> <dns timeout="1">
        <connect allow="*" localmax="99" globalmax="99" resolvehostnames="{lab.choice(["yes", "yes", "no"])}">
        <files motd="{lab.write("motd", lab.text(30, 4000))}">
        {" ".join(lab.maybe(f'<module name="{name}">') for name in ("cap", "ident", "conn_waitpong"))}""",
    )
    lab.serve(f"{UNPACKED}/usr/sbin/inspircd --runasroot --nofork --nopid --config {config}", {6667: "irc"})
    chat(lab)


@scene(10)
def prosody(lab: Lab) -> None:
    lab.certificates()
    tls = lab.chance(0.6)
    config = lab.write(
        "prosody.cfg.lua",
        f"""
        run_as_root = true; data_path = "/mnt/tmp"; c2s_require_encryption = false; allow_unencrypted_plain_auth = true
        modules_enabled = {{ "roster", "saslauth", "disco", "ping", "vcard", {'"tls",' * tls} {lab.maybe('"register", "smacks", "carbons"')} }}
        modules_disabled = {{ "s2s" }}; authentication = "internal_plain"; allow_registration = true
        disable_sasl_mechanisms = {{ {lab.maybe('"SCRAM-SHA-1", "SCRAM-SHA-256", "SCRAM-SHA-1-PLUS", "SCRAM-SHA-256-PLUS"')} }}
        ssl = {{ key = "/mnt/key.pem", certificate = "/mnt/cert.pem" }}\nVirtualHost "{lab.host}" """,
    )
    lab.sh(f"prosodyctl --config {config} register {lab.user} {lab.host} {lab.password}")
    lab.serve(f"prosody -F --config {config}", {5222: "xmpp"})
    me = f"{lab.user}@{lab.host}"

    async def slixmpp() -> None:
        import slixmpp

        link = slixmpp.ClientXMPP(f"{me}/{lab.word()}", lab.secret())
        link.ssl_context, link.enable_direct_tls, link.enable_plaintext, link.enable_starttls = (
            context(lab),
            False,
            True,
            True,
        )
        link.plugin["feature_mechanisms"].unencrypted_plain = link.plugin["feature_mechanisms"].unencrypted_scram = True
        link.connect(SERVER, 5222)
        with suppress(TimeoutError):
            await link.wait_until("session_start", 1.5)
            link.send_presence()
            await link.get_roster()
            link.send_message(me, lab.words(1, 20))
        await link.disconnect()

    def perl() -> None:
        secure = lab.maybe("-t -n", 0.5 * tls)
        lab.run(
            f"sendxmpp -u {lab.user} -j {lab.host} -p {lab.secret()} -r {lab.word()} {secure} {me}",
            [lab.words(1, 20)],
            4,
        )

    def go() -> None:
        lab.run(f"go-sendxmpp -n -u {me} -p {lab.secret()} -j {lab.host}:5222 {me}", [lab.words(1, 20)], 3)

    lab.play(9, slixmpp, perl, go if tls else slixmpp)
    lab.play(
        3 * tls,
        lambda: lab.upgrade(
            "xmpp",
            5222,
            [
                f"<stream:stream to='{lab.host}' xmlns='jabber:client' xmlns:stream='http://etherx.jabber.org/streams' version='1.0'>"
            ],
        ),
    )


@scene(5)
def mosquitto(lab: Lab) -> None:
    lab.certificates()
    listeners = "listener 1883\nlistener 8883\ncertfile /mnt/cert.pem\nkeyfile /mnt/key.pem\ncafile /mnt/ca.pem"
    config = lab.write("mosquitto.conf", f"allow_anonymous true\n{listeners}")
    lab.serve(f"mosquitto -c {config}", {1883: "mqtt", 8883: "tls"})

    def topic() -> str:
        return "/".join(lab.words(1, 4).split())

    def options() -> str:
        login = (
            lab.maybe(f"-u {lab.user} -P {lab.password}")
            + lab.maybe(f" -i {lab.word(2, 10)}")
            + lab.maybe(f" --will-topic {topic()}", 0.2)
        )
        return f"-h {lab.host} {login} -q {lab.randint(0, 2)} -V {lab.choice(['31', '311', '311', '5'])} {lab.maybe('--cafile ca.pem --insecure', 0.1)}"

    def paho() -> None:
        import paho.mqtt.client as mqtt

        link = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, lab.word(2, 12))
        link.connect(lab.host, keepalive=1)
        steps = [lambda: link.subscribe(topic()), lambda: link.publish(topic(), lab.text(2, 600), lab.randint(0, 2))]
        for step in [*lab.some(steps, 1, 8), link.disconnect]:
            link.loop(0.2)
            link.loop(0.05)
            step()

    lab.play(
        15,
        lambda: (
            f"mosquitto_pub {options()} -t {topic()} -m '{lab.text(2, 900)}' {lab.maybe('-r')} --repeat {lab.size(1, 5)}"
        ),
        lambda: f"mosquitto_sub {options()} -t '{lab.choice(['#', topic()])}' -W 1 -C 3",
        paho,
    )


def call(lab: Lab, tcp: bool) -> None:
    transport = "tcp" if tcp else "udp"

    def sipp() -> str:
        return f"sipp -sn uac -t {'t1' if tcp else 'u1'} -i {CLIENT} -p {lab.randint(5100, 9000)} -s {lab.word(1, 8)} -m {lab.size(1, 3)} -d 100 -nostdin -timeout 2 {SERVER}"

    def sipsak() -> None:
        mode = lab.choice(["", f"-U -C sip:{lab.user}@{CLIENT} -x 600", f"-M -B '{lab.words(1, 20)}'"])
        lab.run(f"sipsak -E {transport} {mode} -s sip:{lab.word()}@{SERVER}", seconds=1)

    def baresip() -> None:
        lab.write(
            "baresip/config",
            f"module_path /usr/lib/baresip/modules\nmodule g711.so\nmodule_app account.so\nmodule_app menu.so\nnet_interface {CLIENT}",
        )
        lab.write(
            "baresip/accounts", f"<sip:{lab.word()}@{SERVER};transport={transport}>;regint={lab.choice([0, 600])}"
        )
        dial = lab.maybe(f"-e '/dial sip:{lab.word()}@{SERVER};transport={transport}'", 0.7)
        lab.run(f"baresip -f baresip {dial} -t 1", seconds=2)

    lab.play(9, sipp, sipsak, baresip)


@scene(6)
def sipp(lab: Lab) -> None:
    server = f"sipp -sn uas -aa -i {SERVER} -p 5060 -nostdin -max_socket 100 -max_reconnect 99 >/dev/null"
    if tcp := lab.chance():
        lab.serve(f"{server} -t t1", SIP)
    else:
        lab.serve(server, udp=SIP)
    call(lab, tcp)


@scene(3)
def kamailio(lab: Lab) -> None:
    modules = "\n".join(f'loadmodule "{name}.so"' for name in ("sl", "pv", "textops", "auth"))
    answer = lab.choice(['sl_send_reply("200", "OK");', f'www_challenge("{lab.domain}", "1");'])
    config = lab.write(
        "kamailio.cfg",
        f"""listen={SERVER}:5060\nchildren=1\n{modules}
        request_route {{ if (is_method("ACK")) exit; if (is_method("INVITE")) sl_send_reply("100", "Trying"); {answer} }}""",
    )
    lab.serve(f"kamailio -DD -E -Y /mnt/tmp -f {config}", SIP, udp=SIP)
    call(lab, tcp=True)
    call(lab, tcp=False)
