"""The commands and the signature on an audit's page, and the public key in the settings."""

import hashlib

from playwright.sync_api import expect

from tests.service.dashboard.browsing import violations
from tests.service.uploads import cut, sound


def downloaded(page, link):
    with page.expect_download() as download:
        page.get_by_role("link", name=link, exact=True).click()
    return download.value.suggested_filename, download.value.path().read_bytes()


def test_a_passing_audit_offers_commands_that_stand_for_that_very_audit(page, site):
    audit = site.audit(sound() | {".gitattributes": b"*"}, version="1 $(x)")
    name, card = audit["model"], page.locator("#deploy")
    page.goto(f"audits/{audit['id']}")
    expect(card.locator("pre")).to_have_text(f"weighbridge pull '{name}@1 $(x)' {name} --url {site.url}")
    expect(card).to_contain_text("has not been promoted")
    expect(card).to_contain_text(".gitattributes")

    site.audit(sound(start=2), model=name, version="1 $(x)")
    site.api.put(f"/models/{name}/aliases/production", json={"audit_id": audit["id"]}).raise_for_status()
    page.reload()
    expect(card).to_contain_text(f"weighbridge pull {name}@audit:{audit['id']} ")
    expect(card).to_contain_text(f"weighbridge verify {name} --key weighbridge.pub --model {name}")
    assert downloaded(page, "Signature") == (
        "model.sig",
        site.api.get(f"/audits/{audit['id']}/signature").content,
    )

    page.goto(f"audits/{site.audit(cut())['id']}")
    expect(card).to_have_count(0)


def test_the_settings_show_the_public_key_and_the_fingerprint_of_its_file(page):
    page.goto("settings")
    page.get_by_role("link", name="Signing key").click()
    name, pem = downloaded(page, "Download")
    assert (name, pem.decode()) == ("weighbridge.pub", page.locator("#public-key").text_content())
    expect(page.get_by_text(hashlib.sha256(pem).hexdigest())).to_be_visible()
    expect(page.get_by_role("link", name="Settings")).to_have_attribute("aria-current", "true")
    assert violations(page) == []
