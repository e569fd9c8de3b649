"""A loopback TCP proxy that counts what clients send, and can lose a reply or cut a request."""

import select
import socket
import socketserver
from contextlib import suppress

from tests.serving import InThread


class Relay(InThread):
    """The reply to the first request that starts with `lose` is dropped, and `on_loss` is called.

    A connection is cut, and `on_loss` is called, each time that `sent` reaches one of `cuts`.
    """

    def __init__(self, port, lose=None, on_loss=lambda: None, cuts=()):
        self._cuts = sorted(cuts)
        self.sent, self._lose, self._on_loss, self._port = 0, lose, on_loss, port
        self._server = socketserver.ThreadingTCPServer(
            ("127.0.0.1", 0), lambda client, *_: self._serve(client)
        )
        self._server.daemon_threads = True
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"

    def accept(self, client):
        """The socket to relay from, after any handshake."""
        return client

    def _serve(self, connection):
        losing = False
        with (
            suppress(OSError),
            self.accept(connection) as client,
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(2**18)):
                    return
                if source is client:
                    self.sent += len(data)
                    if self._cuts and self.sent >= self._cuts[0]:
                        del self._cuts[0]
                        self._on_loss()
                        return
                    if self._lose and data.startswith(self._lose):
                        losing, self._lose = True, None
                    server.sendall(data)
                elif losing:
                    self._on_loss()
                    return
                else:
                    client.sendall(data)
