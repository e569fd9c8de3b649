"""Servers that tests share. They start, and their libraries load, only when a test asks for them."""

import gc
import os
from contextlib import ExitStack

import pytest

from audit.memory import collect_less_often

# Before numpy loads: its threads slow audits down many times when the cores are busy.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# No test may find the real cloud account of whoever runs it.
for _name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[_name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true", AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull
)
collect_less_often()


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="Also run the tests that are marked as slow.")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: starts, stops or stalls an installation of its own")


def pytest_collection_finish():
    """Every search for cycles would otherwise go through all the tests and their libraries."""
    gc.collect()
    gc.freeze()


def pytest_runtest_setup(item):
    wanted = item.config.getoption("--slow") or os.environ.get("WEIGHBRIDGE_TEST_STRICT") == "1"
    if item.get_closest_marker("slow") and not wanted:
        pytest.skip("It is slow. Run it with: make test ARGS=--slow")


@pytest.fixture(scope="session")
def postgres():
    from tests.backends import Postgres

    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def redis():
    from tests.backends import Redis

    with Redis() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    from tests.backends import S3

    with S3() as server:
        yield server


@pytest.fixture(scope="session", params=["sqlite", "postgresql"])
def backend(request):
    """A test that depends on this runs twice: embedded, and with PostgreSQL, Redis and a separate worker."""
    return request.param


@pytest.fixture(scope="session")
def new_service(backend, request):
    """Takes the arguments of `Service`, and gives an installation that is empty and not yet started."""
    from tests.servers import Cluster, Service

    if backend == "sqlite":
        return Service
    postgres, redis = request.getfixturevalue("postgres"), request.getfixturevalue("redis")
    return lambda folder, *arguments, **settings: Cluster(
        folder, *arguments, database_url=postgres.new_database(), broker_url=redis.new_database(), **settings
    )


@pytest.fixture(scope="session")
def _shared_services():
    """They outlive `backend`, which pytest sets up anew each time that its value changes."""
    services = {}
    with ExitStack() as stack:
        yield services, stack
    for service in services.values():
        assert "Traceback" not in service.log


@pytest.fixture(scope="session")
def service(backend, new_service, _shared_services, tmp_path_factory):
    """Shared, so each test keeps to models of its own."""
    services, stack = _shared_services
    if backend not in services:
        folder = tmp_path_factory.mktemp(backend)
        services[backend] = stack.enter_context(
            new_service(folder, max_upload_bytes="8MiB", client_seconds=2)
        )
    return services[backend]
