"""The requests that the API reference fills in, sent from Swagger UI in real Chromium.

Those with a body are always sent. Set WEIGHBRIDGE_TEST_ALL_OPERATIONS=1 to send the others too.
"""

import hashlib
import json
import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.programs import program
from tests.servers import ADMIN_TOKEN, Receiver, unique
from tests.service.uploads import sound


@pytest.fixture
def reference(page):
    page.goto("/reference")
    return page


def try_out(page, method, path):
    block = page.locator(f'.opblock-{method}:has([data-path="{path}"])')
    block.locator(".opblock-summary-control").dispatch_event("click")
    block.locator(".try-out__btn").dispatch_event("click")
    return block


def execute(page, block):
    with page.expect_response(lambda reply: reply.request.resource_type == "fetch") as reply:
        block.locator(".execute").dispatch_event("click")
    return reply.value


def fill(block, name, value):
    field = block.locator(f'[data-param-name="{name}"] input, [data-property-name="{name}"] input')
    field.fill(str(value))
    # Swagger UI takes a value some time after the last key, or when its field is left.
    field.blur()


def test_the_upload_form_sends_only_what_was_filled_in_and_its_curl_line_works(reference, site, tmp_path):
    reference.set_viewport_size({"width": 375, "height": 800})
    name, block = unique(), try_out(reference, "post", "/api/v1/audits")
    fill(block, "wait", 60)
    fill(block, "model", name)
    files = block.locator('[data-property-name="file"]')
    for index, (path, data) in enumerate(sound().items()):
        (tmp_path / path).write_bytes(data)
        if files.locator("input").count() <= index:
            files.get_by_role("button", name="Add").click()
        files.locator("input").nth(index).set_input_files(tmp_path / path)
    audit = execute(reference, block).json()
    unset = dict.fromkeys(["entry", "commit", "branch", "ci_url"])
    expected = {"verdict": "pass", "policy_source": "default", "pull_request": False, "model": name} | unset
    assert audit == audit | expected | {"version": "1"}

    line = block.locator("pre.curl").inner_text()
    assert "CSRF" not in line
    assert reference.evaluate("document.documentElement.scrollWidth") <= 375
    program("curl")
    variables = {"PATH": os.environ["PATH"], "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN}
    done = subprocess.run(["sh", "-c", line], env=variables, cwd=tmp_path, capture_output=True, check=True)
    audit = json.loads(done.stdout)
    assert audit == audit | expected | {"version": "2"}


def test_no_prefilled_request_loses_a_setting_or_is_refused_for_an_optional_field(
    reference, site, complaints, tmp_path
):
    with Receiver() as receiver:
        name = unique()
        webhook = site.add_webhook(receiver, ["audit.completed"], models=[name], format="slack")["id"]
        site.audit(sound(), model=name)
        audit = site.audit(sound(start=3), model=name)["id"]
        site.api.patch(f"/models/{name}", json={"pinned_audit_id": audit - 1, "default_branch": "trunk"})
        site.api.put(f"/models/{name}/policy", content='fail_on = "warning"\n').raise_for_status()
        waiver = site.api.post(f"/models/{name}/waivers", json={"rule": "weights.inf", "reason": "a mask"})
        site.api.put(f"/policies/{name}*", content="max_bytes = 1_000_000").raise_for_status()
        site.api.put(f"/models/{name}/aliases/production", json={"audit_id": audit - 1}).raise_for_status()
        (tmp_path / "blob").write_bytes(sound()["net.bin"])
        required = {
            "name": name,
            "pattern": f"{name}*",
            "alias": "production",
            "ref": "latest",
            "reaudit_id": site.api.post("/reaudits", json={"models": [name], "dry_run": True}).json()["id"],
            "target": "ncnn@20230816",
            "audit_id": audit,
            "path": "net.bin",
            "sha256": hashlib.sha256(sound()["net.bin"]).hexdigest(),
            "webhook_id": webhook,
            "delivery_id": site.get(f"/webhooks/{webhook}/deliveries")["items"][0]["id"],
            "waiver_id": waiver.json()["id"],
            "token_id": site.new_token("read")["id"],
        }
        tensor = site.get(f"/audits/{audit}/tensors")["items"][0]["name"]

        def settings():
            model, hook = site.get(f"/models/{name}"), site.get(f"/webhooks/{webhook}")
            kept = [hook[field] for field in ("url", "events", "models", "format", "disabled_at")]
            policy = site.api.get(f"/models/{name}/policy").text
            return [*kept, model["pinned_audit_id"], model["default_branch"], policy]

        def send(method, path, operation):
            block = try_out(reference, method, path)
            for parameter in operation["parameters"]:
                if parameter.get("required"):
                    is_tensor = (parameter["in"], parameter["name"]) == ("query", "name")
                    value = tensor if is_tensor else required[parameter["name"]]
                    fill(block, parameter["name"], value)
            if (method, path) == ("put", "/api/v1/blobs/{sha256}/partial"):
                block.locator("textarea").fill(json.dumps({"bytes": len(sound()["net.bin"])}))
            if "application/octet-stream" in operation.get("requestBody", {}).get("content", ()):
                block.locator('[type="file"]').set_input_files(tmp_path / "blob")
            if (method, path) == ("post", "/api/v1/webhooks"):
                body = json.loads(block.locator("textarea").input_value())
                assert ".invalid/" in body["url"]
                block.locator("textarea").fill(json.dumps(body | {"url": receiver.url}))
            if (method, path) == ("put", "/api/v1/models/{name}/aliases/{alias}"):
                assert json.loads(block.locator("textarea").input_value()).keys() == {"audit_id"}
                block.locator("textarea").fill(json.dumps({"audit_id": audit}))
            reply = execute(reference, block)
            assert "null" not in reply.url
            expect(block.locator("pre.curl")).to_contain_text("Bearer" if "security" in operation else "curl")
            block.locator(".opblock-summary-control").dispatch_event("click")
            if not reply.ok:
                refused[f"{method} {path}"] = [error["field"] for error in reply.json().get("errors", ())]
                complaints.pop()

        paths = site.client(prefix="").get("/openapi.json").json()["paths"]
        operations = [(method, path, one) for path, all_ in paths.items() for method, one in all_.items()]
        # People exist only with single sign-on.
        operations = [entry for entry in operations if "{person_id}" not in entry[1]]
        if not os.environ.get("WEIGHBRIDGE_TEST_ALL_OPERATIONS"):
            operations = [entry for entry in operations if "requestBody" in entry[2]]
        # A partial blob is begun before it is added to.
        operations.sort(key=lambda entry: entry[:2] != ("put", "/api/v1/blobs/{sha256}/partial"))
        before, refused = settings(), {}
        for method, path, operation in operations:
            if method != "delete" and (method, path) != ("post", "/api/v1/audits"):
                send(method, path, operation)
        assert settings() == before
        # Parts go before their wholes.
        for method, path, operation in sorted(operations, key=lambda entry: -len(entry[1])):
            if method == "delete":
                send(method, path, operation)
    # No example can be right for these: the user has to say what to waive, and what the policy is.
    assert refused == {
        "post /api/v1/models/{name}/waivers": ["rule"],
        "put /api/v1/models/{name}/policy": ["policy"],
        "put /api/v1/policies/{pattern}": ["policy"],
    }
