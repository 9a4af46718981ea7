"""SMTP, IMAP and POP3."""

import asyncio
import imaplib
import poplib
import smtplib

from lab import UNPACKED, Lab, scene

from scenes.web import context


def send(lab: Lab, times: int = 16) -> None:
    def sender() -> str:
        return f"{lab.word(1, 6)}@{lab.word(1, 5)}.example"

    def recipients() -> list[str]:
        return [f"{lab.user if lab.chance(0.8) else lab.word()}@{lab.host}" for _ in range(lab.choice([1, 1, 1, 2, 4]))]

    def python() -> None:
        with smtplib.SMTP(lab.host, local_hostname=lab.choice([lab.word(), "pc." + lab.domain, "[192.0.2.7]"])) as link:
            link.helo() if lab.chance(0.15) else link.ehlo()
            if link.has_extn("starttls") and lab.chance(0.4):
                link.starttls(context=context(lab))
                link.ehlo()
            if link.has_extn("auth") and lab.chance(0.6):
                link.login(lab.user, lab.secret(), initial_response_ok=lab.chance())
            for _ in range(lab.choice([1, 1, 2])):
                link.sendmail(sender(), recipients(), lab.mail())

    def swaks() -> str:
        login = lab.maybe(f"--auth-optional {lab.choice(['LOGIN', 'PLAIN'])} -au {lab.user} -ap {lab.secret()}")
        options = (
            f"{lab.maybe('--pipeline')} {lab.maybe('--tls-optional', 0.3)} {login} --ehlo {lab.word()}.{lab.domain}"
        )
        return f"swaks -s {lab.host} -f {sender()} -t {','.join(recipients())} {options} -d @{lab.write('mail', lab.mail())}"

    def msmtp() -> None:
        tls = lab.maybe("--tls=on --tls-certcheck=off", 0.3)
        lab.run(f"msmtp --host={lab.host} --from={sender()} {tls} {' '.join(recipients())}", [lab.mail()])

    def curl() -> str:
        options = f"--mail-from {sender()} --mail-rcpt {recipients()[0]} {lab.maybe('--ssl', 0.3)}"
        return f"curl -sk smtp://{lab.host}/{lab.word()} {options} -T {lab.write('mail', lab.mail())}"

    lab.play(times, python, swaks, msmtp, python, swaks, curl)


def start_postfix(lab: Lab) -> None:
    lab.certificates()
    lab.write(
        "/etc/postfix/main.cf",
        f"""
        compatibility_level = 3.6\nmyhostname = {lab.host}\nmydestination = {lab.host}\ninet_protocols = ipv4\nalias_maps =
        smtpd_banner = $myhostname ESMTP {lab.choice(["Postfix", "Postfix (Debian/GNU)", lab.words(0, 10)])}
        default_transport = discard\nlocal_transport = discard\nsmtpd_peername_lookup = no\nmynetworks = 127.0.0.1
        smtpd_tls_security_level = {lab.choice(["may", "may", "none"])}\nsmtpd_tls_chain_files = /mnt/both.pem""",
    )
    lab.serve("postconf -F '*/*/chroot = n'; postfix start", {25: "smtp"})


@scene(5)
def postfix(lab: Lab) -> None:
    start_postfix(lab)
    send(lab)


@scene(5)
def exim(lab: Lab) -> None:
    lab.certificates()
    logins = """
        begin authenticators
        plain:\n driver = plaintext\n public_name = PLAIN\n server_prompts = :\n server_condition = true
        login:\n driver = plaintext\n public_name = LOGIN\n server_prompts = Username:: : Password::\n server_condition = true"""
    config = lab.write(
        "exim.conf",
        f"""
        primary_hostname = {lab.host}\nspool_directory = /mnt/spool\nlog_file_path = /mnt/spool/%s\nkeep_environment =
        acl_smtp_rcpt = accept\nacl_smtp_data = discard\ntls_certificate = /mnt/both.pem\nhost_lookup =
        tls_advertise_hosts = {lab.maybe("*", 0.7)}\nchunking_advertise_hosts = {lab.maybe("*")}
        {lab.maybe(logins, 0.7)}""",
    )
    lab.sh("id Debian-exim || useradd -r --badname Debian-exim; install -d -o Debian-exim spool")
    lab.serve(f"{UNPACKED}/usr/sbin/exim4 -C {config} -bdf -oX 25", {25: "smtp"})
    send(lab)


