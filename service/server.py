"""Runs the application under gunicorn. With no broker set, its one process also works the queues."""

import errno
import logging
import signal
import socket
import struct
from contextlib import closing
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication  # type: ignore[import-untyped]

from service.app import THREADS, create_app
from service.demo import prepare_demo
from service.greeting import greeting
from store import schema, tokens
from store.blobs import open_blobs
from store.database import Database
from store.errors import SetupError
from store.scratch import remove_abandoned
from store.settings import Settings
from store.shared_values import announce_url
from workers.context import Context
from workers.processes import die_with_parent
from workers.worker import Worker


def serve(settings: Settings, host: str, port: int, *, demo: bool) -> None:
    listener = _listen(host, port, settings.client_seconds)
    url = settings.public_url or _address_of(listener)
    open_blobs(settings).check()
    # Connections must not cross the fork.
    with closing(Database(settings)) as database:
        schema.prepare(database, settings)
        with database.write() as session:
            announce_url(session, url)
            configured = settings.admin_token.get_secret_value().strip() if settings.admin_token else None
            admin_token = tokens.ensure_admin_token(session, configured or None)
            # The logs of a larger installation are read by many, so no such token goes there.
            startup_token = tokens.create_startup_token(session) if settings.embedded else None
    if admin_token:
        print(f"\nAdmin token, shown only this once:\n  {admin_token}", flush=True)
    _Server(settings, listener.detach(), url, startup_token, demo).run()


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(
        self, settings: Settings, listener: int, url: str, startup_token: str | None, demo: bool
    ) -> None:
        self._settings, self._listener, self._url = settings, listener, url
        self._startup_token, self._demo = startup_token, demo
        # These belong to the process that gunicorn forks.
        self._process: Any = None
        self._worker: Worker | None = None
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._listener}",
            "workers": 1,
            "worker_class": "gthread",
            "threads": THREADS,
            "timeout": 120,
            "graceful_timeout": 30,
            "control_socket_disable": True,
            "loglevel": "warning",
            "on_starting": _share_log,
            "pre_request": _close_after_large_body,
            "post_fork": self._after_fork,
            "worker_exit": self._before_exit,
        }
        for name, value in options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        context = Context.open(self._settings)
        remove_abandoned(context.blobs.staging)
        if self._settings.embedded:
            self._worker = Worker(context)
            self._worker.start()
        app = create_app(context, self._url, is_stopping=lambda: not self._process.alive)
        if self._process.age == 1:
            sample = prepare_demo(context) if self._demo else []
            print(greeting(self._url, self._settings.data_dir, self._startup_token, sample), flush=True)
        return app

    def _after_fork(self, arbiter: Any, process: Any) -> None:
        die_with_parent(process.ppid)
        self._process = process

    def _before_exit(self, arbiter: Any, process: Any) -> None:
        if self._worker:
            # Ctrl-C reaches this process twice: from the terminal, and from gunicorn's arbiter.
            for number in (signal.SIGINT, signal.SIGQUIT):
                signal.signal(number, signal.SIG_IGN)
            self._worker.stop()


def _share_log(arbiter: Any) -> None:
    gunicorn_log = logging.getLogger("gunicorn.error")
    gunicorn_log.handlers.clear()
    gunicorn_log.propagate = True


def _close_after_large_body(process: Any, request: Any) -> None:
    """A refusal leaves it unread. gunicorn then closes the connection, though it said keep-alive."""
    headers = dict(request.headers)
    if "TRANSFER-ENCODING" in headers or int(headers.get("CONTENT-LENGTH", 0)) >= 2**16:
        request.force_close()


def _listen(host: str, port: int, client_seconds: int) -> socket.socket:
    """Binding here, and not in gunicorn, lets a port that is taken fail before anything is made."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise SetupError(
                f"Port {port} of {host} is in use. Stop what is there, or pass --port."
            ) from None
        raise SetupError(f"Cannot listen on port {port} of {host}: {error.strerror}.") from None
    # Accepted sockets inherit these, and gunicorn sets no timeout: stalled clients would hold every thread.
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        listener.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", client_seconds, 0))
    return listener


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
