"""Promoting audits through the API."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from click.testing import CliRunner

from cli.commands import weighbridge
from cli.status import ModelFailed
from tests.servers import ADMIN_TOKEN, Receiver, unique
from tests.service.uploads import cut, noise, sound, tensors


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


def test_an_audit_whose_files_are_gone_is_neither_promoted_nor_rolled_back_to(service):
    model = Model(service, versions=1)
    old = model.upload("old", tensors(weight=noise(model.name)))
    for audit_id in (old["id"], model.ids[0]):
        model.promote(audit_id).raise_for_status()
    (file,) = service.get(f"/audits/{old['id']}/files")["items"]
    next(service.data_dir.rglob(file["sha256"])).unlink()
    assert [reply.status_code for reply in (model.promote(old["id"]), model.roll_back())] == [410, 410]
    assert model.resolve("production") == model.ids[0]


def test_a_model_has_the_verdict_of_no_pull_request(service):
    model = Model(service, versions=0)
    proposed = model.upload("1.0", cut(), pull_request="true")
    listed = service.get("/models", limit=1)["items"][0]
    assert (listed["verdict"], listed["latest"]["id"]) == (None, proposed["id"])
    released = model.upload("1.0")
    model.upload("1.0", cut(), pull_request="true")
    shown = service.get(model.route)
    assert (shown["verdict"], shown["latest"]["id"]) == ("pass", released["id"])


@pytest.mark.parametrize("backend", ["sqlite"], indirect=True)
def test_the_commands_promote_roll_back_and_tell_of_an_overturned_pass(service):
    model = Model(service, versions=1)
    name, large = model.name, model.upload("../2", sound(outputs=8))
    proposed = model.upload("1.0", sound(start=5), pull_request="true")
    runner = CliRunner(env={"WEIGHBRIDGE_URL": service.url, "WEIGHBRIDGE_TOKEN": ADMIN_TOKEN})

    def run(line):
        done = runner.invoke(weighbridge, line.replace("NAME", name).split())
        status = 1 if isinstance(done.exception, ModelFailed) else done.exit_code
        assert isinstance(done.exception, ModelFailed | SystemExit | None), done.exception
        return f"{status} {' '.join(done.output.split())}".replace(name, "NAME")

    first = f"version 1.0 (audit {model.ids[0]})"
    assert run("promote NAME@1.0 staging") == f"0 NAME@staging is now {first}."
    assert run("promote NAME@staging production") == f"0 NAME@production is now {first}."
    assert run("promote NAME@1.0 production") == f"0 NAME@production is already {first}."
    assert run("promote NAME@latest production --from 0.9").startswith(f"2 Error: NAME@production is {first}")
    assert f"(audit {large['id']}). It was {first}" in run("promote NAME@../2 production --from 1.0")
    assert "is from a pull request" in run(f"promote NAME@audit:{proposed['id']} production")
    assert run("promote NAME production").startswith("2 Usage")
    assert "has no version or alias 9" in run("promote NAME@9 production")
    assert run("diff NAME@1.0 NAME@staging --exit-code").startswith("0")
    assert run(f"diff NAME@1.0 NAME@audit:{proposed['id']} --exit-code").startswith("1")

    service.api.put(f"{model.route}/policy", content="max_parameters = 40").raise_for_status()
    assert "production: The policy has changed since version ../2" in run("alias list NAME")
    failed = service.api.post(f"/audits/{large['id']}/rerun", params={"wait": 60}).json()
    audit = service.get(f"/audits/{large['id']}")
    assert (audit["verdict"], audit["overturned"], audit["superseded_by_id"]) == ("pass", True, failed["id"])
    overturn = f"NAME@../2 passed in audit {large['id']}, but failed when it was run again"
    assert run("promote NAME@production other").startswith(f"1 {overturn}")
    assert run("promote NAME@../2 other").startswith("1 NAME@../2 failed.")
    assert f"Warning: {overturn}" in run("diff NAME@staging NAME@production")
    assert f"production ../2 {large['id']} fail" in run("alias list NAME")

    assert run("rollback NAME@production").startswith(
        f"0 NAME@production is now {first}. It was version ../2"
    )
    assert run("alias remove NAME@staging") == f"0 NAME@staging is removed. It was {first}."
    assert run("rollback NAME@staging") == "2 Error: The model NAME has no alias staging."
    history = run("alias history NAME --limit 2")
    assert "staging removed 1.0 -" in history and "production rolled_back ../2 1.0" in history
