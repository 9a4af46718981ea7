"""HTTP, and the same over TLS."""

import base64
import http.client
import http.server
import json
import ssl
from functools import partial

from lab import SERVER, Lab, scene

AGENTS = [
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/120.0.0.0 Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64; rv:115.0) Gecko/20100101 Firefox/115.0",
    "Dalvik/2.1.0 (Linux; U; Android 12)",
    "okhttp/4.9.0",
]
CHROMIUM = "chromium --headless --no-sandbox --disable-gpu --disable-background-networking --disable-component-update --disable-sync --no-first-run --disable-features=MediaRouter"
PORTS = {80: "http", 443: "tls"}


def tls_versions(lab: Lab) -> bool:
    """Whether the server speaks TLS 1.3 as well as 1.2."""
    lab.certificates()
    return lab.chance(0.55)


def context(lab: Lab, server: bool = False) -> ssl.SSLContext:
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    if server:
        made.load_cert_chain("both.pem")
    else:
        made.check_hostname, made.verify_mode = False, ssl.CERT_NONE
    if lab.chance(0.4):
        made.maximum_version = ssl.TLSVersion.TLSv1_2
    return made


def browse(lab: Lab, names: list[str], times: int = 36, schemes: tuple[str, ...] = ("http", "https")) -> None:
    def path() -> str:
        query = lab.maybe("?" + "&".join(f"{lab.word()}={lab.word(1, 12)}" for _ in range(lab.size(1, 14))), 0.4)
        return "/" + (lab.choice(names) if lab.chance(0.8) else lab.maybe(lab.word())) + query

    def urls() -> str:
        scheme = lab.choice(schemes)
        return " ".join(f"'{scheme}://{lab.host}{path()}'" for _ in range(lab.choice([1, 1, 1, 2, 3, 7])))

    def headers() -> dict[str, str]:
        options = {
            "User-Agent": lab.choice(AGENTS),
            "Cookie": f"id={lab.randbytes(lab.size(8, 600)).hex()}",
            "Referer": f"http://{lab.host}{path()}",
            "Accept-Language": "en-US,en;q=0.9",
            "Accept-Encoding": "gzip, deflate",
            "Authorization": "Basic " + base64.b64encode(lab.word(4, 9).encode()).decode(),
        }
        return {name: value for name, value in options.items() if lab.chance()}

    def curl() -> str:
        lab.write("body", lab.text(10, 20000))
        extra = " ".join(f"-H '{name}: {value}'" for name, value in headers().items())
        method = lab.choice(["", "", "", "-I", "--data-binary @body", "-F f=@body", "-H Expect:100-continue -d @body"])
        tls = lab.choice(["", "--tls-max 1.2", "--http1.1", "--tls-max 1.2 --no-alpn", "-H Connection:close --http1.1"])
        return f"curl -sk {tls} {lab.maybe(extra, 0.7)} {method} {urls()}"

    def wget() -> str:
        return f"wget -qO- --no-check-certificate {lab.maybe('--secure-protocol=TLSv1_2')} {urls()}"

    def python() -> None:
        secure = partial(http.client.HTTPSConnection, context=context(lab))
        connection = (secure if lab.choice(schemes) == "https" else http.client.HTTPConnection)(lab.host, timeout=3)
        sent = headers()
        for _ in range(lab.choice([1, 1, 2, 5])):
            body = lab.maybe(json.dumps({"data": lab.text(5, 3000)}), 0.3) or None
            connection.request("POST" if body else "GET", path(), body, sent)
            connection.getresponse().read()
        connection.close()

    def node() -> str:
        script = "(async()=>{for(const u of process.argv.slice(1))await(await fetch(u)).text();process.exit()})()"
        return f"NODE_TLS_REJECT_UNAUTHORIZED=0 node -e '{script}' {urls()}"

    def bare_tls() -> None:
        ciphers = lab.choice(["ECDHE+AESGCM", "ECDHE+AES", "HIGH", "ECDHE+AES128:AES128-SHA"])
        openssl = f"openssl s_client -quiet {lab.maybe(f'-tls1_2 -cipher {ciphers}', 0.7)} {lab.maybe('-no_ticket')} -connect {lab.host}:443"
        gnutls = (
            f"gnutls-cli --insecure {lab.maybe('--resume')} {lab.maybe('--priority NORMAL:-VERS-TLS1.3')} {lab.host}"
        )
        resumed = f"openssl s_client -tls1_2 -reconnect {lab.maybe('-no_ticket')} -connect {lab.host}:443"
        lab.run(lab.choice([openssl, openssl, gnutls, gnutls, resumed]), [f"GET {path()} HTTP/1.0\r\n\r\n"], 2)

    secure = [bare_tls] if "https" in schemes else []
    lab.play(
        times,
        curl,
        python,
        wget,
        curl,
        python,
        *secure,
        curl,
        lambda: f"busybox wget -qO- 'http://{lab.host}{path()}'",
        node,
    )


