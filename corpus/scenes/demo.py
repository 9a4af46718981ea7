"""The captures in pcaps/. They are never trained on."""

from lab import ON_SERVER, SERVER, Lab, scene

from scenes import directory, infrastructure, mail, remote, secure, web

SSH_SERVER = "192.0.2.22"  # since the usual one's port 443 is the web's


@scene(1)
def demo_web(lab: Lab) -> None:
    web.start_nginx(lab)
    web.browse(lab, lab.files("www", most=9000), 14)


@scene(1)
def demo_mail(lab: Lab) -> None:
    mail.start_postfix(lab)
    mail.send(lab, 6)


@scene(1)
def demo_ssh_on_443(lab: Lab) -> None:
    lab.sh(f"{' '.join(ON_SERVER)} ip addr add {SSH_SERVER}/24 dev wire; sed -i s/{SERVER}/{SSH_SERVER}/ /etc/hosts")
    remote.start_openssh(lab, 443)
    remote.shell_in(lab, 443, 4)


@scene(1)
def demo_udp(lab: Lab) -> None:
    lab.serve(f"dnsmasq -d -C /dev/null --no-resolv --address=/{lab.domain}/198.51.100.1", udp=directory.DNS)
    lab.play(6, lambda: f"dig @{SERVER} {lab.word()}.{lab.domain}")
    infrastructure.start_chrony(lab)
    lab.play(2, lambda: f"ntpdig -t 1 {SERVER}")
    names = secure.start_ngtcp2(lab)
    lab.play(
        3, lambda: f"gtlsclient -q --exit-on-all-streams-close {SERVER} 443 https://{lab.host}/{lab.choice(names)}"
    )
