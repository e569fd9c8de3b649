"""PostgreSQL, Redis and an S3 server, each on a free loopback port and with a password."""

import json
import os
import signal
import uuid
from contextlib import closing

import boto3
import psycopg
import redis
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from tests.programs import Server, free_ports, program

PASSWORD = "password-for-tests"


class Postgres(Server):
    stop_signal = signal.SIGQUIT
    """An immediate shutdown: the next start has to recover from the log, as after a crash."""
    refuses_root = True

    def __init__(self, user="weighbridge", password=PASSWORD, *, durable=False):
        self._initdb, self._postgres = program("initdb"), program("postgres")
        super().__init__()
        (self.port,) = free_ports(1)
        self._user, self._password, self._durable = user, password, durable

    def start(self):
        if not (self.folder / "data").exists():
            (self.folder / "password").write_text(self._password)
            (self.folder / "password").chmod(0o644)
            options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--locale=C"]
            initdb = self.launch([self._initdb, "-D", "data", "-U", self._user, "--no-sync", *options])
            assert initdb.wait(120) == 0, self.log
        return super().start()

    def command(self):
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 200,
            "fsync": "on" if self._durable else "off",
        }
        return [self._postgres, "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]

    def answers(self):
        try:
            return self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False

    def execute(self, statement):
        login = {"user": self._user, "password": self._password, "dbname": "postgres"}
        with psycopg.connect(host="127.0.0.1", port=self.port, autocommit=True, **login) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_database(self):
        """The URL of an empty one."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return f"postgresql://{self._user}:{self._password}@127.0.0.1:{self.port}/{name}"

    def drop_database(self, url):
        self.execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


class Redis(Server):
    """It saves nothing, so a restart empties it."""

    def __init__(self):
        self._program = program("redis-server")
        super().__init__()
        (self.port,) = free_ports(1)
        self._databases = iter(range(256))

    def command(self):
        options = ["--save", "", "--databases", 256, "--requirepass", PASSWORD]
        return [self._program, "--bind", "127.0.0.1", "--port", self.port, *options]

    def answers(self):
        try:
            return self.execute("PING")
        except redis.RedisError:
            return False

    def execute(self, *command, database=0):
        with closing(redis.Redis.from_url(self._url(database))) as client:
            return client.execute_command(*command)

    def new_database(self):
        return self._url(next(self._databases))

    def _url(self, database):
        return f"redis://:{PASSWORD}@127.0.0.1:{self.port}/{database}"


class S3(Server):
    """SeaweedFS, with one bucket."""

    bucket = "models"

    def __init__(self):
        self._program = program("weed")
        super().__init__()
        names = [
            f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
        ]
        self._ports = dict(zip(names, free_ports(len(names)), strict=True))
        endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.environment = {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "key-for-tests",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }
        self.client = boto3.Session("key-for-tests", PASSWORD, region_name="us-east-1").client(
            "s3", endpoint_url=endpoint, config=Config(retries={"total_max_attempts": 1}, proxies={})
        )

    def command(self):
        keys = [{"accessKey": "key-for-tests", "secretKey": PASSWORD}]
        identity = {"name": "tests", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        options = self._ports | {
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "dir": self.folder,
            "s3": "true",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
            "s3.localSocket": "s3.sock",
            "filer.localSocket": "filer.sock",
            "master.volumeSizeLimitMB": 1024,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
        }
        return [self._program, "server", *(f"-{name}={value}" for name, value in options.items())]

    def answers(self):
        try:
            if not self.client.list_buckets().get("Buckets"):
                self.client.create_bucket(Bucket=self.bucket)
            # Content is taken only once the volume server has joined.
            return self.client.put_object(Bucket=self.bucket, Key="ready", Body=os.urandom(2**16))
        except (BotoCoreError, ClientError):
            return False

    def new_prefix(self):
        return f"s3://{self.bucket}/{uuid.uuid4().hex[:12]}"

    def keys(self, url):
        """What lies under the prefix that `url` names."""
        prefix = url.removeprefix(f"s3://{self.bucket}/") + "/"
        listing = self.client.list_objects_v2(Bucket=self.bucket, Prefix=prefix)
        return {item["Key"].removeprefix(prefix) for item in listing.get("Contents", ())}
