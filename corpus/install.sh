#!/usr/bin/env bash
# Installs the software that record.py drives, on a disposable Debian 12 machine, into the active Python environment.
set -euo pipefail
export DEBIAN_FRONTEND=noninteractive

if [ ! -e /usr/sbin/policy-rc.d ]; then  # keeps the packages from starting their servers on this host
    printf '#!/bin/sh\nexit 101\n' > /usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm /usr/sbin/policy-rc.d' EXIT
fi
apt-get update -qq
apt-get install -y -qq --no-install-recommends \
    iproute2 ethtool tcpdump openssl socat busybox netcat-openbsd xvfb \
    nginx-light apache2 lighttpd nodejs chromium curl wget gnutls-bin \
    openssh-server openssh-client dropbear-bin putty-tools sshpass inetutils-telnetd inetutils-telnet \
    xrdp freerdp2-x11 freerdp2-shadow-x11 rdesktop \
    tigervnc-standalone-server tigervnc-viewer tigervnc-tools x11vnc xtightvncviewer \
    postfix swaks libnet-ssleay-perl msmtp dovecot-imapd dovecot-pop3d fetchmail mpop isync \
    vsftpd lftp tnftp ncftp aria2 libhiredis0.14 libmemcached11 libmemcachedutil2 libpcre2-posix3 \
    samba samba-ad-dc samba-ad-provision samba-dsdb-modules samba-vfs-modules winbind smbclient \
    mariadb-server mariadb-client postgresql redis-server \
    slapd ldap-utils libsasl2-modules libsasl2-modules-gssapi-mit krb5-kdc krb5-admin-server krb5-user \
    bind9 bind9-dnsutils unbound dnsmasq-base knot-dnsutils ldnsutils \
    ngircd sic irssi weechat-headless prosody go-sendxmpp sendxmpp mosquitto mosquitto-clients \
    sip-tester sipsak baresip-core kamailio mbpoll \
    memcached rsync git subversion nats-server beanstalkd microsocks \
    ngtcp2-server ngtcp2-client caddy chrony ntpsec-ntpdig isc-dhcp-client isc-dhcp-server dhcpcd-base \
    snmp snmpd avahi-daemon ffmpeg coturn stun-client libcoap3-bin freeradius freeradius-utils eapoltest \
    strongswan-charon strongswan-swanctl libcharon-extra-plugins libstrongswan-standard-plugins \
    wireguard-go wireguard-tools openvpn iputils-ping tftpd-hpa tftp-hpa atftp bsdutils \
    rpcbind mosh iperf iperf3 collectd-core softflowd xl2tpd \
    bird2 nbdkit libnbd-bin tgt libiscsi-bin gearman-job-server gearman-tools zabbix-agent \
    dictd dict dict-elements x11-utils mpd mpc distcc finger efingerd nsd dhcping adcli

# These conflict with packages above, so they are only unpacked.
mkdir -p /opt/trafficd-corpus
cd /opt/trafficd-corpus
apt-get download -qq exim4-daemon-light proftpd-core pure-ftpd inspircd atftpd popa3d busybox-static
for package in *.deb; do dpkg -x "$package" . && rm "$package"; done

python -m pip install -q aiosmtpd asyncpg asyncssh dnp3py==0.6.0 dnspython impacket irc ldap3 libtorrent \
    mysql-connector-python paho-mqtt paramiko pg8000 psycopg2-binary pyftpdlib pymodbus==3.6.9 pymysql pyzmq \
    redis service-identity slixmpp smbprotocol 'twisted[conch]' vncdotool \
    aioquic aiortc ntplib pyrad zeroconf asyncua python-snap7 c104 cpppo thriftpy2 bacpypes3 websockets aiohttp
