"""Zips whose directory could mislead a reader, whatever format they hold."""

import io
import zipfile

import pytest

from tests.auditing import audit_folder, errors, write_files


def zipped(*records):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in records:
            archive.writestr(name, data)
    return buffer.getvalue()


def only_error(folder, data):
    (error,) = errors(audit_folder(write_files(folder, {"upload.zip": data})))
    return error


def test_repeated_name_is_corrupt(tmp_path):
    data = zipped(("one.bin", b"1"), ("two.bin", b"2")).replace(b"two.bin", b"one.bin")

    error = only_error(tmp_path, data)

    assert error["rule"] == "file.corrupt"
    assert "one.bin of upload.zip is one of two records" in error["message"]


@pytest.mark.parametrize("inner", [zipped(("inner.txt", b"1")), zipped()], ids=["filled", "empty"])
@pytest.mark.parametrize("before", [[], [("folder/", b"")]], ids=["file first", "folder first"])
def test_cut_zip_is_not_taken_for_the_zip_inside_it(tmp_path, inner, before):
    data = zipped(*before, ("inner.zip", inner), ("last.bin", bytes(100)))

    error = only_error(tmp_path, data[: data.index(inner) + len(inner) + 50])

    assert error["rule"] == "file.corrupt"
    assert "directory of another zip" in error["message"]
