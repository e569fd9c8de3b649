import pytest


@pytest.fixture
def database(service):
    database = service.database()
    yield database
    database.close()
