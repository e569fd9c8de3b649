"""The compose file: as Compose reads it, and with its commands and settings run as plain processes."""

import json
import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from store.settings import PREFIX, Settings
from tests.backends import Postgres
from tests.programs import Server, eventually, free_ports, program
from tests.servers import Process, Receiver
from tests.service.uploads import cut

ROOT = Path(__file__).parents[2]
SECRETS = {
    "POSTGRES_PASSWORD": "p@ss/word: of#tests",
    "REDIS_PASSWORD": "0123abcd",
    "WEIGHBRIDGE_ADMIN_TOKEN": "admin-token-of-the-compose-test",
}


def compose_config(variables):
    options = ["--file", ROOT / "docker-compose.yml", "--env-file", os.devnull]
    command = [program("docker-compose"), *options, "config", "--format", "json"]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


def resolved(variables):
    result = compose_config(variables)
    assert (result.returncode, result.stderr) == (0, "")
    # Compose prints a literal dollar sign doubled.
    return result.stdout.replace("$$", "$")


@pytest.fixture(scope="module")
def services():
    return json.loads(resolved(SECRETS))["services"]


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    result = compose_config(SECRETS | {name: ""})
    assert (result.returncode != 0, name in result.stderr) == (True, True)


def test_only_the_web_service_is_published_and_only_on_loopback(services):
    ports = [(name, port["host_ip"]) for name, each in services.items() for port in each.get("ports", ())]
    assert ports == [("web", "127.0.0.1")]


def test_every_setting_can_be_given_and_only_the_web_service_gets_the_secrets(services):
    secrets = {f"{PREFIX}{name}" for name in ("ADMIN_TOKEN", "SIGNING_KEY", "OIDC_CLIENT_SECRET")}
    settings = {PREFIX + name.upper() for name in Settings.model_fields} - {f"{PREFIX}DATA_DIR"}
    for name in ("web", "audits", "webhooks"):
        passed = {variable for variable in services[name]["environment"] if variable.startswith(PREFIX)}
        assert passed == settings - (set() if name == "web" else secrets)


def test_the_options_of_s3_are_passed_on_only_if_they_are_set(services):
    options = {"AWS_CA_BUNDLE": "/etc/ca.pem", "AWS_REQUEST_CHECKSUM_CALCULATION": "when_required"}
    given = json.loads(resolved(SECRETS | options))["services"]
    for name in ("web", "audits"):
        assert options.items() <= given[name]["environment"].items()
        assert {services[name]["environment"][option] for option in options} == {None}


def test_the_image_is_not_run_as_root_and_is_given_every_package():
    assert re.findall(r"^USER (\d+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE) == ["10001"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    packages = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    admitted = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    assert {*packages, project["project"]["readme"], "pyproject.toml", "constraints.txt"} <= set(admitted)


class Containers:
    """Stands in for the engine: hosts become loopback, ports free ones, and each container has a folder."""

    def __init__(self, folder, postgres_port, variables):
        self.folder = folder
        self.redis_port, self.web_port = free_ports(2)
        self.postgres_port = postgres_port
        text = resolved(variables)
        for inside, outside in {
            "@postgres:5432": f"@127.0.0.1:{postgres_port}",
            "@redis:6379": f"@127.0.0.1:{self.redis_port}",
            "-p 6379": f"-p {self.redis_port}",
            "127.0.0.1:8470": f"127.0.0.1:{self.web_port}",
            '"8470"': f'"{self.web_port}"',
            '"0.0.0.0"': '"127.0.0.1"',
        }.items():
            assert inside in text
            text = text.replace(inside, outside)
        self.services = json.loads(text)["services"]
        (self._data_dir,) = re.findall(r"WEIGHBRIDGE_DATA_DIR=(\S+)", (ROOT / "Dockerfile").read_text())

    def environment(self, name, replica=1):
        own = {key: value for key, value in self.services[name]["environment"].items() if value is not None}
        return own | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
            "PGPORT": str(self.postgres_port),
            "AWS_EC2_METADATA_DISABLED": "true",
            "WEIGHBRIDGE_DATA_DIR": str(self.folder / f"{name}-{replica}"),
        }

    def run(self, name, replica=1):
        environment = self.environment(name, replica)
        data_dir = Path(environment["WEIGHBRIDGE_DATA_DIR"])
        data_dir.mkdir()
        for volume in self.services[name]["volumes"]:
            (source := self.folder / volume["source"]).mkdir(exist_ok=True)
            (data_dir / Path(volume["target"]).relative_to(self._data_dir)).symlink_to(source)
        return Process(self.services[name]["command"], environment, data_dir)

    def is_healthy(self, name, replica=1):
        kind, *command = self.services[name]["healthcheck"]["test"]
        command = ["sh", "-c", *command] if kind == "CMD-SHELL" else command
        return not subprocess.run(
            command, env=self.environment(name, replica), capture_output=True
        ).returncode


class ComposedRedis(Server):
    def __init__(self, containers):
        program("redis-server"), program("redis-cli")
        super().__init__()
        self._containers = containers

    def command(self):
        name, *options = self._containers.services["redis"]["command"]
        return [program(name), *options, "--bind", "127.0.0.1", "--port", self._containers.redis_port]

    def answers(self):
        return self._containers.is_healthy("redis")


def test_its_commands_and_settings_make_a_working_installation(services, tmp_path):
    login = services["postgres"]["environment"]
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(login["POSTGRES_USER"], login["POSTGRES_PASSWORD"]))
        postgres.execute(f"CREATE DATABASE {login['POSTGRES_DB']}")
        containers = Containers(tmp_path, postgres.port, SECRETS | {"WEIGHBRIDGE_WEBHOOK_ALLOW": "127.0.0.1"})
        program("pg_isready")
        assert containers.is_healthy("postgres")
        stack.enter_context(ComposedRedis(containers))
        migration = containers.run("migrate")
        assert migration.popen.wait(120) == 0, migration.log

        replicas = [("web", 1), ("audits", 1), ("audits", 2), ("webhooks", 1)]
        assert not any(containers.is_healthy(*replica) for replica in replicas)
        processes = [containers.run(*replica) for replica in replicas]
        for process in processes:
            stack.callback(process.stop)
        processes[0].wait_for("Weighbridge is at")
        eventually(lambda: all(containers.is_healthy(*replica) for replica in replicas))

        url = f"http://127.0.0.1:{containers.web_port}"
        headers = {"Authorization": f"Bearer {SECRETS['WEIGHBRIDGE_ADMIN_TOKEN']}"}
        client = stack.enter_context(httpx.Client(base_url=url, headers=headers, timeout=90, trust_env=False))
        assert client.get("/readyz").json()["status"] == "ok"
        receiver = stack.enter_context(Receiver())
        subscription = {"url": receiver.url, "events": ["weights.invalid_size"]}
        secret = client.post("/api/v1/webhooks", json=subscription).json()["secret"]
        files = [("file", file) for file in cut().items()]
        audit = client.post("/api/v1/audits?wait=60", data={"model": "m"}, files=files).json()
        (alert,) = receiver.wait_for(1)
        assert (audit["verdict"], alert.verified(secret)["data"]["url"]) == ("fail", audit["url"])

        assert [process.stop() for process in processes] == [0] * len(replicas)
    for process in processes:
        assert not any(text in process.output + process.log for text in ("Traceback", *SECRETS.values()))
