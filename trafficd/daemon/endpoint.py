"""The HTTP server for Prometheus. Its clients need no credentials, so none may use up the daemon's files or threads."""

import socket
import sys
import threading
from contextlib import suppress
from socketserver import ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer

from prometheus_client import CollectorRegistry, make_wsgi_app

MAX_CONNECTIONS = 16  # a few scrapers each need one, for milliseconds
IDLE_TIMEOUT = 10  # seconds: Prometheus's own for a whole scrape


class _Handler(WSGIRequestHandler):
    """Says nothing of its requests."""

    timeout = IDLE_TIMEOUT

    def log_message(self, *_: Any, **__: Any) -> None:
        pass


class _Server(ThreadingMixIn, WSGIServer):
    """When it is full, the oldest connection gives way, so that idle ones cannot keep a scrape out either."""

    daemon_threads = True
    request_queue_size = 1024  # those that wait there cost us nothing

    def __init__(self, address: str, port: int) -> None:
        self.address_family, _, _, _, place = socket.getaddrinfo(address or None, port, flags=socket.AI_PASSIVE)[0]
        self._connections: list[socket.socket] = []  # the oldest first
        self._changed = threading.Condition()
        super().__init__(place[:2], _Handler)  # type: ignore[arg-type]

    def process_request(self, request: Any, client_address: Any) -> None:
        with self._changed:
            if len(self._connections) == MAX_CONNECTIONS:
                with suppress(OSError):
                    self._connections[0].shutdown(socket.SHUT_RDWR)
                self._changed.wait_for(lambda: len(self._connections) < MAX_CONNECTIONS)
            self._connections.append(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        with self._changed:
            self._connections.remove(request)
            request.close()
            self._changed.notify()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that stalls or leaves is no news."""
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


def serve(address: str, port: int, registry: CollectorRegistry) -> None:
    """Answer scrapes from now on, on threads of their own."""
    server = _Server(address, port)
    server.set_app(make_wsgi_app(registry))
    threading.Thread(target=server.serve_forever, daemon=True).start()
