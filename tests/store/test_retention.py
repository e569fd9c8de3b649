import hashlib
import os
import threading
from datetime import timedelta

import pytest
from sqlalchemy import delete, func, select, update

from store.blobs import FileBlobs, files, place_of, stage
from store.blobs.retention import Dropped, collect, delete_model
from store.database.columns import now
from store.database.tables import Audit, AuditFile, Base, Blob, Delivery, Model, StoredAnalysis
from store.errors import Conflict
from store.inventory import aliases
from store.inventory.models import get_model
from store.queues import deliveries, webhooks
from store.results.reports import load_report
from tests.servers import unique
from tests.store.rows import add_audit, add_result

MONTH = timedelta(days=30)


@pytest.fixture
def blobs(tmp_path):
    blobs = FileBlobs(tmp_path / "kept")
    blobs.mark()
    return blobs


def send(database, blobs, content):
    blob = stage([content], blobs.staging / unique())
    files.keep(database, blobs, [blob], None)
    return blob.sha256


def upload(database, blobs, content, add=add_result, **fields):
    """An audit whose one file holds `content`."""
    sha256 = send(database, blobs, content)
    with database.write() as session:
        audit = add(session, **fields)
        stand_in = session.scalar(select(AuditFile.sha256).filter_by(audit_id=audit.id))
        session.execute(update(AuditFile).filter_by(audit_id=audit.id).values(sha256=sha256))
        session.delete(session.get(Blob, stand_in))
    return audit


def age(database, **span):
    then = now() - timedelta(**span)
    with database.write() as session:
        for column in (Audit.created_at, Blob.touched_at, StoredAnalysis.created_at):
            session.execute(update(column.class_).values({column: then}))


def kept(blobs, *contents):
    return [content for content in contents if blobs.exists(hashlib.sha256(content).hexdigest())]


def test_old_files_go_and_their_reports_stay(database, blobs):
    audit = upload(database, blobs, b"old", verdict="fail")
    with database.read() as session:
        report = load_report(session, session.get(Audit, audit.id))
    age(database, days=29)
    assert collect(database, blobs, MONTH, dry_run=False) == Dropped()
    age(database, days=31)
    assert collect(database, blobs, MONTH, dry_run=True) == Dropped(files=1, bytes=3)
    assert kept(blobs, b"old")
    assert collect(database, blobs, MONTH, dry_run=False) == Dropped(files=1, bytes=3)
    assert not kept(blobs, b"old")
    assert collect(database, blobs, MONTH, dry_run=False) == Dropped()
    with database.read() as session:
        assert load_report(session, session.get(Audit, audit.id)) == report


def test_baselines_and_unfinished_audits_keep_their_files(database, blobs):
    pinned = upload(database, blobs, b"pinned", model="a")
    upload(database, blobs, b"passed over", model="a")
    upload(database, blobs, b"latest", model="a")
    upload(database, blobs, b"superseded", model="b")
    upload(database, blobs, b"baseline", model="b", branch="main")
    upload(database, blobs, b"side branch", model="b", branch="try")
    upload(database, blobs, b"failed", model="b", verdict="fail")
    running = upload(database, blobs, b"running", add_audit, model="c")
    upload(database, blobs, b"queued", add_audit, model="c")
    with database.write() as session:
        session.execute(update(Model).filter_by(name="a").values(pinned_audit_id=pinned.id))
        session.get(Audit, running.id).status = "running"
    age(database, days=400)
    collect(database, blobs, MONTH, dry_run=False)
    assert len(kept(blobs, b"pinned", b"latest", b"baseline", b"running", b"queued")) == 5
    assert kept(blobs, b"passed over", b"superseded", b"side branch", b"failed") == []


def test_what_was_touched_within_a_day_stays_whatever_the_setting(database, blobs):
    upload(database, blobs, b"audited", verdict="fail")
    send(database, blobs, b"only sent")
    age(database, hours=23)
    assert collect(database, blobs, timedelta(0), dry_run=False) == Dropped()
    age(database, hours=25)
    send(database, blobs, b"audited")
    collect(database, blobs, timedelta(0), dry_run=False)
    assert kept(blobs, b"audited", b"only sent") == [b"audited"]


def test_content_that_is_sent_again_while_it_is_being_dropped_is_kept(database, blobs, tmp_path):
    send(database, blobs, b"contested")
    age(database, days=2)
    sender = threading.Thread(target=send, args=(database, blobs, b"contested"))

    class Interrupted(FileBlobs):
        def delete(self, sha256):
            sender.start()
            # Were the sender not held back, it would find the old content, and be done within this time.
            sender.join(1)
            return super().delete(sha256)

    assert collect(database, Interrupted(tmp_path / "kept"), MONTH, dry_run=False).files == 1
    sender.join()
    assert kept(blobs, b"contested")
    with database.read() as session:
        assert session.scalar(select(Blob.touched_at)) > now() - timedelta(hours=1)


