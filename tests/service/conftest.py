import pytest

from tests.servers import Service


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """Shared, so each test keeps to models of its own."""
    with Service(tmp_path_factory.mktemp("service"), max_upload_bytes="8MiB", client_seconds=2) as running:
        yield running
    assert "Traceback" not in running.process.log


@pytest.fixture
def database(service):
    database = service.database()
    yield database
    database.close()
