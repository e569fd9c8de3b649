"""The groups of the single sign-on tests, and a login through the provider."""

import pytest

from tests.servers import unique
from tests.service.provider import callback_for

TEAM = unique("vision")
GROUPS = {
    "staff": {"scope": "read"},
    "leads": {"scope": "admin", "models": [f"{TEAM}-*"], "team_admin": True},
    "owners": {"scope": "admin"},
}
# For what does not depend on the database.
once = pytest.mark.parametrize("backend", ["sqlite"], indirect=True, scope="session")


def is_logged_in(browser):
    return browser.get("/api/v1/models").status_code == 200


def attempt(web, provider, **claims):
    browser = web.browser()
    subject = provider.person(**claims or {"groups": ["staff"]})
    return browser, browser.get(callback_for(browser, provider, subject))
