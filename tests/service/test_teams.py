"""A team's administrator manages the tokens and webhooks of the team's models, and nothing wider."""

from datetime import timedelta

import pytest
from click.testing import CliRunner

from cli.tokens import token as token_command
from store.database.columns import now
from tests.servers import Receiver, eventually, unique
from tests.service.uploads import sound


@pytest.fixture
def team():
    return unique("team")


@pytest.fixture
def lead(service, team):
    return service.client_with("admin", models=[f"{team}-*"], team_admin=True)


@pytest.fixture
def receiver():
    with Receiver() as running:
        yield running


@pytest.fixture
def add_webhook(service, receiver):
    made = []

    def add(client, models):
        reply = client.post(
            "/webhooks", json={"url": receiver.url, "events": ["audit.completed"], "models": models}
        )
        made.append(reply.json().get("id"))
        return reply

    yield add
    for webhook_id in filter(None, made):
        service.api.delete(f"/webhooks/{webhook_id}")


def add_token(client, models, scope="upload", **fields):
    return client.post("/tokens", json={"name": unique("ci"), "scope": scope, "models": models, **fields})


def wider_than(team):
    return [None, ["*"], [f"{team}*"], [f"{team}?a"], [f"{team}-a", unique("other")]]


def ids(client, route):
    return [item["id"] for item in client.get(route).raise_for_status().json()["items"]]


def test_tokens_are_made_listed_and_revoked_within_the_team_only(service, team, lead):
    wider = [service.new_token("read", models=models) for models in wider_than(team)]
    for token in wider:
        assert add_token(lead, token["models"]).status_code == 403
        assert lead.delete(f"/tokens/{token['id']}").status_code == 404
        assert service.client(token["token"]).get("/models").status_code == 200
    made = add_token(lead, [f"{team}-a*"], "admin").json()
    assert [token["models"] for token in lead.get("/tokens").json()["items"]] == [
        made["models"],
        [f"{team}-*"],
    ]
    assert service.client(made["token"]).get("/tokens").status_code == 403
    assert add_token(lead, [f"{team}-*"], "admin", team_admin=True).status_code == 403

    assert lead.delete(f"/tokens/{made['id']}").status_code == 204
    assert service.client(made["token"]).get("/models").status_code == 401
    changes = lead.get("/changes").json()["items"]
    assert [(change["action"], change["detail"]["models"]) for change in changes] == [
        ("token.revoked", made["models"]),
        ("token.created", made["models"]),
        ("token.created", [f"{team}-*"]),
    ]


def test_a_token_ends_no_later_than_the_team_token_that_made_it(service, team):
    models, end = [f"{team}-*"], now() + timedelta(days=2)
    maker = service.new_token("admin", models=models, team_admin=True, expires_at=end.isoformat())
    lead = service.client(maker["token"])
    assert add_token(lead, models, expires_at=(end + timedelta(seconds=1)).isoformat()).status_code == 422
    made, unrelated = add_token(lead, models).json(), service.new_token("read", models=models)
    assert (made["expires_at"], made["created_by"]) == (maker["expires_at"], maker["name"])
    assert lead.delete(f"/tokens/{maker['id']}").status_code == 204
    assert [service.client(one["token"]).get("/models").status_code for one in (made, unrelated)] == [
        401,
        200,
    ]


def test_the_right_needs_the_admin_scope_and_models(service, team):
    for scope, models in (("upload", [team]), ("admin", None)):
        assert add_token(service.api, models, scope, team_admin=True).status_code == 422
    variables = {
        name: value for name, value in service.environment.items() if name.startswith("WEIGHBRIDGE_")
    }
    runner = CliRunner(env=variables | {"WEIGHBRIDGE_DATA_DIR": str(service.data_dir)})
    create = ["create", team, "--model", team, "--team-admin"]
    assert "needs --scope admin" in runner.invoke(token_command, create).output
    secret = runner.invoke(token_command, [*create, "--scope", "admin"]).stdout.strip()
    assert [token["team_admin"] for token in service.client(secret).get("/tokens").json()["items"]] == [True]
    assert runner.invoke(token_command, ["list"]).stdout.splitlines()[1].split()[1:3] == [team, "team-admin"]


def test_webhooks_are_managed_within_the_team_only(service, team, lead, add_webhook, receiver):
    own = add_webhook(lead, [f"{team}-a"]).json()
    route = f"/webhooks/{own['id']}"
    for models in wider_than(team):
        assert add_webhook(lead, models).status_code == 403
        assert lead.patch(route, json={"models": models}).status_code == 403
        wider = f"/webhooks/{add_webhook(service.api, models).json()['id']}"
        assert lead.patch(wider, json={"models": [f"{team}-a"]}).status_code == 404
        assert lead.get(wider).status_code == 404
    assert ids(lead, "/webhooks") == [own["id"]]

    assert lead.patch(route, json={"models": [f"{team}-*"]}).status_code == 200
    secret = lead.post(f"{route}/rotate-secret").json()["secret"]
    ping = lead.post(f"{route}/ping", params={"wait": 60}).json()
    again = lead.post(f"{route}/deliveries/{ping['id']}/redeliver", params={"wait": 60}).json()
    assert [attempt["status_code"] for attempt in again["attempts"]] == [200, 200]
    assert receiver.received[-1].verified(secret)["type"] == "ping"
    assert lead.patch(route, json={"enabled": False}).json()["disabled_at"]
    assert lead.delete(route).status_code == 204
    changed = [one for one in lead.get("/changes").json()["items"] if one["action"].startswith("webhook.")]
    assert (len(changed), {change["detail"]["id"] for change in changed}) == (6, {own["id"]})


def test_a_webhook_that_was_wider_keeps_the_events_of_other_models_from_the_team(
    service, team, lead, add_webhook, receiver
):
    other = unique("other")
    route = f"/webhooks/{add_webhook(service.api, [f'{team}-*', other]).json()['id']}"
    service.audit(sound(), model=f"{team}-a")
    receiver.wait_for(1)
    receiver.answering.clear()
    service.audit(sound(), model=other)
    service.api.patch(route, json={"models": [f"{team}-*"]}).raise_for_status()
    foreign, own = ids(service.api, f"{route}/deliveries")

    assert ids(lead, f"{route}/deliveries") == [own]
    assert lead.patch(route, json={"url": f"{receiver.url}/mine"}).status_code == 409
    assert lead.delete(route).status_code == 409
    receiver.answering.set()
    eventually(lambda: not ids(service.api, f"{route}/deliveries?status=pending"))
    assert lead.patch(route, json={"url": f"{receiver.url}/mine"}).status_code == 200
    assert lead.post(f"{route}/deliveries/{foreign}/redeliver").status_code == 404
    assert other not in lead.get("/changes").text
