"""The captures in pcaps/. They are never trained on."""

from lab import Lab, scene

from scenes import mail, remote, web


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
    remote.start_openssh(lab, 443)
    remote.shell_in(lab, 443, 4)
