"""In real Chromium: no edit is lost, nothing is sent twice, and any two versions can be compared."""

import re
from contextlib import closing

import pytest
from playwright.sync_api import expect
from sqlalchemy import insert, select

from store.database.tables import Audit
from tests.servers import unique
from tests.service.dashboard.browsing import forgive_refusal, logged_in_client, press, violations
from tests.service.uploads import cut, sound

MINE, THEIRS = "max_bytes = 1000\n", "# <b>theirs</b>\nmax_bytes = 2000\n"


@pytest.fixture
def route(site):
    return f"/models/{site.audit(sound())['model']}"


def reloading(page, name):
    with page.expect_event("load"):
        press(page, name)


def add_waiver(site, route):
    waiver = {"rule": "weights.nan", "subject": "encoder.layers.*.attention", "reason": "Known " * 9}
    site.api.post(f"{route}/waivers", json=waiver).raise_for_status()


def test_unsaved_text_survives_every_other_action_on_its_page(page, site, route):
    add_waiver(site, route)
    site.api.put(f"{route}/policy", content="# old").raise_for_status()
    page.goto(f"{route}/policy")
    editor, branch = page.get_by_role("textbox", name="Policy"), page.get_by_label("Default branch")
    editor.fill(MINE)
    branch.fill("trunk")
    for action in ("Revoke", "Save the branch", "Remove"):
        reloading(page, action)
        assert (editor.input_value(), branch.input_value()) == (MINE, "trunk")
    page.goto(route)
    reloading(page, "Pin")
    page.goto(f"{route}/policy")
    expect(page.locator("#policy").get_by_text("Not saved yet")).to_be_visible()
    branch.fill("next")
    reloading(page, "Save the policy")
    assert (site.api.get(f"{route}/policy").text, branch.input_value()) == (MINE, "next")
    reloading(page, "Discard")
    assert branch.input_value() == "trunk"
    site.api.put(f"{route}/policy", content=THEIRS).raise_for_status()
    page.reload()
    assert editor.input_value() == THEIRS


@pytest.mark.parametrize(("before", "action"), [(None, "Save the policy"), ("# old", "Remove")])
def test_a_stale_editor_shows_both_policies_and_changes_nothing(
    page, site, route, complaints, before, action
):
    if before:
        site.api.put(f"{route}/policy", content=before).raise_for_status()
    page.goto(f"{route}/policy")
    editor = page.get_by_role("textbox", name="Policy")
    editor.fill(MINE)
    site.api.put(f"{route}/policy", content=THEIRS).raise_for_status()
    # The reload shows the newer policy's ETag, which the draft must not take.
    for _ in range(2):
        with page.expect_response("**/api/v1/**") as reply:
            press(page, action)
        assert reply.value.status == 412
        expect(page.locator("#policy-refusal")).to_contain_text("Someone else has changed the policy")
        expect(page.locator(".conflict pre")).to_have_text(THEIRS)
        forgive_refusal(complaints, 412)
        page.reload()
        expect(page.locator(".conflict pre")).to_have_text(THEIRS)
    assert (editor.input_value(), site.api.get(f"{route}/policy").text) == (MINE, THEIRS)
    if before:
        assert violations(page) == []
    reloading(page, "Discard mine" if before else "Overwrite it with mine")
    assert editor.input_value() == site.api.get(f"{route}/policy").text == (THEIRS if before else MINE)


