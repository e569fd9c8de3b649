"""Large uploads over connections that are cut: to a blob folder, and to two hosts that share a bucket."""

import hashlib
import itertools
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import weighbridge as api
from cli.client import Server
from cli.options import NoVerdict
from cli.resuming import MIN_BYTES, PartSender
from tests.auditing import write_files
from tests.cli.relay import Relay
from tests.cli.running import environment, weighbridge
from tests.faults.balancer import Balancer
from tests.programs import program
from tests.servers import ADMIN_TOKEN, Cluster, Service, eventually, unique
from tests.service.uploads import noise, tensors
from tests.test_docs import blocks


@pytest.fixture(scope="module", params=["folder", "bucket"])
def hosts(request, tmp_path_factory):
    with ExitStack() as stack:
        if request.param == "folder":
            services = [Service(tmp_path_factory.mktemp("host"))]
        else:
            postgres, redis, s3 = map(request.getfixturevalue, ("postgres", "redis", "s3"))
            urls = {"database_url": postgres.new_database(), "broker_url": redis.new_database()}
            urls["blob_url"] = s3.new_prefix()
            services = [kind(tmp_path_factory.mktemp("host"), **urls) for kind in (Cluster, Service)]
            for service in services:
                service.variables = s3.environment
        yield [stack.enter_context(service) for service in services]
    assert not any("Traceback" in service.log for service in services)


with_one_storage = pytest.mark.parametrize("hosts", ["folder"], indirect=True)


