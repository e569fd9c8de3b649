"""What the small servers that tests run in their own process share."""

import threading


class InThread:
    """Runs `_server`, one of the standard library's, for the length of a `with` block."""

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
