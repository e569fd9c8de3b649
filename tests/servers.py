"""Real servers for tests: the service, its workers, and a webhook receiver. All listen on loopback."""

import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
from standardwebhooks import Webhook

from store.database.connection import Database
from store.database.schema import migrate
from store.settings import Settings
from tests.programs import descendants, eventually
from tests.serving import InThread

# Tied to the test run, so that killing that leaves no server behind.
_TIE = f"from workers.processes import die_with_parent; die_with_parent({os.getpid()})"
COMMAND = [sys.executable, "-P", "-c", f"{_TIE}; from weighbridge._launcher import main; main()"]
ADMIN_TOKEN = "admin-token-for-tests"
_TLS = httpx.create_ssl_context()
"""Shared, since loading the certificates takes longer than most requests."""


def unique(prefix="model"):
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


class Process:
    """One `weighbridge` command that runs until it is stopped."""

    def __init__(self, arguments, environment, folder, wrapper=()):
        name = unique(arguments[0])
        self.stdout, self.stderr = folder / f"{name}.out", folder / f"{name}.err"
        with self.stdout.open("wb") as stdout, self.stderr.open("wb") as stderr:
            self.popen = subprocess.Popen(
                [*wrapper, *COMMAND, *arguments],
                env=environment,
                cwd=folder,
                stdout=stdout,
                stderr=stderr,
                process_group=0,
            )

    @property
    def output(self):
        return self.stdout.read_text()

    @property
    def log(self):
        return self.stderr.read_text()

    def wait_for(self, text):
        eventually(lambda: text in self.output + self.log or self.popen.poll() is not None)
        assert self.popen.poll() is None, self.log

    def descendants(self):
        return descendants(self.popen.pid)

    def stop(self, number=signal.SIGTERM):
        """Signals the whole group, as a terminal does."""
        if self.popen.poll() is None:
            os.killpg(self.popen.pid, number)
        return self.popen.wait(60)


class Service:
    """`weighbridge serve` in a folder of its own. Keyword arguments are settings; None unsets one."""

    def __init__(self, folder, *arguments, **settings):
        self.folder, self.arguments = Path(folder), arguments
        self.data_dir = self.folder / "weighbridge-data"
        self.settings = {"admin_token": ADMIN_TOKEN, "webhook_allow": "127.0.0.1"} | settings
        self.port, self.process, self.workers, self._clients = 0, None, [], []
        self.variables = {}
        """Of the environment, beside the settings."""
        self.wrapper = ()
        """A command to run `serve` under."""
        self.started = []

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            for process in self.started:
                process.stop(signal.SIGKILL)
            raise

    def __exit__(self, *_):
        self.stop()
        self.stop_workers()

    @property
    def log(self):
        """Of every process so far."""
        return "".join(process.log for process in self.started)

    @property
    def environment(self):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("WEIGHBRIDGE_")}
        own = {f"WEIGHBRIDGE_{name.upper()}": str(v) for name, v in self.settings.items() if v is not None}
        return inherited | own | self.variables

    def start(self):
        return self.start_web()

    def start_web(self):
        """After a stop, it comes back on the same port."""
        arguments = ["serve", "--port", str(self.port), *self.arguments]
        self.process = Process(arguments, self.environment, self.folder, self.wrapper)
        self.started.append(self.process)
        self.process.wait_for("weighbridge token create")
        self.url = self.process.output.split("Weighbridge is at ")[1].split(",")[0]
        self.port = httpx.URL(self.url).port
        self.api = self.client(self.settings["admin_token"])
        return self

    def stop(self, number=signal.SIGTERM):
        return self.stop_web(number)

    def stop_web(self, number=signal.SIGTERM):
        while self._clients:
            self._clients.pop().close()
        return self.process.stop(number)

    def start_worker(self, *arguments, wait=True, **settings):
        """Keyword arguments are settings of this worker alone."""
        own = {f"WEIGHBRIDGE_{name.upper()}": str(value) for name, value in settings.items()}
        worker = Process(["worker", *arguments], self.environment | own, self.folder)
        self.workers.append(worker)
        self.started.append(worker)
        if wait:
            worker.wait_for("Worker started")
        return worker

    def stop_workers(self, number=signal.SIGTERM):
        while self.workers:
            self.workers.pop().stop(number)

    def run(self, *arguments):
        """Another command, with the same settings."""
        command = [*COMMAND, *arguments]
        return subprocess.run(command, env=self.environment, cwd=self.folder, capture_output=True, text=True)

    def database(self):
        return Database(Settings(data_dir=self.data_dir, database_url=self.settings.get("database_url")))

    def client(self, token=None, prefix="/api/v1"):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(
            base_url=self.url + prefix, headers=headers, timeout=90, trust_env=False, verify=_TLS
        )
        self._clients.append(client)
        return client

    def new_token(self, scope, **fields):
        reply = self.api.post("/tokens", json={"name": unique("token"), "scope": scope, **fields})
        return reply.raise_for_status().json()

    def client_with(self, scope, **fields):
        return self.client(self.new_token(scope, **fields)["token"])

    def upload(self, files, *, client=None, wait=60, headers=None, **fields):
        """The reply to an upload of `files`, given as path to bytes. The model has a new name by default."""
        return (client or self.api).post(
            "/audits",
            params={"wait": wait},
            headers=headers,
            data={"model": unique()} | fields,
            files=[("file", file) for file in files.items()],
        )

    def audit(self, files, **fields):
        """The audit of an upload, once it has ended."""
        reply = self.upload(files, **fields)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def get(self, route, **params):
        return self.api.get(route, params=params).raise_for_status().json()

    def add_webhook(self, receiver, events, **fields):
        reply = self.api.post("/webhooks", json={"url": receiver.url, "events": events, **fields})
        return reply.raise_for_status().json()


class Cluster(Service):
    """The same with a broker: the web process, and workers that start and stop with it."""

    def __init__(self, folder, *arguments, workers=1, **settings):
        super().__init__(folder, *arguments, **settings)
        self._worker_count = workers

    def start(self):
        with closing(self.database()) as database:
            migrate(database)
        workers = [self.start_worker(wait=False) for _ in range(self._worker_count)]
        self.start_web()
        for worker in workers:
            worker.wait_for("Worker started")
        return self

    def stop(self, number=signal.SIGTERM):
        self.stop_workers(number)
        return self.stop_web(number)


@dataclass
class Received:
    path: str
    headers: dict
    body: bytes

    @property
    def event(self):
        return json.loads(self.body)

    def verified(self, secret):
        return Webhook(secret).verify(self.body, self.headers)


class Receiver(InThread):
    """Answers with each of `replies` in turn, a status or (status, headers), and after them with 200.

    While `answering` is clear, it holds its answers back.
    """

    def __init__(self, *replies):
        self.received, self.replies = [], list(replies)
        self.answering = threading.Event()
        self.answering.set()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                reply = receiver.replies.pop(0) if receiver.replies else 200
                receiver.received.append(Received(self.path, dict(self.headers), body))
                receiver.answering.wait()
                status, headers = reply if isinstance(reply, tuple) else (reply, {})
                self.send_response(status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"noted")

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}/hook"

    def __exit__(self, *_):
        self.answering.set()
        super().__exit__()

    def wait_for(self, count):
        eventually(lambda: len(self.received) >= count)
        return self.received
