"""Runs the application under gunicorn. With no broker set, its one process also works the queues."""

import errno
import gc
import logging
import resource
import signal
import socket
import struct
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

from flask import Flask
from gunicorn.app.base import BaseApplication  # type: ignore[import-untyped]

from audit.signatures.keys import PrivateKey
from service import connections
from service.app import MAX_WAITING, create_app
from service.demo import prepare_demo
from service.greeting import greeting
from service.signing_key import NoKey, open_signing_key, use_signing_key
from service.transfers import MAX_TRANSFERS, limit_transfers, release_slots
from store.access import tokens
from store.blobs import open_blobs
from store.blobs.scratch import remove_abandoned
from store.database import schema
from store.database.connection import Database
from store.database.postgresql import answering_request
from store.database.shared_values import announce_url
from store.errors import SetupError
from store.settings import Settings
from workers.context import Context
from workers.processes import die_with_parent
from workers.worker import Worker

# The last 32 are left to ordinary requests, whatever slow clients do.
THREADS = MAX_WAITING + MAX_TRANSFERS + 32
MAX_CONNECTIONS = 1000
# A load balancer must close an idle connection first, or it sends requests into one that is closing.
# Amazon's keep one for 60 seconds, and Google's for 600.
KEEP_ALIVE_SECONDS = 620
_FILES_PER_CONNECTION = 4


def serve(settings: Settings, host: str, port: int, *, demo: bool) -> None:
    settings.require_complete_sso()
    listener = _listen(host, port, settings.client_seconds)
    url = settings.public_url or _address_of(listener)
    open_blobs(settings).check()
    # Connections must not cross the fork.
    with closing(Database(settings)) as database:
        schema.prepare(database, settings)
        with database.write() as session:
            signing_key = open_signing_key(session, settings)
            announce_url(session, url)
            configured = settings.admin_token.get_secret_value().strip() if settings.admin_token else None
            admin_token = tokens.ensure_admin_token(session, configured or None)
            # The logs of a larger installation are read by many, so no such token goes there.
            startup_token = tokens.create_startup_token(session) if settings.embedded else None
    if admin_token:
        print(f"\nAdmin token, shown only this once:\n  {admin_token}", flush=True)
    _Server(settings, listener.detach(), url, startup_token, signing_key, demo).run()


class _Server(BaseApplication):  # type: ignore[misc]
    def __init__(
        self,
        settings: Settings,
        listener: int,
        url: str,
        startup_token: str | None,
        signing_key: PrivateKey | NoKey,
        demo: bool,
    ) -> None:
        self._settings, self._listener, self._url = settings, listener, url
        self._startup_token, self._signing_key, self._demo = startup_token, signing_key, demo
        self.client_seconds, self.root_path = settings.client_seconds, urlsplit(url).path
        # These belong to the process that gunicorn forks.
        self._process: Any = None
        self._worker: Worker | None = None
        super().__init__()

    def load_config(self) -> None:
        options = {
            "bind": f"fd://{self._listener}",
            "workers": 1,
            "worker_class": connections.Worker,
            "threads": THREADS,
            "worker_connections": _connection_limit(),
            "keepalive": KEEP_ALIVE_SECONDS,
            # It would write past the buffer of `ClientSocket`.
            "sendfile": False,
            "timeout": 120,
            "graceful_timeout": 30,
            "control_socket_disable": True,
            "loglevel": "warning",
            "on_starting": _share_log,
            "post_request": _after_request,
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
        use_signing_key(app, self._signing_key)
        limit_transfers(app)
        app.wsgi_app = answering_request()(app.wsgi_app)  # type: ignore[method-assign]
        if self._process.age == 1:
            sample = prepare_demo(context) if self._demo else []
            print(greeting(self._url, self._settings.data_dir, self._startup_token, sample), flush=True)
        # Else each full collection goes through all that was imported, and a large page sets off several.
        gc.freeze()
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


def _after_request(process: Any, request: Any, environ: dict[str, Any], response: Any) -> None:
    release_slots(environ)


def _connection_limit() -> int:
    """Raises the limit on open files, often 1,024, as far as that needs and the system allows."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS * _FILES_PER_CONNECTION
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    if soft != resource.RLIM_INFINITY and soft < allowed:
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    # With fewer connections than threads, slow transfers could take them all.
    return max(allowed // _FILES_PER_CONNECTION, 2 * THREADS)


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
    # Accepted sockets inherit these, and gunicorn sets no timeout: a stalled transfer would never end.
    for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
        listener.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", client_seconds, 0))
    return listener


def _address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
