"""A load balancer that buffers request bodies, as nginx does by default."""

import itertools
import socket
from contextlib import closing
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.serving import InThread


class Balancer(InThread):
    """Passes each request that arrives whole to the next of `ports`.

    `change` may alter or cut its body, and `status` may alter the status of its reply.
    """

    def __init__(self, *ports, change=lambda method, body: body, status=lambda method, status: status):
        turns = itertools.cycle(ports)

        class Handler(BaseHTTPRequestHandler):
            def forward(self):
                length = int(self.headers.get("Content-Length", 0))
                if len(body := self.rfile.read(length)) < length:
                    return
                with closing(HTTPConnection("127.0.0.1", next(turns))) as upstream:
                    body = change(self.command, body)
                    upstream.request(self.command, self.path, body, dict(self.headers))
                    if len(body) < length:
                        upstream.sock.shutdown(socket.SHUT_WR)
                    reply = upstream.getresponse()
                    content = reply.read()
                self.send_response_only(status(self.command, reply.status))
                for name, value in reply.getheaders():
                    if name not in ("Transfer-Encoding", "Connection"):
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_HEAD = do_PUT = do_PATCH = do_POST = do_DELETE = forward

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"
