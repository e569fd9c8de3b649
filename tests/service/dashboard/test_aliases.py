"""Promoting and rolling back in the browser, and what the pages say of production."""

from playwright.sync_api import expect

from tests.servers import unique
from tests.service.dashboard.browsing import forgive_refusal, logged_in_client, press, violations
from tests.service.uploads import cut, sound


def test_a_version_is_promoted_found_failing_and_rolled_back(page, site, complaints):
    name = unique()
    old, new = (site.audit(sound(outputs=n), model=name, version=f"<b>{n}") for n in (4, 8))
    proposed = site.audit(cut(), pull_request="true")
    dialog = page.get_by_role("dialog")

    def promote(alias=None):
        press(page, "Promote")
        if alias:
            dialog.get_by_label("Alias").fill(alias)
        dialog.get_by_role("button", name="Promote").click()

    page.goto(f"audits/{new['id']}")
    site.api.put(f"/models/{name}/aliases/production", json={"audit_id": old["id"]}).raise_for_status()
    promote()
    expect(dialog.get_by_role("alert")).to_contain_text("to version <b>4")
    forgive_refusal(complaints, 409)
    page.reload()
    for alias in (None, "staging"):
        promote(alias)
        expect(page.get_by_role("link", name=alias or "production", exact=True)).to_be_visible()

    site.api.put(f"/models/{name}/policy", content="max_parameters = 40").raise_for_status()
    page.goto("?alias=production&standing=unchecked")
    expect(page.get_by_role("link", name="production <b>8 Not yet checked")).to_be_visible()
    site.api.post(f"/audits/{new['id']}/rerun", params={"wait": 60}).raise_for_status()
    page.goto(".")
    expect(page.get_by_role("row", name=proposed["model"])).to_contain_text("Unreleased")
    page.get_by_role("link", name="Show the model").click()
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="production <b>8 Fails today's rules").click()
    expect(page.get_by_role("heading", name="History of aliases")).to_be_visible()
    assert violations(page) == []
    press(page, "Roll back to <b>4")
    expect(page.get_by_role("row", name="production Rolled back <b>8 <b>4")).to_be_visible()
    page.get_by_role("row", name="staging").get_by_role("button", name="Remove").click()
    expect(page.get_by_role("row", name="staging Removed")).to_be_visible()

    admin, reader = logged_in_client(site), logged_in_client(site, site.new_token("read")["token"])
    assert "This pass was overturned" in admin.get(f"/audits/{new['id']}").text
    offers = [(admin, old), (reader, old), (admin, new), (admin, proposed)]
    shown = [">Promote<" in client.get(f"/audits/{audit['id']}").text for client, audit in offers]
    assert shown == [True, False, False, False]
    assert ">Remove<" not in reader.get(f"/models/{name}/aliases").text
