"""A loopback reverse proxy that serves one service under a path, and nothing outside it."""

from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.serving import InThread


class Proxy(InThread):
    """Like nginx by default, it does not pass on the Host header. `strips` can be changed while it runs."""

    def __init__(self, port, root):
        self.strips = False
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def forward(self):
                if not f"{self.path}/".startswith(f"{root}/"):
                    self.send_error(404)
                    return
                path = (self.path.removeprefix(root) or "/") if proxy.strips else self.path
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                del self.headers["Host"]
                with suppress(ConnectionError), closing(HTTPConnection("127.0.0.1", port)) as service:
                    service.request(self.command, path, body or None, dict(self.headers))
                    reply = service.getresponse()
                    self.send_response_only(reply.status)
                    for name, value in reply.getheaders():
                        if name.lower() not in ("connection", "transfer-encoding"):
                            self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(reply.read())

            do_GET = do_HEAD = do_POST = do_PUT = forward

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}{root}"
