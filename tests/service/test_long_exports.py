"""Exports of an audit with more tensors than one batch, or than a reply that is sent whole."""

import json
import socket
from contextlib import closing

import httpx
import numpy as np
import pytest
from sqlalchemy import delete, event

from audit.exports import FORMS, Subject, render
from audit.exports.table import csv_lines
from service import streaming
from service.api import reports, results
from service.app import create_app
from store.database.tables import Audit, StoredAnalysis, Tensor
from store.results import tensor_rows
from store.results.reports import load_report
from store.settings import Settings
from tests.servers import ADMIN_TOKEN, unique
from tests.service.uploads import noise, sound, tensors, under
from workers.context import Context
from workers.events import audit_url

URL = "http://localhost"
LISTING = ["report?format=json", "report?format=html", "tensors?format=csv"]


def many(seed):
    arrays = {f"layer{n}.wéight": noise(f"{seed}{n}") for n in range(45)}
    return tensors(**arrays, steps=np.arange(4), half=noise(seed).astype(np.float16))


@pytest.fixture(scope="module")
def audits(service):
    bundle = under(a=many("a"), b=sound(), c=tensors(mask=np.ones(4, bool)))
    return {"model": service.audit(many("model")), "bundle": service.audit(bundle)}


@pytest.fixture(scope="module")
def context(service):
    context = Context.open(
        Settings(data_dir=service.data_dir, database_url=service.settings.get("database_url"))
    )
    with closing(context.database):
        yield context


@pytest.fixture(scope="module")
def get(context):
    """From an application in this process, on the service's store. The body is made as it is read."""
    client, headers = create_app(context, URL).test_client(), {"Authorization": f"Bearer {ADMIN_TOKEN}"}
    return lambda audit, route: client.get(f"/api/v1/audits/{audit['id']}/{route}", headers=headers)


@pytest.fixture
def small_pieces(monkeypatch):
    monkeypatch.setattr(tensor_rows, "BATCH", 10)
    monkeypatch.setattr(streaming, "_CHUNK_LETTERS", 100)
    monkeypatch.setattr(streaming, "REPLY_BUFFER_BYTES", 1000)


@pytest.fixture
def tensor_queries(context):
    found = []

    def note(_connection, _cursor, statement, *_):
        if "FROM tensors" in statement:
            found.append(statement)

    event.listen(context.database.engine, "before_cursor_execute", note)
    yield found
    event.remove(context.database.engine, "before_cursor_execute", note)


def whole_report(context, audit):
    with context.database.read() as session:
        return load_report(session, session.get(Audit, audit["id"]))


def components(text):
    """A bill of materials has a new serial number and time whenever it is made."""
    return json.loads(text)["components"]


@pytest.mark.parametrize("kind", ["model", "bundle"])
def test_every_export_is_what_the_whole_report_gives(context, get, audits, small_pieces, kind):
    audit = audits[kind]
    report = whole_report(context, audit)
    assert len(report["tensors"]) > 4 * tensor_rows.BATCH
    subject = Subject(report, name=audit["model"], version=audit["version"], url=audit_url(URL, audit["id"]))
    for form in FORMS.keys() - {"json", "cyclonedx"}:
        assert get(audit, f"report?format={form}").text == render(form, [subject]), form
    assert components(get(audit, "report?format=cyclonedx").text) == components(
        render("cyclonedx", [subject])
    )
    assert get(audit, "report").text == json.dumps(report, separators=(",", ":")) + "\n"
    assert get(audit, "tensors?format=csv").text == "".join(csv_lines(report["tensors"]))
    for entry in (part["entry"] for part in report.get("parts", ())):
        own = [tensor for tensor in report["tensors"] if tensor["part"] == entry]
        assert get(audit, f"tensors?format=csv&part={entry}").text == "".join(csv_lines(own))


@pytest.mark.parametrize("form", ["text", "markdown", "sarif", "junit"])
def test_an_export_that_shows_no_tensors_reads_none(get, audits, tensor_queries, form):
    assert get(audits["bundle"], f"report?format={form}").status_code == 200
    assert tensor_queries == []


@pytest.mark.parametrize("route", LISTING)
def test_a_long_export_is_read_as_it_is_sent_and_holds_no_connection(
    context, get, audits, small_pieces, tensor_queries, route
):
    reply = get(audits["model"], route)
    at_first = len(tensor_queries)
    assert {context.database.engine.pool.checkedout() for _ in reply.response} == {0}
    assert len(tensor_queries) >= at_first + 3


@pytest.mark.parametrize("route", LISTING)
def test_a_short_export_has_a_length(get, audits, route):
    reply = get(audits["model"], route)
    assert int(reply.headers["Content-Length"]) == len(reply.data)


def test_an_export_whose_tensors_are_deleted_is_aborted(service, context, get, small_pieces):
    audit = service.audit(many(unique()))
    reply = get(audit, "tensors?format=csv")
    with context.database.write() as session:
        session.execute(delete(Tensor).filter_by(analysis_id=session.get(Audit, audit["id"]).analysis_id))
    with pytest.raises(BrokenPipeError):
        reply.get_data()
    service.api.delete(f"/models/{audit['model']}").raise_for_status()


@pytest.mark.parametrize("route", LISTING)
def test_an_audit_that_is_deleted_as_its_export_starts_is_not_shown_without_tensors(
    service, context, get, monkeypatch, route
):
    audit = service.audit(many(unique()))

    def after_deletion():
        with context.database.read() as session:
            analysis_id = session.get(Audit, audit["id"]).analysis_id
        service.api.delete(f"/models/{audit['model']}").raise_for_status()
        with context.database.write() as session:
            session.execute(delete(StoredAnalysis).filter_by(id=analysis_id))
        return streaming.detached_reading()

    for module in (reports, results):
        monkeypatch.setattr(module, "detached_reading", after_deletion)
    assert get(audit, route).status_code == 404


def test_an_aborted_export_does_not_look_complete_in_any_version_of_http(service, context):
    """A proxy may speak HTTP/1.0, in which a reply with no length ends when its connection is closed."""
    names = [f"{n}{'w' * 2300}" for n in range(tensor_rows.BATCH + 3)]
    audit = service.audit(tensors(**dict.fromkeys(names, noise(unique()))))
    with context.database.write() as session:
        analysis_id = session.get(Audit, audit["id"]).analysis_id
        session.execute(delete(Tensor).filter_by(analysis_id=analysis_id, position=tensor_rows.BATCH + 1))
    route, url = f"/audits/{audit['id']}/tensors?format=csv", httpx.URL(service.url)
    with pytest.raises(httpx.RemoteProtocolError):
        service.api.get(route)
    with socket.create_connection((url.host, url.port)) as client, client.makefile("rb") as reply:
        client.sendall(f"GET /api/v1{route} HTTP/1.0\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n\r\n".encode())
        with pytest.raises(ConnectionResetError):
            reply.read()
    service.api.delete(f"/models/{audit['model']}").raise_for_status()