def start_nginx(lab: Lab, ports: dict = PORTS) -> list[str]:
    versions = "TLSv1.2" + " TLSv1.3" * tls_versions(lab)
    config = lab.write(
        "nginx.conf",
        f"""
        pid /mnt/nginx.pid; error_log stderr; daemon off; events {{}}
        http {{ access_log off; include /etc/nginx/mime.types; gzip {lab.choice(["on", "off"])};
          server {{ listen 80; listen 443 ssl {lab.maybe("http2")}; root /mnt/www; autoindex on; error_page 405 =200 $uri;
            ssl_certificate /mnt/cert.pem; ssl_certificate_key /mnt/key.pem; ssl_protocols {versions};
            ssl_session_cache shared:s:1m; ssl_session_tickets {lab.choice(["on", "off"])};
            {lab.maybe(f"add_header Set-Cookie s={lab.word(4, 90)};")} }} }}""",
    )
    names = lab.files("www")
    lab.serve(f"nginx -c {config}", ports)
    return names


@scene(6)
def nginx(lab: Lab) -> None:
    browse(lab, start_nginx(lab))


@scene(4)
def chromium(lab: Lab) -> None:
    names = start_nginx(lab)
    for scheme in ("http", "https", "https"):
        tags = (f'<img src="{scheme}://{lab.word()}.{lab.domain}/{name}">' for name in lab.some(names, 5, 9))
        lab.write("www/page.html", "".join(tags) + lab.text(100, 30000))
        rules = f"--host-resolver-rules='MAP *.{lab.domain} 192.0.2.10, MAP * ~NOTFOUND' --ignore-certificate-errors"
        lab.run(
            f"{CHROMIUM} --disable-quic {rules} --dump-dom {scheme}://{lab.host}/page.html",
            seconds=30,
        )


@scene(10)
def browser_visits(lab: Lab) -> None:
    """Post-quantum hellos, resumed sessions, connections opened in advance, and certificates that are refused."""
    names = start_nginx(lab)
    rules = f"--host-resolver-rules='MAP *.{lab.domain} {SERVER}, MAP * ~NOTFOUND' {lab.maybe('--ignore-certificate-errors', 0.7)}"
    hosts = [f"{lab.word()}.{lab.domain}" for _ in range(3)]
    fetches = [
        f"await fetch('https://{lab.choice(hosts)}/{name}', {{mode: 'no-cors', credentials: '{lab.choice(['omit', 'include'])}'}}).catch(() => 0);"
        for name in names
    ]
    lab.write(
        "www/page.html",
        f"<link rel=preconnect href=https://{lab.host}><script>(async () => {{ {''.join(fetches)} }})()</script>",
    )
    lab.run(f"{CHROMIUM} --disable-quic {rules} --user-data-dir=profile http://{lab.host}/page.html", seconds=7)
    lab.play(4, lambda: f"curl -s {lab.maybe('--tls-max 1.2')} https://{lab.host}/")


@scene(4)
def shared_key_tls(lab: Lab) -> None:
    """Without certificates, as in small devices."""
    suite = f"-tls1_2 -cipher {lab.choice(['PSK-AES128-CBC-SHA256', 'PSK-AES128-GCM-SHA256', 'ECDHE-PSK-AES128-CBC-SHA256'])} -psk 0123456789abcdef"
    lab.serve(
        f"openssl s_server -rev -accept 443 -nocert {suite} {lab.maybe(f'-psk_hint {lab.word(2, 12)}')}", {443: "tls"}
    )

    def client() -> None:
        options = " ".join(
            lab.maybe(option, 0.7) for option in ("-no_ticket", "-noservername", "-no_etm", "-sigalgs RSA+SHA256")
        )
        lines = ["", *(lab.words(2, 40) + "\n" for _ in range(lab.size(1, 5)))]
        lab.run(f"openssl s_client {suite} {options} -psk_identity {lab.word(2, 20)} -connect {lab.host}:443", lines, 2)

    lab.play(6, client)