@scene(4)
def aiosmtpd(lab: Lab) -> None:
    from aiosmtpd.smtp import SMTP

    lab.certificates()
    options = {"hostname": lab.host, "ident": "ESMTP " + lab.words(0, 12), "auth_require_tls": False}
    options |= {"tls_context": context(lab, server=True) if lab.chance() else None, "auth_callback": lambda *_: True}

    async def server() -> None:
        listener = await asyncio.get_running_loop().create_server(lambda: SMTP(object(), **options), port=25)
        await listener.serve_forever()

    lab.serve(server, {25: "smtp"})
    send(lab)


def fetch(lab: Lab, times: int = 27) -> None:
    def imap() -> None:
        link = imaplib.IMAP4(lab.host)
        link.tagpre = lab.choice([b"", b"A", b"a00", link.tagpre])
        link.tagre = imaplib.re.compile(rb"(?P<tag>" + link.tagpre + rb"\d+) (?P<type>[A-Z]+) (?P<data>.*)")
        if "STARTTLS" in link.capabilities and lab.chance(0.3):
            link.starttls(context(lab))
        if lab.chance(0.7):
            link.login(lab.user, lab.secret())
        else:
            link.authenticate("PLAIN", lambda _: f"\0{lab.user}\0{lab.secret()}".encode())
        for step in lab.some([link.list, link.lsub, link.capability, link.noop, link.namespace], 0, 3):
            step()
        link.select()
        for items in lab.some(["(FLAGS)", "(RFC822)", "(UID RFC822.SIZE BODY.PEEK[HEADER])"]):
            link.fetch(lab.choice(["1", "2", "1:*"]), items)
        link.logout()

    def pop() -> None:
        link = poplib.POP3(lab.host)
        if lab.chance() and "STLS" in link.capa() and lab.chance(0.4):
            link.stls(context(lab))
        link.user(lab.user)
        link.pass_(lab.secret())
        for step in [link.stat, *lab.some([link.list, link.uidl, lambda: link.retr(1), lambda: link.top(2, 0)], 0, 5)]:
            step()
        link.quit()

    def curl(url: str) -> str:
        return f"curl -sk {lab.maybe('--ssl', 0.25)} {lab.maybe('--sasl-ir')} -u {lab.user}:{lab.secret()} '{url}'"

    def fetchmail() -> str:
        tls = lab.maybe("sslproto ''", 0.7)
        rules = f"poll {lab.host} proto {lab.choice(['imap', 'pop3'])} user {lab.user} pass {lab.secret()} keep fetchall no sslcertck {tls} mda cat"
        return f"chmod 600 {lab.write('fetchmailrc', rules)}; fetchmail -f fetchmailrc --pidfile /mnt/f.pid"

    def mpop() -> str:
        login = (
            f"--user={lab.user} --passwordeval='echo {lab.secret()}' --auth={lab.choice(['user', 'plain', 'login'])}"
        )
        return f"mpop --host={lab.host} {login} --keep=on --only-new=off --delivery=mbox,/mnt/mbox"

    def mbsync() -> str:
        stores = f"IMAPStore r\nHost {lab.host}\nUser {lab.user}\nPass {lab.secret()}\nSSLType None\nAuthMechs {lab.choice(['LOGIN', 'PLAIN'])}"
        rules = f"{stores}\n\nMaildirStore l\nInbox /mnt/{lab.word(5, 6)}\n\nChannel c\nFar :r:\nNear :l:\nCreate Near\nSync Pull\nSyncState *"
        return f"mbsync -c {lab.write('mbsyncrc', rules)} c"

    imap_url, pop_url = f"imap://{lab.host}/INBOX;UID=1", f"pop3://{lab.host}/{lab.maybe('1')}"
    lab.play(times, imap, pop, lambda: curl(imap_url), lambda: curl(pop_url), fetchmail, mpop, mbsync, imap, pop)


