"""Stands between one process and the tests' S3 server, to delay its requests or have them refused."""

import threading
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.serving import InThread


class Relay(InThread):
    """For requests without a body. A DELETE waits for `release`, even if its sender has died."""

    def __init__(self, s3):
        self.refusing = False
        self.holding, self.release, self.deleted = (threading.Event() for _ in range(3))
        relay = self

        class Handler(BaseHTTPRequestHandler):
            def forward(self):
                if self.command == "DELETE":
                    relay.holding.set()
                    relay.release.wait()
                if relay.refusing:
                    del self.headers["Authorization"]
                upstream = HTTPConnection(s3.environment["AWS_ENDPOINT_URL"].removeprefix("http://"))
                upstream.request(self.command, self.path, headers=dict(self.headers))
                reply = upstream.getresponse()
                body = reply.read()
                upstream.close()
                if self.command == "DELETE":
                    relay.deleted.set()
                    return
                self.send_response_only(reply.status)
                for name, value in reply.getheaders():
                    if name != "Transfer-Encoding":
                        self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            do_GET = do_HEAD = do_DELETE = forward

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.variables = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._server.server_port}"}

    def __exit__(self, *_):
        self.release.set()
        super().__exit__()
