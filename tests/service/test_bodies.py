import pytest
from werkzeug.exceptions import BadRequest

from service.bodies import read_parts

CONTENT = b"\r\n--edg\r\n-\r"
BODY = (
    b'--edge\r\nContent-Disposition: form-data; name="model"\r\n\r\nm\r\n'
    b'--edge\r\nContent-Disposition: form-data; name="file"; filename="empty"\r\n\r\n\r\n'
    b'--edge\r\nContent-Disposition: form-data; name="file"; filename="a\\\\b"\r\n\r\n'
    + CONTENT
    + b"\r\n--edge--\r\n"
)


def test_files_are_the_same_wherever_the_body_is_split(tmp_path):
    for split in range(1, len(BODY)):
        (folder := tmp_path / str(split)).mkdir()
        parts = read_parts([BODY[:split], BODY[split:]], b"edge", folder, ["model"])
        contents = {path: blob.local.read_bytes() for path, blob in parts.files.items()}
        assert (parts.fields, contents) == ({"model": [b"m"]}, {"empty": b"", "a/b": CONTENT}), split


def test_a_body_that_ends_before_its_last_boundary_is_refused(tmp_path):
    for length in range(len(BODY) - 2):
        (folder := tmp_path / str(length)).mkdir()
        with pytest.raises(BadRequest):
            read_parts([BODY[:length]], b"edge", folder, ["model"])