def test_content_that_is_sent_again_after_it_was_chosen_is_spared(database, blobs, tmp_path):
    first, second = sorted([b"one", b"two"], key=lambda content: send(database, blobs, content))
    age(database, days=2)
    writes, write = [], database.write

    def write_after_upload(*caller):
        writes.append(None)
        if len(writes) == 2:
            send(database, blobs, second)
        return write(*caller)

    database.write = write_after_upload
    try:
        collect(database, blobs, MONTH, dry_run=False)
    finally:
        del database.write
    assert kept(blobs, first, second) == [second]


def forget(database, blobs, content, **span):
    """Leaves the file, as old as `span`, without a row."""
    sha256, then = hashlib.sha256(content).hexdigest(), (now() - timedelta(**span)).timestamp()
    os.utime(blobs.root / place_of(sha256), (then, then))
    with database.write() as session:
        session.execute(delete(Blob).filter_by(sha256=sha256))


def test_old_files_without_a_row_go_unless_an_audit_needs_them(database, blobs):
    upload(database, blobs, b"baseline")
    age(database, days=400)
    upload(database, blobs, b"needed", verdict="fail")
    for content in (b"stray", b"fresh"):
        send(database, blobs, content)
    for content in (b"baseline", b"needed", b"stray"):
        forget(database, blobs, content, days=2)
    forget(database, blobs, b"fresh", hours=23)
    assert [collect(database, blobs, MONTH, dry_run=dry) for dry in (True, False)] == [Dropped(1, 5)] * 2
    assert kept(blobs, b"baseline", b"needed", b"stray", b"fresh") == [b"baseline", b"needed", b"fresh"]


def test_a_database_that_knows_none_of_the_files_drops_none(database, blobs):
    send(database, blobs, b"of another installation")
    forget(database, blobs, b"of another installation", days=400)
    assert collect(database, blobs, MONTH, dry_run=False) == Dropped(foreign_files=1)
    assert kept(blobs, b"of another installation")


def test_a_deleted_model_leaves_only_its_line_in_the_log_and_what_others_share(database, blobs):
    audit = upload(database, blobs, b"own", model="gone")
    upload(database, blobs, b"shared", model="gone")
    with database.write() as session:
        webhook = webhooks.create_webhook(session, "http://127.0.0.1/", ["gate.failed"])
        deliveries.add_delivery(session, webhook, "gate.failed", "pending", audit.id)
        ended = deliveries.add_delivery(session, webhook, "gate.failed", "ended", audit.id)
        ended.status, ended.finished_at = "delivered", now() - timedelta(days=2)
    other = upload(database, blobs, b"shared", model="stays")
    age(database, days=2)
    with database.write() as session:
        delete_model(session, "gone")

    expected = Dropped(files=1, bytes=3, analyses=2, deliveries=1)
    assert [collect(database, blobs, MONTH, dry_run=dry) for dry in (True, False)] == [expected] * 2
    assert kept(blobs, b"own", b"shared") == [b"shared"]
    with database.write() as session:
        assert session.scalars(select(Delivery.body)).all() == ["pending"]
        assert load_report(session, session.get(Audit, other.id))["verdict"] == "pass"
        delete_model(session, "stays")
    collect(database, blobs, MONTH, dry_run=False)
    with database.read() as session:
        count = select(func.count()).select_from
        in_use = {name for name, table in Base.metadata.tables.items() if session.scalar(count(table))}
    assert in_use == {"changes", "webhooks", "deliveries"}


def test_a_model_is_not_deleted_before_its_audits_have_ended(database):
    with database.write() as session:
        audit = add_audit(session)
    with pytest.raises(Conflict, match=f"Audit {audit.id} of m"), database.write() as session:
        delete_model(session, "m")


def test_an_alias_keeps_its_files_and_those_of_its_rollback(database, blobs):
    contents = (b"two steps back", b"one step back", b"production", b"removed", b"never", b"latest")
    audits = [upload(database, blobs, content) for content in contents]
    with database.write() as session:
        model = get_model(session, "m")
        for audit, alias in zip(audits, ["production"] * 3 + ["staging"], strict=False):
            aliases.promote(session, model, alias, audit.id)
        aliases.remove(session, model, "staging")
    age(database, days=400)
    collect(database, blobs, MONTH, dry_run=False)
    assert kept(blobs, *contents) == [b"one step back", b"production", b"latest"]
