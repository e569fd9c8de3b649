"""The analyser's version follows every parser, rule and table, and nothing else."""

import pytest

from audit.version import source_digest

SOURCES = ["audit/rules/graph.py", "parsers/a/tables/bert.json", "parsers/a/releases.txt", "parsers/b.gz"]
OTHERS = ["audit/__pycache__/graph.cpython-311.pyc", "audit/page.html", "cli/check.py"]


@pytest.mark.parametrize("changed", SOURCES + OTHERS)
def test_the_digest_changes_with_the_last_byte_of_any_source_and_with_no_other_file(tmp_path, changed):
    for name in SOURCES + OTHERS:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(200_000))
    before = source_digest(tmp_path)
    (tmp_path / changed).write_bytes(bytes(199_999) + b"\1")
    assert (source_digest(tmp_path) != before) == (changed in SOURCES)