class Model:
    """A file that no server has, just large enough to be sent in parts."""

    def __init__(self, folder):
        self.name = unique()
        files = tensors(weight=noise(self.name, MIN_BYTES // 4))
        self.folder, (self.data,) = write_files(folder, files), files.values()
        self.size, self.sha256 = len(self.data), hashlib.sha256(self.data).hexdigest()
        self.route = f"/blobs/{self.sha256}"

    def upload(self, url, *options, token=ADMIN_TOKEN):
        arguments = ("upload", self.folder, "--model", self.name, "--url", url, *options)
        return weighbridge(*arguments, WEIGHBRIDGE_TOKEN=token)

    def at(self, *shares):
        return [int(self.size * share) for share in shares]

    def send_first(self, service, data):
        service.api.put(f"{self.route}/partial", json={"bytes": self.size}).raise_for_status()
        service.api.patch(f"{self.route}/partial", content=data).raise_for_status()

    def assert_audited(self, service, done):
        assert done.returncode == 0, done.stderr
        audit = service.get("/audits", model=self.name)["items"][0]
        assert service.api.get(f"/audits/{audit['id']}/files/model.safetensors").content == self.data
        assert not list(service.data_dir.glob("blobs/partial/*"))


@pytest.fixture
def model(tmp_path):
    return Model(tmp_path / "model")


def test_an_upload_that_is_cut_goes_on_behind_a_balancer_that_buffers(hosts, model):
    with Balancer(*(host.port for host in hosts)) as front, Relay(front.port, cuts=model.at(0.9)) as relay:
        done = model.upload(relay.url)
    model.assert_audited(hosts[0], done)
    assert "Resuming model.safetensors at 14" in done.stderr
    assert model.size < relay.sent < 1.07 * model.size


@with_one_storage
def test_the_python_api_goes_on_after_each_cut(hosts, model, monkeypatch):
    monkeypatch.setenv("WEIGHBRIDGE_TOKEN", ADMIN_TOKEN)
    with Relay(hosts[0].port, cuts=model.at(0.3, 0.9)) as relay:
        assert api.upload(model.folder, model=model.name, url=relay.url).verdict == "pass"
    assert model.size < relay.sent < 1.13 * model.size


@pytest.mark.parametrize("restart", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_later_run_sends_only_the_rest(hosts, model, restart):
    with Relay(hosts[0].port, cuts=model.at(0.9)) as relay:
        assert model.upload(relay.url, "--timeout", "0").returncode == 2
    assert hosts[0].api.head(model.route).status_code == 404
    if restart:
        hosts[-1].stop_web(signal.SIGKILL)
        hosts[-1].start_web()
    with Relay(hosts[-1].port) as relay:
        done = model.upload(relay.url)
    model.assert_audited(hosts[0], done)
    assert ("Resuming" in done.stderr, relay.sent < 0.14 * model.size) == (True, True)


def test_what_arrives_of_a_cut_request_is_kept_and_a_dead_connection_holds_up_nothing(hosts, model):
    def half_a_request(offset):
        client = socket.create_connection(("127.0.0.1", hosts[0].port))
        head = f"Authorization: Bearer {ADMIN_TOKEN}\r\nHost: x\r\nContent-Length: {model.size - offset}"
        client.sendall(
            f"PATCH /api/v1{model.route}/partial?offset={offset} HTTP/1.1\r\n{head}\r\n\r\n".encode()
        )
        client.sendall(model.data[offset : offset + 2**21])
        return client

    def received():
        return hosts[-1].api.put(f"{model.route}/partial", json={"bytes": model.size}).json()["received"]

    assert received() == 0
    half_a_request(0).close()
    eventually(lambda: received() == 2**21)
    with half_a_request(2**21) as stale:
        done = model.upload(hosts[-1].url)
        # It wakes with other bytes, after the blob has been checked.
        stale.sendall(bytes(model.size - 2**22))
        assert stale.makefile("rb").readline().split()[1] == b"404"
    model.assert_audited(hosts[0], done)


def test_wrong_bytes_from_an_earlier_run_are_dropped_and_the_client_recovers(hosts, model):
    model.send_first(hosts[0], bytes(model.size // 2))
    done = model.upload(hosts[-1].url)
    model.assert_audited(hosts[0], done)
    assert "from its start" in done.stderr


@with_one_storage
def test_if_parts_always_arrive_damaged_the_file_is_sent_whole(hosts, model):
    with Balancer(
        hosts[0].port, change=lambda method, body: body[::-1] if method == "PATCH" else body
    ) as front:
        model.assert_audited(hosts[0], model.upload(front.url))


@with_one_storage
def test_parts_that_are_cut_between_the_proxy_and_the_server_add_up(hosts, model):
    with Balancer(hosts[0].port, change=lambda _, body: body[:900_000]) as front:
        model.assert_audited(hosts[0], model.upload(front.url))


@with_one_storage
@pytest.mark.parametrize("refusal", [403, 501])
def test_if_a_proxy_refuses_the_method_the_file_is_sent_whole(hosts, model, refusal):
    with Balancer(hosts[0].port, status=lambda method, real: refusal if method == "PATCH" else real) as front:
        model.assert_audited(hosts[0], model.upload(front.url))


@with_one_storage
def test_a_server_that_keeps_losing_the_parts_is_not_sent_them_without_end(hosts, model):
    """A full disk drops the partial upload, and a proxy may turn that early answer into 502."""
    parts = []

    def lose(method, body):
        if method == "PATCH":
            parts.append(len(body))
            if len(parts) % 2 == 0 and len(parts) < 10:
                hosts[0].api.delete(f"{model.route}/partial").raise_for_status()
        return body

    def hide(method, real):
        return 502 if (method, real) == ("PATCH", 404) else real

    with Balancer(hosts[0].port, change=lose, status=hide) as front:
        model.assert_audited(hosts[0], model.upload(front.url))
    assert len(parts) == 4


@with_one_storage
@pytest.mark.parametrize(("replies", "error"), [([202, 503], "HTTP 503"), ([202], "still checking")])
def test_a_check_that_keeps_failing_or_never_ends_is_given_up(hosts, model, monkeypatch, replies, error):
    monkeypatch.setenv("WEIGHBRIDGE_TOKEN", ADMIN_TOKEN)
    if replies == [202]:
        monkeypatch.setattr("cli.resuming._check_seconds", lambda size: 0)
    model.send_first(hosts[0], model.data)
    turns = itertools.islice(itertools.cycle(replies), 8)
    with (
        Balancer(
            hosts[0].port, status=lambda method, real: next(turns, real) if method == "POST" else real
        ) as front,
        Server(front.url, 0.5) as server,
        pytest.raises(NoVerdict, match=error),
    ):
        PartSender(server, "net.bin", model.sha256, model.size, read=None).send()


@with_one_storage
def test_a_file_that_changes_after_it_was_hashed_is_sent_only_once(hosts, model):
    def change_file(method, body):
        if method == "PUT":
            (model.folder / "model.safetensors").write_bytes(model.data[:-4] + bytes(4))
        return body

    with Balancer(hosts[0].port, change=change_file) as front, Relay(front.port) as relay:
        done = model.upload(relay.url)
    assert relay.sent < 1.1 * model.size
    assert (done.returncode, "model.safetensors changed while" in done.stderr) == (2, True)


@with_one_storage
def test_the_example_of_the_manual_sends_the_rest(hosts, model, tmp_path):
    program("curl"), program("jq")
    (tmp_path / "net.bin").write_bytes(model.data)
    model.send_first(hosts[0], model.data[:-1000])
    (script,) = (block for block in blocks("docs/api.md", "sh") if "/partial" in block)
    with Relay(hosts[0].port) as relay:
        variables = environment(WEIGHBRIDGE_URL=relay.url, WEIGHBRIDGE_TOKEN=ADMIN_TOKEN)
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=variables, check=True)
    assert (hosts[0].api.head(model.route).status_code, relay.sent < 5000) == (200, True)


def test_senders_of_one_blob_at_once_all_succeed(hosts, model):
    tokens = [ADMIN_TOKEN, ADMIN_TOKEN, hosts[0].new_token("upload", models=[model.name])["token"]]
    with Balancer(*(host.port for host in hosts)) as front, ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda token: model.upload(front.url, token=token), tokens))
    assert [done.returncode for done in runs] == [0, 0, 0], [done.stderr for done in runs]
    model.assert_audited(hosts[0], runs[0])
