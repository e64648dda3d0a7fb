"""A loopback TCP proxy that injects network faults between a browser and a server."""

import socket
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread


def _shut_down_socket(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)


class _ConnectionHandler(BaseRequestHandler):
    def handle(self):
        self.server.connections.add(self.request)
        if self.server.is_offline:
            return
        with socket.create_connection(("127.0.0.1", self.server.target_port)) as upstream:
            Thread(target=self._forward_bytes, args=(upstream, self.request), daemon=True).start()
            self._forward_bytes(self.request, upstream)

    def _forward_bytes(self, source, destination):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.request not in self.server.stalled_connections:
                    destination.sendall(data)
        if self.request not in self.server.stalled_connections:
            _shut_down_socket(destination)


class _FaultProxy(ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 64

    def __init__(self, target_port):
        super().__init__(("127.0.0.1", 0), _ConnectionHandler)
        self.target_port, self.url = target_port, f"http://127.0.0.1:{self.server_address[1]}"
        self.connections, self.stalled_connections, self.is_offline = set(), set(), False

    def set_offline(self, is_offline):
        """While offline, close all current and new connections."""
        self.is_offline = is_offline
        for connection in list(self.connections) if is_offline else ():
            _shut_down_socket(connection)

    def stall_connections(self):
        """Discard all further data of the current connections, without closing them."""
        self.stalled_connections = self.connections.copy()


@contextmanager
def start_fault_proxy(target_port):
    with _FaultProxy(target_port) as proxy:
        Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
            proxy.set_offline(True)
