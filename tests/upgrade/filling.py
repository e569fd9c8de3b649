"""Fills a store through the routes of the first release, and records what that service answers."""

from dataclasses import dataclass, field
from urllib.parse import quote, urlencode

from tests.every_format import files_in, truncated
from tests.programs import eventually
from tests.servers import Cluster, Receiver
from tests.service.dashboard.browsing import logged_in_client
from tests.service.dashboard.models import branching
from tests.service.uploads import cut, sound, zipped

FORMATS = ["gguf", "ncnn", "onnx", "ort", "pnnx", "pytorch", "safetensors", "tfjs", "torch7", "torchscript"]
GUARDED = "guarded"
"""The model that has a policy, a waiver and a pin."""
MISLED = "misled"
"""The model whose latest audit the release took from a pull request, and which has an overturned pass."""
POLICY = "max_growth_percent = 10\n"
EVENTS = ["weights.invalid_size", "gate.failed", "gate.recovered"]


@dataclass
class Stored:
    receiver: Receiver
    audits: list = field(default_factory=list)
    tokens: dict = field(default_factory=dict)
    webhook: dict = None
    pinned: dict = None
    misled: dict = None
    """The ids of that model's audits."""
    queued: dict = None
    """An upload that no worker has seen. The embedded service leaves none."""
    cookies: dict = None
    answers: dict = None
    """By route."""


def _guard(service, stored):
    route = f"/models/{GUARDED}"
    service.api.put(f"{route}/policy", content=POLICY).raise_for_status()
    stored.pinned = service.audit(sound(), model=GUARDED, version="1.0", branch="main", commit="abc123")
    waiver = {"rule": "weights.size-mismatch", "subject": "dense", "reason": "Known", "until": "2999-01-01"}
    service.api.post(f"{route}/waivers", json=waiver).raise_for_status()
    edit = {"pinned_audit_id": stored.pinned["id"], "default_branch": "main"}
    service.api.patch(route, json=edit).raise_for_status()
    waived = service.audit(cut(), model=GUARDED, pull_request="true")
    grown = service.audit(sound(outputs=8), model=GUARDED)
    assert (waived["verdict"], grown["verdict"]) == ("pass", "fail")
    again = service.api.post(f"/audits/{grown['id']}/rerun", params={"wait": 60}).raise_for_status().json()
    stored.audits += [stored.pinned, waived, grown, again]


def _mislead(service):
    first, second = (service.audit(sound(outputs=count), model=MISLED) for count in (4, 8))
    service.api.put(f"/models/{MISLED}/policy", content="max_parameters = 40").raise_for_status()
    again = service.api.post(f"/audits/{second['id']}/rerun", params={"wait": 60}).raise_for_status().json()
    for version in ("1", "500"):
        proposed = service.audit(sound(start=2), model=MISLED, version=version, pull_request="true")
    assert service.get(f"/models/{MISLED}")["latest"]["id"] == proposed["id"]
    return {"first": first["id"], "second": second["id"], "again": again["id"]}


def _routes_of_audit(service, audit):
    route = f"/audits/{audit['id']}"
    yield route
    yield from (f"{route}/{part}" for part in ("report", "findings", "tensors", "graph", "files", "related"))
    yield f"{route}/graph?view=runtime"
    for file in service.get(f"{route}/files")["items"]:
        yield f"{route}/files/{quote(file['path'])}"
        yield f"/blobs/{file['sha256']}"
    if audit["verdict"] == "pass":
        for tensor in service.get(f"{route}/tensors", limit=1)["items"]:
            yield f"{route}/tensors/values?{urlencode({'name': tensor['name']})}"


def _routes(service, stored):
    hook = f"/webhooks/{stored.webhook['id']}"
    yield from (
        "/audits?limit=100",
        "/models",
        "/tokens",
        "/changes",
        "/webhooks",
        hook,
        f"{hook}/deliveries",
    )
    for name in sorted({audit["model"] for audit in stored.audits}):
        yield from (f"/models/{name}{part}" for part in ("", "/history", "/policy", "/waivers"))
    for audit in stored.audits:
        yield from _routes_of_audit(service, audit)


def answer_of(service, route):
    reply = service.api.get(route)
    is_json = reply.headers.get("Content-Type") == "application/json"
    return {"status": reply.status_code} | (
        {"body": reply.json() if is_json else reply.content} if reply.is_success else {}
    )


def fill(service, receiver):
    stored = Stored(receiver, webhook=service.add_webhook(receiver, EVENTS))
    stored.tokens = {scope: service.new_token(scope) for scope in ("read", "upload", "admin")}
    stored.tokens["limited"] = service.new_token("read", models=[GUARDED])
    stored.tokens["limited admin"] = service.new_token("admin", models=[GUARDED])
    stored.tokens["revoked"] = service.new_token("read")
    service.api.delete(f"/tokens/{stored.tokens['revoked']['id']}").raise_for_status()
    for name in FORMATS:
        stored.audits += [
            service.audit(files, model=name) for files in (files_in(name), truncated(files_in(name)))
        ]
    others = {"subgraphs": branching(), "archive": {"net.zip": zipped(sound())}, "nothing": {"a.txt": b"a"}}
    stored.audits += [service.audit(files, model=name) for name, files in others.items()]
    _guard(service, stored)
    stored.misled = _mislead(service)

    pages = logged_in_client(service)
    stored.cookies = dict(pages.cookies)
    for audit in stored.audits:
        # This stores the graph's layout.
        pages.get(f"/audits/{audit['id']}/graph/drawing")
    deliveries = f"/webhooks/{stored.webhook['id']}/deliveries"
    eventually(lambda: all(item["status"] == "delivered" for item in service.get(deliveries)["items"]))
    stored.answers = {route: answer_of(service, route) for route in _routes(service, stored)}
    # An upgrade corrects that model's entry.
    listed = stored.answers["/models"]["body"]
    listed["items"] = [model for model in listed["items"] if model["name"] != MISLED]
    if isinstance(service, Cluster):
        service.stop_workers()
        stored.queued = service.upload(sound(start=7), model="queued", wait=0).raise_for_status().json()
    return stored