@scene(4)
def apache(lab: Lab) -> None:
    modules = [
        "mpm_event",
        "authz_core",
        "mime",
        "dir",
        "autoindex",
        "ssl",
        "socache_shmcb",
        lab.choice(["http2", "env"]),
    ]
    loads = "\n".join(f"LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so" for name in modules)
    config = lab.write(
        "httpd.conf",
        f"""{loads}
        ServerName {lab.host}\nListen 80\nListen 443\nPidFile /mnt/httpd.pid\nErrorLog /mnt/log\nUser www-data\nGroup www-data
        TypesConfig /etc/mime.types\nDocumentRoot /mnt/www\nProtocols h2 http/1.1\nSSLSessionCache shmcb:/mnt/cache
        ServerTokens {lab.choice(["Full", "Prod"])}\nKeepAlive {lab.choice(["On", "On", "Off"])}
        <VirtualHost *:443>\nSSLEngine on\nSSLCertificateFile /mnt/cert.pem\nSSLCertificateKeyFile /mnt/key.pem
        SSLProtocol TLSv1.2 {"+TLSv1.3" * tls_versions(lab)}\n</VirtualHost>""",
    )
    names = lab.files("www")
    lab.serve(f"apache2 -d /mnt -f {config} -DFOREGROUND", PORTS)
    browse(lab, names)


@scene(2)
def lighttpd(lab: Lab) -> None:
    config = lab.write("lighttpd.conf", 'server.document-root = "/mnt/www"\nserver.port = 80')
    names = lab.files("www", most=20000)
    lab.serve(f"lighttpd -D -f {config}", {80: "http"})
    browse(lab, names, 24, ("http",))


@scene(4)
def node_http(lab: Lab) -> None:
    version = "TLSv1.3" if tls_versions(lab) else "TLSv1.2"
    script = lab.write(
        "server.js",
        f"""
        const pem = require("fs").readFileSync("both.pem");
        const reply = (request, response) => request.resume().on("end", () => {{
          response.setHeader("Content-Type", "application/json");
          response.end(JSON.stringify({{data: "x".repeat(Math.exp(Math.random() * 9))}}));
        }});
        require("http").createServer(reply).listen(80);
        require("https").createServer({{key: pem, cert: pem, maxVersion: "{version}"}}, reply).listen(443);""",
    )
    lab.serve(f"node {script}", PORTS)
    browse(lab, [f"api/{lab.word()}" for _ in range(9)])


@scene(3)
def python_http(lab: Lab) -> None:
    lab.certificates()
    names = lab.files("www")

    def server(port: int) -> None:
        listener = http.server.ThreadingHTTPServer(
            ("", port), partial(http.server.SimpleHTTPRequestHandler, directory="www")
        )
        if port == 443:
            listener.socket = context(lab, server=True).wrap_socket(listener.socket, server_side=True)
        listener.serve_forever()

    for port, label in PORTS.items():
        lab.serve(partial(server, port), {port: label})
    browse(lab, names, 27)


@scene(3)
def gnutls(lab: Lab) -> None:
    priority = "NORMAL" if tls_versions(lab) else "NORMAL:-VERS-TLS1.3"
    lab.serve(
        f"gnutls-serv --http -q -p 443 {lab.maybe('-a')} --x509certfile cert.pem --x509keyfile key.pem --priority {priority}",
        {443: "tls"},
    )
    browse(lab, ["index.html"], 20, ("https",))


