"""The pages of policies by name pattern, and of reaudits."""

import pytest
from playwright.sync_api import expect

from tests.servers import unique
from tests.service.dashboard.browsing import logged_in_client, press
from tests.service.uploads import cut, sound


@pytest.mark.slow
def test_a_new_pattern_gets_a_policy_then_a_dry_run_and_a_reaudit(page, site):
    team = unique("team")
    model = site.audit(sound(), model=f"{team}-a")["model"]
    page.goto("policies")
    page.get_by_label("Name pattern").fill(f"{team}-?")
    press(page, "Add a policy")
    expect(page.get_by_role("group", name="Models")).to_contain_text(model)
    page.get_by_role("textbox", name="Policy").fill("max_bytes = 1")
    press(page, "Save the policy")
    press(page, "See what would change")
    expect(page.get_by_role("group", name="Would change")).to_contain_text("policy.max-bytes")
    assert site.get(f"/models/{model}")["audit_count"] == 1

    page.goto("reaudits")
    press(page, "Start a reaudit")
    page.get_by_role("textbox", name="Models").fill(f"{team}-*")
    page.get_by_label("Kind").select_option("false")
    press(page, "Start")
    page.get_by_role("link", name=f"{model}@1").click()
    expect(page.locator(".verdict")).to_contain_text(f"Judged by the policy for {team}-?")


def test_a_team_sees_the_policy_that_applies_and_is_offered_nothing_that_loosens_it(service):
    team, other = unique("team"), unique("other")
    browser = logged_in_client(service, service.new_token("admin", models=[f"{team}-*"])["token"])
    audit = service.audit(sound(), model=f"{team}-a", policy="max_bytes = 1")

    def offers():
        pages = (f"/models/{team}-a/policy", f"/models/{team}-a", f"/audits/{audit['id']}")
        text = "".join(browser.get(page).raise_for_status().text for page in pages)
        return [
            f">{name}<" in text for name in ("Save the policy", "Save the branch", "Delete", "Pin", "Waive")
        ]

    assert offers() == [True] * 5
    for pattern in (f"{team}-*", f"{other}-*"):
        service.api.put(f"/policies/{pattern}", content="stable_interface = true # <b>").raise_for_status()
    assert offers() == [False] * 5
    for page in (f"/models/{team}-a/policy", f"/policies/{team}-*"):
        assert "<pre>stable_interface = true # &lt;b&gt;</pre>" in browser.get(page).text
    service.audit(cut(), model=f"{team}-b", pull_request="true")
    assert "Unreleased" in browser.get(f"/policies/{team}-*").text
    assert other not in browser.get("/policies").text
    assert browser.get(f"/policies/{other}-*").status_code == 404