def test_a_stale_branch_or_pin_is_refused_and_neither_blocks_the_other(page, site, route, complaints):
    audit = site.get(route)["latest"]
    page.goto(f"{route}/policy")
    site.api.patch(route, json={"pinned_audit_id": audit["id"]}).raise_for_status()
    page.get_by_label("Default branch").fill("first")
    reloading(page, "Save the branch")
    site.api.patch(route, json={"default_branch": "theirs"}).raise_for_status()
    page.get_by_label("Default branch").fill("mine")
    with page.expect_response("**/api/v1/**") as reply:
        press(page, "Save the branch")
    assert reply.value.status == 412
    expect(page.locator(".conflict pre")).to_have_text("theirs")
    forgive_refusal(complaints, 412)

    page.goto(route)
    theirs = site.audit(sound(), model=audit["model"])["id"]
    site.api.patch(route, json={"pinned_audit_id": theirs}).raise_for_status()
    press(page, "Unpin")
    expect(page.locator("#toast")).to_have_text(re.compile("changed the pinned baseline.* Reload the page"))
    forgive_refusal(complaints, 412)
    assert site.get(route)["pinned_audit_id"] == theirs


def test_run_again_makes_one_audit_however_it_is_clicked(page, site, route, complaints):
    first = site.get(route)["latest"]
    page.goto(first["url"])
    button = page.get_by_role("button", name="Run again")

    def lose_reply(request):
        request.fetch()
        request.fulfill(status=502)

    page.route("**/rerun", lose_reply, times=1)
    button.click()
    expect(page.locator("#toast")).to_contain_text("502")
    forgive_refusal(complaints, 502)
    # A 204 leaves the page as it is, like a next page that is slow to come.
    page.route(re.compile(rf"^{site.url}/audits/\d+$"), lambda request: request.fulfill(status=204), times=1)
    with page.expect_response(lambda reply: reply.status == 204):
        button.click()
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    button.click()
    assert site.get(route)["audit_count"] == 2
    page.goto(first["url"])
    # Only the second click of a double click, whose first was on the page before.
    button.hover()
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    page.reload()
    assert (sent, site.get(route)["audit_count"]) == ([], 2)


def test_versions_on_different_pages_are_compared_oldest_first(page, site, route):
    first = site.get(route)["latest"]
    with closing(site.database()) as database, database.write() as session:
        row = dict(session.execute(select(Audit.__table__).filter_by(id=first["id"])).mappings().one())
        del row["id"]
        session.execute(insert(Audit.__table__), [row | {"version": f"copy-{n}"} for n in range(49)])
    site.audit(sound(outputs=8), model=first["model"], version="new")
    again = site.api.post(f"/audits/{first['id']}/rerun", params={"wait": 60}).json()
    page.goto(route)
    page.get_by_label("Compare version new").check()
    page.get_by_role("link", name="Older").click()
    expect(page.locator("#pair")).to_contain_text("Version new is selected")
    page.get_by_label("Compare version 1, run 2").check()
    press(page, "Compare")
    expect(page.locator("#main")).to_contain_text("From version 1 to version new")
    assert page.url.endswith(f"against={again['id']}")
    page.go_back()
    press(page, "Clear")
    expect(page.get_by_label("Compare version 1, run 2")).not_to_be_checked()


def test_a_dialog_names_each_refused_field_by_its_label(page, complaints):
    page.goto("/settings/tokens")
    press(page, "Create a token")
    page.get_by_label("Name", exact=True).fill(" ")
    page.get_by_role("textbox", name="Models").fill("a, b/c")
    press(page, "Create")
    refusal = page.locator("#token .refusal")
    expect(refusal).not_to_be_empty()
    assert re.fullmatch(r"Name: This is required\.\nModels: A pattern .*'b/c'.*", refusal.text_content())
    forgive_refusal(complaints, 422)


@pytest.mark.parametrize("width", [320, 768])
def test_the_button_of_a_row_is_on_a_narrow_screen(page, site, route, width):
    add_waiver(site, route)
    site.new_token("read", name="x" * 60, models=["a-rather-long-pattern-*"])
    page.set_viewport_size({"width": width, "height": 800})
    for url, name in (("/settings/tokens", "Revoke"), (f"{route}/policy", "Revoke"), (route, "Pin")):
        page.goto(url)
        box = page.get_by_role("button", name=name, exact=True).first.bounding_box()
        assert 0 < box["x"] < width - box["width"], url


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