@scene(20)
def web_application(lab: Lab) -> None:
    """Devices, APIs and sites on Python's stack: terse or wordy headers, redirects, errors and long-lived clients."""
    usual, wordiness = lab.size(20, 20000), lab.size(2, 400)

    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self) -> None:
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status = lab.choice([200] * 6 + [204, 302, 304, 404])
            body = b"" if status in (204, 304) else bytes(lab.choice([usual, lab.size(2, 900), lab.size(200, 90000)]))
            (self.send_response if wordiness > 9 else self.send_response_only)(status)
            self.send_header("X-Trace", lab.randbytes(lab.randint(wordiness // 2, wordiness)).hex())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

    def client() -> None:
        connection = http.client.HTTPConnection(lab.host, timeout=3)
        headers = {"User-Agent": lab.choice(AGENTS), "Cookie": lab.randbytes(lab.size(4, 500)).hex()}
        headers, posting = {name: value for name, value in headers.items() if lab.chance(0.7)}, lab.random() ** 3
        for _ in range(lab.choice([1, 1, 2, 2, 3, 4, 7])):
            body = bytes(lab.size(10, 4000)) if lab.chance(posting) else None
            connection.request("POST" if body else "GET", "/" + lab.word(1, lab.size(2, 60)), body, headers)
            connection.getresponse().read()
        connection.close()

    lab.serve(lambda: http.server.ThreadingHTTPServer(("", 80), Handler).serve_forever(), {80: "http"})
    lab.play(40, client)


@scene(6)
def terse_clients(lab: Lab) -> None:
    """Probes, health checks and small devices, which send a request line and little more."""
    names = lab.files("www", most=5000)
    server = lab.choice(["busybox httpd -f -h www", "python -m http.server -d www 80", None])
    if server:
        lab.serve(server, {80: "http"})
    else:
        names = start_nginx(lab)

    def request() -> None:
        line = (
            f"{lab.choice(['GET'] * 5 + ['HEAD', 'OPTIONS'])} /{lab.maybe(lab.choice(names))} HTTP/1.{lab.choice('01')}"
        )
        lines = [line, *lab.choice([[], [f"Host: {lab.host}"], [f"Host: {lab.host}", "Connection: close"]]), ""]
        lab.run(
            f"nc -q1 {lab.host} 80",
            lab.choice([["\r\n".join([*lines, ""])]] * 3 + [[line + "\r\n" for line in lines]]),
            1,
            0.02,
        )

    lab.play(10, request)


@scene(8)
def websockets(lab: Lab) -> None:
    """They begin as HTTP, and keep that name."""
    from websockets.sync.client import connect
    from websockets.sync.server import serve

    usual, compression = lab.size(4, 400), lab.choice([None, "deflate"])

    def answer(link) -> None:
        if lab.chance(0.3):
            link.send(lab.text(usual // 2, usual))
        for _ in link:
            link.send(lab.text(usual // 2, 4 * usual))

    def client() -> None:
        headers = {
            "Origin": f"http://{lab.host}",
            "Cookie": lab.randbytes(lab.size(4, 300)).hex(),
            "Accept-Language": "en",
        }
        headers = {name: value for name, value in headers.items() if lab.chance(0.4)}
        options = {"user_agent_header": lab.choice([None, *AGENTS]), "compression": compression, "close_timeout": 1}
        with connect(f"ws://{lab.host}/{lab.word()}", additional_headers=headers, **options) as link:
            for _ in range(lab.size(1, 6)):
                if lab.chance(0.15):
                    link.ping().wait(1)
                link.send(lab.text(usual // 2, 2 * usual))
                link.recv(2)

    signature = lab.choice([None, lab.words(1, 4)])
    lab.serve(lambda: serve(answer, SERVER, 80, server_header=signature).serve_forever(), {80: "http"})
    lab.play(8, client)


@scene(8)
def old_tls(lab: Lab) -> None:
    """TLS 1.0 to 1.2 with RSA or Diffie-Hellman and short hellos, as in appliances and old software."""
    lab.certificates()
    lab.sh(
        f"openssl req -x509 -nodes -newkey rsa:{lab.choice([1024, 2048])} -keyout rsa.pem -out rsa.pem -subj /CN={lab.host}"
    )
    weak = "-min_protocol TLSv1 -cipher ALL:@SECLEVEL=0"
    lab.serve(
        f"openssl s_server -www -accept 443 {weak} -cert rsa.pem {lab.maybe('-cert_chain cert.pem')} {lab.maybe('-verify 1', 0.2)}",
        {443: "tls"},
    )

    def client() -> None:
        version = lab.choice(["-tls1", "-tls1", "-tls1_1", "-tls1_2"])
        ciphers = lab.choice(["kRSA", "AES128-SHA", "kDHE+aRSA", "ECDHE+aRSA", "AES256-SHA:AES128-SHA", "ALL"])
        options = " ".join(lab.maybe(option) for option in ("-no_ticket", "-noservername", "-no_etm", "-status"))
        request = f"GET /{lab.word(1, 90)} HTTP/1.0\r\n\r\n"
        lab.run(
            f"openssl s_client -quiet {version} -cipher {ciphers}:@SECLEVEL=0 {options} -connect {lab.host}:443",
            [request],
            2,
        )

    lab.play(8, client)
