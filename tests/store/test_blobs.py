import hashlib

import pytest

from store.blobs import FileBlobs, stage
from store.scratch import remove_abandoned, scratch_folder


def test_content_is_kept_read_and_deleted_by_its_hash(tmp_path):
    blobs, sha256 = FileBlobs(tmp_path), hashlib.sha256(b"abcd").hexdigest()
    for _ in range(2):
        with scratch_folder(blobs.staging) as folder:
            blobs.put(stage([b"ab", b"cd"], folder / "0"))
    assert blobs.local(sha256, tmp_path).read_bytes() == b"abcd"
    assert not list(blobs.staging.iterdir())
    blobs.delete(sha256)
    assert not blobs.exists(sha256)
    with pytest.raises(FileNotFoundError):
        blobs.open(sha256)


def test_only_folders_that_nobody_holds_are_swept_away(tmp_path):
    (tmp_path / "tmp-abandoned").mkdir()
    with scratch_folder(tmp_path) as held:
        remove_abandoned(tmp_path)
        assert list(tmp_path.iterdir()) == [held]