@scene(8)
def dovecot(lab: Lab) -> None:
    lab.certificates()
    for i in range(lab.randint(2, 20)):
        lab.write(f"/home/{lab.user}/Maildir/new/{i}", lab.mail())
    lab.sh(f"cd /home/{lab.user}; mkdir Maildir/cur Maildir/tmp; chown -R {lab.user} .")
    greeting = lab.choice(["Dovecot ready.", "Dovecot (Debian) ready.", f"{lab.host} {lab.words(1, 8)} ready"])
    config = lab.write(
        "dovecot.conf",
        f"""
        protocols = imap pop3\nlisten = *\nlog_path = /mnt/log\nmail_location = maildir:~/Maildir\nlogin_greeting = {greeting}
        ssl = {lab.choice(["yes", "yes", "no"])}\nssl_cert = </mnt/cert.pem\nssl_key = </mnt/key.pem\ndisable_plaintext_auth = no
        auth_mechanisms = plain login {lab.maybe("cram-md5 apop", 0.3)}\nauth_failure_delay = 0
        passdb {{\n driver = static\n args = password={lab.password} nodelay=y\n}}\nuserdb {{\n driver = passwd\n}}
        service anvil {{\n unix_listener anvil-auth-penalty {{\n mode = 0\n}}\n}}""",
    )
    lab.serve(f"dovecot -F -c {config}", {143: "imap", 110: "pop3"})
    lab.play(
        6,
        lambda: lab.upgrade("pop3", 110, [f"USER {lab.user}", f"PASS {lab.secret()}", "LIST", "QUIT"]),
        lambda: lab.upgrade("imap", 143, [f"a LOGIN {lab.user} {lab.secret()}", "b LOGOUT"]),
        lambda: lab.talk(
            110,
            [*lab.some(["AUTH", "CAPA"], 0, 2), f"USER {lab.user}", f"PASS {lab.secret()}", "STAT", "LIST", "QUIT"],
            0.1,
        ),
    )
    fetch(lab)


@scene(3)
def twisted_mail(lab: Lab) -> None:
    """Logins only: this server has no mail."""

    def server() -> None:
        from twisted.cred import checkers, portal
        from twisted.internet import protocol, reactor
        from twisted.mail import imap4, pop3
        from zope.interface import implementer

        @implementer(portal.IRealm)
        class Realm:
            def requestAvatar(self, name, mind, interface):
                mailbox = imap4.MemoryAccount(name) if interface is imap4.IAccount else pop3.Mailbox()
                mailbox.listMessages = lambda *_: []
                return interface, mailbox, lambda: None

        users = checkers.InMemoryUsernamePasswordDatabaseDontUse()
        users.addUser(lab.user.encode(), lab.password.encode())
        for port, kind in ((143, imap4.IMAP4Server), (110, pop3.POP3)):
            kind.portal = portal.Portal(Realm(), [users])
            reactor.listenTCP(port, protocol.Factory.forProtocol(kind))
        reactor.run()

    lab.serve(server, {143: "imap", 110: "pop3"})
    fetch(lab, 18)


@scene(4)
def popa3d(lab: Lab) -> None:
    """A terse POP3 server, with no extensions."""
    letters = (
        f"From {lab.word()}@{lab.domain} Mon Jan  1 00:00:00 2024\n{lab.mail()}\n" for _ in range(lab.randint(2, 9))
    )
    lab.sh(
        f"mkdir -p /var/lib/popa3d; chown {lab.user} {lab.write(f'/var/mail/{lab.user}', ''.join(letters))}; useradd popa3d"
    )
    lab.serve(f"socat TCP-LISTEN:110,fork,reuseaddr EXEC:{UNPACKED}/usr/sbin/popa3d,nofork", {110: "pop3"})
    fetch(lab, 18)
