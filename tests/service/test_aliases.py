"""Promoting audits through the API."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.servers import Receiver, unique
from tests.service.uploads import cut, sound


class Model:
    def __init__(self, service, versions=2):
        self.service, self.name = service, unique()
        self.route = f"/models/{self.name}"
        self.ids = [self.upload(f"{number}.0")["id"] for number in range(1, versions + 1)]

    def upload(self, version, files=None, **fields):
        return self.service.audit(files or sound(), model=self.name, version=version, **fields)

    def promote(self, audit_id, alias="production", client=None, **more):
        body = {"audit_id": audit_id, **more}
        return (client or self.service.api).put(f"{self.route}/aliases/{alias}", json=body)

    def roll_back(self, **query):
        return self.service.api.post(f"{self.route}/aliases/production/rollback", params=query)

    def resolve(self, ref):
        reply = self.service.api.get(f"{self.route}/versions/{ref}")
        return reply.json()["id"] if reply.is_success else reply.status_code

    def moves(self):
        items = self.service.get(f"{self.route}/alias-history")["items"]
        return [(move["action"], move["previous_version"], move["version"]) for move in reversed(items)]


def test_an_alias_is_promoted_rolled_back_and_removed_with_a_history(service):
    model = Model(service, versions=3)
    first, second, third = model.ids
    for audit_id in (first, second, third, third):
        assert model.promote(audit_id).json()["audit_id"] == model.resolve("production") == audit_id
    (alias,) = service.get(f"{model.route}/aliases")["items"]
    assert (alias["name"], alias["version"], alias["rollback_audit_id"]) == ("production", "3.0", second)

    assert [model.roll_back().json()["audit_id"] for _ in range(2)] == [second, first]
    assert "no earlier audit" in model.roll_back().json()["detail"]
    refusal = service.api.delete(model.route)
    assert refusal.status_code == 409 and "Remove its aliases first: production" in refusal.json()["detail"]

    assert service.api.delete(f"{model.route}/aliases/production").status_code == 204
    assert (model.resolve("production"), model.roll_back().status_code) == (404, 404)
    assert model.promote(third).json()["rollback_audit_id"] is None
    assert model.moves() == [
        ("promoted", None, "1.0"),
        ("promoted", "1.0", "2.0"),
        ("promoted", "2.0", "3.0"),
        ("rolled_back", "3.0", "2.0"),
        ("rolled_back", "2.0", "1.0"),
        ("removed", "1.0", None),
        ("promoted", None, "3.0"),
    ]
    changes = service.get("/changes", model=model.name)["items"]
    assert [change["action"] for change in reversed(changes)] == [
        f"alias.{move[0]}" for move in model.moves()
    ]
    service.api.delete(f"{model.route}/aliases/production").raise_for_status()
    assert service.api.delete(model.route).status_code == 204


def test_only_a_passing_release_of_the_model_is_promoted_and_only_to_a_free_name(service):
    model, other = Model(service, versions=1), Model(service, versions=1)
    failed, proposed = model.upload("bad", cut()), model.upload("next", pull_request="true")
    for audit_id, alias, status, reason in (
        (failed["id"], "production", 409, "failed"),
        (proposed["id"], "production", 409, "pull request"),
        (other.ids[0], "production", 422, "has no audit"),
        (model.ids[0], "bad", 409, "has a version of that name"),
        (model.ids[0], "Latest", 409, "newest pass"),
        (model.ids[0], "7", 422, "not a whole number"),
        (model.ids[0], "a b", 422, "letters, digits"),
        (model.ids[0], "a" * 65, 422, "up to 64"),
    ):
        reply = model.promote(audit_id, alias)
        assert (reply.status_code, reason in reply.json()["detail"]) == (status, True), reply.text
    assert model.moves() == []
    # The version of a pull request names nothing.
    assert model.promote(model.ids[0], "next").is_success


def test_a_ref_is_never_a_pull_request(service):
    model = Model(service)
    slashed = model.upload("release/3", branch="release")
    failed = model.upload("4.0", cut())
    for version in ("1.0", "5.0", "latest"):
        model.upload(version, pull_request="true")
    found = [model.resolve(ref) for ref in ("1.0", "release/3", "4.0", "5.0", "latest", "other")]
    assert found == [model.ids[0], slashed["id"], failed["id"], 404, model.ids[1], 404]


@pytest.mark.parametrize("start", [None, 0])
def test_of_promotions_at_once_that_expect_the_same_only_one_is_made(service, start):
    model = Model(service, versions=4)
    expected = None if start is None else model.promote(model.ids[start]).json()["audit_id"]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda to: model.promote(to, expected_audit_id=expected), model.ids[1:]))
    assert sorted(reply.status_code for reply in replies) == [200, 409, 409]
    (winner,) = (reply.json()["audit_id"] for reply in replies if reply.is_success)
    assert model.promote(winner, expected_audit_id=expected).is_success
    assert model.roll_back(expected_audit_id=model.ids[0]).status_code == 409
    stale = service.api.delete(
        f"{model.route}/aliases/production", params={"expected_audit_id": model.ids[0]}
    )
    assert (stale.status_code, model.resolve("production")) == (409, winner)


def test_webhooks_that_asked_hear_of_a_promotion_by_a_token_that_cannot_see_them(service):
    model = Model(service)
    token = service.new_token("admin", models=[model.name])
    with Receiver() as receiver:
        hook = service.add_webhook(receiver, ["model.promoted"], models=[model.name])
        deaf = service.add_webhook(receiver, ["audit.completed"], models=[model.name])
        for audit_id in (*model.ids, model.ids[1]):
            model.promote(audit_id, client=service.client(token["token"])).raise_for_status()
        model.roll_back().raise_for_status()
        events = [request.verified(hook["secret"]) for request in receiver.wait_for(3)]
    fields = ("alias", "audit_id", "version", "previous_audit_id", "previous_version", "rollback")
    assert [tuple(event["data"][name] for name in fields) for event in events] == [
        ("production", model.ids[0], "1.0", None, None, False),
        ("production", model.ids[1], "2.0", model.ids[0], "1.0", False),
        ("production", model.ids[0], "1.0", model.ids[1], "2.0", True),
    ]
    assert (events[0]["type"], events[0]["data"]["actor"]) == ("model.promoted", token["name"])
    assert [len(service.get(f"/webhooks/{one['id']}/deliveries")["items"]) for one in (hook, deaf)] == [3, 0]
