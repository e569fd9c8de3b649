from dataclasses import replace

import pytest

from store.errors import Invalid
from store.queues.submissions import Content, Submission, rerun_of, submit

RETRIED = Submission("m", {"net.bin": Content("0" * 64, 1)}, idempotency_key="retry")
STORED_HASH = "4afacd6003a20d1facf16ae000af2e10d989f42072aeb317d05a7570e2628904"
"""What the first release stored for that request."""
LATER_FIELDS = {"repository_url": "https://git.example/a/b", "targets": ("onnxruntime@1.17",)}


def test_an_upload_that_the_first_release_accepted_can_be_retried(database):
    with database.write() as session:
        first = submit(session, RETRIED)
        first.request_hash = STORED_HASH
        assert submit(session, RETRIED).id == first.id
        for name, value in LATER_FIELDS.items():
            with pytest.raises(Invalid, match="other files or fields"):
                submit(session, replace(RETRIED, **{name: value}))
        again = rerun_of(session, submit(session, replace(RETRIED, idempotency_key=None, **LATER_FIELDS)))
        assert {name: getattr(again, name) for name in LATER_FIELDS} == LATER_FIELDS
