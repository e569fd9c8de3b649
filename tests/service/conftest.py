import pytest


@pytest.fixture
def database(service):
    database = service.database()
    yield database
    database.close()


@pytest.fixture(scope="session")
def running_provider():
    from tests.service.provider import Provider

    with Provider() as running:
        yield running


@pytest.fixture
def provider(running_provider):
    yield running_provider
    running_provider.edits.clear()


@pytest.fixture(scope="session")
def web(service, running_provider):
    """A web process with single sign-on."""
    from tests.service.logins import GROUPS
    from tests.service.provider import web_beside

    with web_beside(service, **running_provider.settings(GROUPS)) as running:
        yield running


@pytest.fixture
def other_web(web, provider):
    from tests.service.logins import GROUPS

    return lambda groups=GROUPS, **settings: web.restarted(**provider.settings(groups) | settings)
