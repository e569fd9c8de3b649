"""Partial blobs in a folder and in a bucket: racing writers, damage, and how they are removed."""

import errno
import hashlib
import os
import random
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from sqlalchemy import delete, update

from store.access.tokens import create_token
from store.blobs import FileBlobs, partials
from store.blobs.retention import Dropped, collect
from store.database.columns import now
from store.database.tables import PartialBlob
from store.errors import Conflict, Invalid, NotFound
from tests.store.test_blobs import blobs, bucket, bucket_url  # noqa: F401

LIMIT = 2**20


class Sender:
    def __init__(self, database, storage):
        self.database, self.blobs, self.both = database, storage, (database, storage)
        with database.write() as session:
            self.token = create_token(session, "ci", "upload")[0]

    def begin(self, data, sent=0):
        sha256 = hashlib.sha256(data).hexdigest()
        received = partials.begin(*self.both, sha256, len(data), self.token, LIMIT)
        row = partials.find(self.database, sha256, self.token)
        if sent:
            partials.append(*self.both, row, received, [data[received:sent]])
        return row

    def finish(self, row):
        partials.start_finishing(*self.both, row, self.token).result()

    def age(self, row, **time):
        with self.database.write() as session:
            aged = update(PartialBlob).filter_by(name=row.name)
            session.execute(aged.values(touched_at=now() - timedelta(**time)))

    def stored(self):
        return set(self.blobs.partials.idle(now() + timedelta(hours=1)))


@pytest.fixture
def sender(database, blobs):  # noqa: F811
    return Sender(database, blobs)


def test_writers_that_race_with_parts_of_any_size_give_the_content_once(sender, monkeypatch):
    monkeypatch.setattr("store.blobs.s3_partials._OBJECT_BYTES", 20_000)
    data = random.Random(1).randbytes(200_000)
    row = sender.begin(data)

    def write(seed):
        rng, position = random.Random(seed), 0
        while position < len(data):
            start = max(position - rng.randrange(5000), 0)
            chunks = [data[at : at + 7000] for at in range(start, start + rng.randrange(1, 70_000), 7000)]
            position = partials.append(*sender.both, row, start, chunks)

    with ThreadPoolExecutor() as pool:
        list(pool.map(write, range(4)))
    sender.finish(row)
    with sender.blobs.open(row.sha256) as stream:
        assert (stream.read() == data, sender.stored()) == (True, set())


@pytest.mark.parametrize("sent", [50, 100])
def test_a_file_that_changed_on_disk_is_hashed_again(database, tmp_path, sent):
    (folder := FileBlobs(tmp_path / "blobs")).mark()
    sender, data = Sender(database, folder), os.urandom(100)
    row = sender.begin(data, sent)
    (path := tmp_path / "blobs/partial" / row.name).write_bytes(bytes(sent))
    os.utime(path, (0, 0))
    sender.begin(data, 100)
    with pytest.raises(Invalid):
        sender.finish(row)
    assert (folder.exists(row.sha256), sender.stored()) == (False, set())


def test_asking_again_while_it_is_moved_into_place_gives_the_same_work(sender, monkeypatch):
    row, put = sender.begin(b"0123456789", 10), sender.blobs.put
    asked = []

    def put_and_ask(*arguments):
        stamp = put(*arguments)
        asked.append(partials.start_finishing(*sender.both, row, sender.token))
        return stamp

    monkeypatch.setattr(sender.blobs, "put", put_and_ask)
    (work := partials.start_finishing(*sender.both, row, sender.token)).result()
    assert asked == [work]


def test_content_that_is_lost_is_asked_for_again(sender):
    sender.blobs.partials.delete(sender.begin(b"0123456789", 5).name)
    sender.finish(row := sender.begin(b"0123456789", 10))
    assert sender.blobs.exists(row.sha256)


@pytest.mark.parametrize("cause", ["deleted", "disk full"])
def test_nothing_stays_of_one_that_ends_while_it_is_written(sender, cause):
    row = sender.begin(b"0123456789")

    def chunks():
        yield b"01234"
        if cause == "disk full":
            raise OSError(errno.ENOSPC, "No space left on device")
        partials.drop(*sender.both, row.name)
        yield b"567"

    with pytest.raises(NotFound if cause == "deleted" else OSError):
        partials.append(*sender.both, row, 0, chunks())
    assert sender.stored() == set()


def test_those_that_expired_go_with_the_next_upload_or_with_gc(sender):
    first, second, used = (sender.begin(data, 1) for data in (b"first", b"second", b"used"))
    for row in (first, used):
        sender.age(row, hours=25)
    sender.begin(b"used")
    new = Sender(*sender.both).begin(b"new", 1)
    assert sender.stored() == {second.name, used.name, new.name}
    sender.age(second, hours=25)
    for dry_run in (True, False):
        assert collect(*sender.both, timedelta(days=30), dry_run=dry_run) == Dropped(partials=1)
    assert sender.stored() == {used.name, new.name}


def test_gc_removes_content_without_a_row_once_it_is_old(sender, monkeypatch):
    sender.begin(b"left by a crash", 4)
    sender.blobs.partials.create("foreign")
    sender.blobs.partials.append("foreign", 0, [b"not ours"])
    with sender.database.write() as session:
        session.execute(delete(PartialBlob))
    assert partials.collect(*sender.both, dry_run=False) == 0
    monkeypatch.setattr(partials, "now", lambda: now() + timedelta(hours=25))
    assert (partials.collect(*sender.both, dry_run=False), sender.stored()) == (1, {"foreign"})


def test_at_a_tokens_limit_only_an_idle_one_makes_room(sender, monkeypatch):
    monkeypatch.setattr(partials, "MAX_FOR_TOKEN", 2)
    idle, busy = sender.begin(b"idle", 1), sender.begin(b"busy", 1)
    with pytest.raises(Conflict):
        sender.begin(b"third")
    assert sender.stored() == {idle.name, busy.name}
    sender.age(idle, minutes=11)
    third = sender.begin(b"third", 1)
    assert sender.stored() == {busy.name, third.name}
