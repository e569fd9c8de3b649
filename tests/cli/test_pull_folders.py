"""`weighbridge pull` against a server that cuts replies or lies, and into every kind of folder."""

import errno
import hashlib
import json
import os
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import pytest

from audit.signatures import envelope, keys
from audit.signatures.statement import Provenance, write_statement
from cli.client import Server
from cli.options import NoVerdict
from cli.pull import pull_model
from cli.pulling.listing import path_problem
from tests.auditing import write_files
from tests.cli.running import BIN, environment
from tests.programs import eventually

WEIGHTS = bytes(range(256)) * 400
FIRST = {"net.bin": WEIGHTS, "same": b"same", "old/deep/notes": b"old", "kind": b"file", "moved": b"moved"}
SECOND = {"net.bin": WEIGHTS[::-1], "same": b"same", "old": b"text", "kind/x": b"", "new/moved": b"moved"}


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Stub(BaseHTTPRequestHandler):
    """The version N of the model `m` is the audit N, with the files `versions[N]`."""

    def do_GET(self):
        url, stub = urlsplit(self.path), self.server
        match unquote(url.path).removeprefix("/api/v1/").split("/", 3):
            case ["models", _, "versions", number]:
                self.reply(self.audit(number))
            case ["audits"]:
                (wanted,) = parse_qs(url.query)["sha256"]
                found = [n for n, files in stub.versions.items() if wanted in map(sha256, files.values())]
                self.reply({"items": list(map(self.audit, found))})
            case ["audits", _, "signature"]:
                self.reply(*((stub.signature, 200) if stub.signature else ({"detail": "Not promoted."}, 409)))
            case ["audits", number, "files"]:
                files = stub.versions[number].items()
                self.reply({"items": [{"path": p, "bytes": len(d), "sha256": sha256(d)} for p, d in files]})
            case ["audits", number, "files", path]:
                start = int(self.headers.get("Range", "bytes=0-")[6:-1])
                stub.downloads.append((path, start))
                stub.on_download()
                data, start = stub.sent.get(path, stub.versions[number][path]), start * stub.has_ranges
                self.reply(data[start:], 206 if start else 200, stub.cuts.pop(0) if stub.cuts else None)

    def audit(self, number):
        return {"id": int(number), "model": "m", "version": number, "verdict": "pass", "url": "url"}

    def reply(self, body, status=200, cut=None):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data[:cut])

    def log_message(self, *_):
        pass


@pytest.fixture
def stub(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Stub) as server:
        server.versions, server.downloads, server.cuts, server.sent = {"1": FIRST, "2": SECOND}, [], [], {}
        server.has_ranges, server.signature, server.on_download = True, None, lambda: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("WEIGHBRIDGE_TOKEN", "token")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def pull(stub, out):
    def run(version, folder=out, timeout=0):
        stub.downloads.clear()
        with Server(stub.url, timeout) as server:
            return pull_model(server, f"m@{version}", Path(folder))

    return run


def contents(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_a_new_version_replaces_an_earlier_pull_and_fetches_only_what_is_new(stub, pull, out):
    pull(1)
    inode = (out / "same").stat().st_ino
    result = pull(2)
    assert contents(out) == SECOND
    assert (stub.downloads, (out / "same").stat().st_ino) == ([("net.bin", 0), ("old", 0)], inode)
    assert (result.removed, result.downloaded_bytes) == (
        ("kind", "moved", "old/deep/notes"),
        len(WEIGHTS) + 4,
    )
    pull(1)
    assert (contents(out), list(out.parent.iterdir())) == (FIRST, [out])
    assert not (out / "new").exists()


@pytest.mark.parametrize("own", ["notes.txt", "same", "net.bin", "old/deep/mine", "model.sig"])
def test_a_file_that_the_user_added_or_edited_is_never_lost(stub, pull, out, own):
    pull(1)
    write_files(out, {own: b"mine"})
    with pytest.raises(NoVerdict, match=f"not from a pull of m, such as {own}. Nothing was replaced"):
        pull(2)
    assert (contents(out), stub.downloads, list(out.parent.iterdir())) == (FIRST | {own: b"mine"}, [], [out])


def test_caches_that_using_the_folder_left_are_removed(pull, out):
    pull(1)
    write_files(out, {".DS_Store": b"x", "old/Thumbs.db": b"x", "__pycache__/net.cpython-312.pyc": b"x"})
    assert len(pull(1).removed) == 3
    assert (contents(out), (out / "__pycache__").exists()) == (FIRST, False)


def test_a_folder_of_other_things_is_refused_before_its_large_files_are_read(pull, out):
    write_files(out, {"__pycache__/notes.txt": b"mine", "other.gguf": b""})
    os.truncate(out / "other.gguf", 2**25)
    with pytest.raises(NoVerdict, match=r"pull of m, such as __pycache__/notes\.txt\. Nothing was replaced"):
        pull(1)


def test_a_file_that_the_user_writes_during_the_download_is_never_lost(stub, pull, out):
    stub.on_download = lambda: write_files(out, {"same": b"mine"})
    with pytest.raises(NoVerdict, match="changed during the pull"):
        pull(1)
    assert contents(out) == {"same": b"mine"}


def test_the_working_folder_is_kept_with_its_git_files_which_no_server_can_write(
    stub, pull, out, monkeypatch
):
    git = {".git/config": b"mine", ".gitignore": b"mine"}
    write_files(out, git)
    (out / "net.bin/empty").mkdir(parents=True)
    monkeypatch.chdir(out)
    stub.versions["1"] = FIRST | {".git/config": b"x", ".github/workflows/x": b"x", "model.sig": b"x"}
    pull(1, ".")
    assert contents(Path()) == FIRST | git


@pytest.mark.parametrize(
    "path",
    [
        "../x",
        "a/../../x",
        "{top}/x",
        "..\\x",
        "C:/x",
        "a//b",
        "./x",
        "",
        "a\0",
        "a/",
        "same/x",
        "x" * 300,
        ".weighbridge-pull/lock",
    ],
)
def test_a_path_that_cannot_be_in_the_folder_is_refused_before_any_download(stub, pull, tmp_path, path):
    stub.versions["1"] = FIRST | {path.format(top=tmp_path): b"x"}
    with pytest.raises(NoVerdict, match=r"is refused|clashes|cannot be created"):
        pull(1)
    assert (list(tmp_path.iterdir()), stub.downloads) == ([], [])


@pytest.mark.parametrize("path", ["C:x", "a/b:stream", "NUL", "a/com1.txt", "aux .bin", ".. /x", "a.", "a?"])
def test_a_name_that_windows_reads_otherwise_is_refused_only_there(path):
    assert (path_problem(path, "win32"), path_problem(path, "linux")) == (
        "Windows does not allow that name",
        None,
    )
    assert path_problem("console/null.v1.bin", "win32") is None


@pytest.mark.parametrize("path", ["SAME", "Old/x", ".GIT/hooks/pre-commit", "Model.sig"])
def test_names_that_differ_in_case_are_refused_only_where_the_disk_folds_them(
    stub, pull, out, monkeypatch, path
):
    stub.versions["1"] = FIRST | {path: b"x"}
    with monkeypatch.context() as folding:
        for name in ("mkdir", "open"):
            real = getattr(os, name)

            def folded(local, *arguments, real=real, **options):
                top, tree, rest = os.fspath(local).partition("/tree/")
                return real(top + tree + rest.lower(), *arguments, **options)

            folding.setattr(os, name, folded)
        with pytest.raises(NoVerdict, match="clashes with another"):
            pull(1)
    pull(1)
    assert contents(out) == stub.versions["1"]


@pytest.mark.parametrize("link", ["out/old", "out/same", "out/.weighbridge-pull", ".out.weighbridge-pull"])
def test_nothing_is_written_through_a_link(pull, out, tmp_path, link):
    out.mkdir()
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / link).symlink_to(tmp_path / "elsewhere")
    with pytest.raises(NoVerdict, match=r"not from a pull|is in the way"):
        pull(1)
    assert list((tmp_path / "elsewhere").iterdir()) == []


@pytest.mark.parametrize(("has_ranges", "starts"), [(True, [0, 1000, 4000]), (False, [0, 1000, 3000])])
def test_a_cut_download_continues_even_if_a_proxy_ignores_the_range(stub, pull, out, has_ranges, starts):
    stub.cuts, stub.has_ranges = [1000, 3000], has_ranges
    pull(1, timeout=60)
    assert contents(out) == FIRST
    assert [start for path, start in stub.downloads if path == "net.bin"] == starts


@pytest.mark.parametrize(("damage", "starts"), [(False, [1000]), (True, [1000, 0])])
def test_the_next_run_continues_and_until_then_the_folder_is_as_it_was(stub, pull, out, damage, starts):
    pull(1)
    stub.cuts = [1000]
    with pytest.raises(NoVerdict, match="could not be reached"):
        pull(2)
    assert contents(out) == FIRST
    if damage:
        (part,) = out.parent.glob(".out.weighbridge-pull/parts/*")
        part.write_bytes(bytes(1000))
    pull(2)
    assert [start for path, start in stub.downloads if path == "net.bin"] == starts
    assert (contents(out), list(out.parent.iterdir())) == (SECOND, [out])


def test_a_file_with_another_hash_leaves_no_folder(stub, pull, out):
    stub.sent = {"moved": b"other" * 100_000}
    with pytest.raises(NoVerdict, match="moved arrived with another SHA-256"):
        pull(1)
    assert not out.exists()


def test_a_pull_that_ends_while_it_replaces_files_is_completed_by_the_next(stub, pull, out, monkeypatch):
    pull(1)
    real = Path.replace

    def failing(part, target):
        if target.name == "old":
            raise OSError(errno.EIO, "Input/output error")
        return real(part, target)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="Input/output"):
        patch.setattr(Path, "replace", failing)
        pull(2)
    assert contents(out) not in (FIRST, SECOND)
    stub.versions = {"3": {"net.bin": b"third"}}
    pull(3)
    assert (contents(out), list(out.parent.iterdir())) == ({"net.bin": b"third"}, [out])


def test_a_signature_names_the_earlier_pull_and_must_cover_the_listed_files(stub, pull, out):
    provenance = Provenance("m", "1", 1, None, "default", "0" * 64, [])
    statement = write_statement({path: sha256(data) for path, data in FIRST.items()}, provenance)
    stub.signature = envelope.sign(statement, keys.load_private_key(keys.new_private_pem()))
    assert pull(1).signed
    with pytest.raises(NoVerdict, match="covers other files"):
        pull(2)
    assert contents(out) == FIRST | {"model.sig": stub.signature}
    stub.signature, stub.versions = None, {"2": SECOND}
    assert "Not signed. Not promoted." in pull(2).text
    assert contents(out) == SECOND


def test_a_second_pull_into_the_same_folder_waits_for_the_first(stub, pull, out, capsys):
    proceed = threading.Event()
    stub.on_download = proceed.wait
    with ThreadPoolExecutor() as pool:
        try:
            first = pool.submit(pull, 1)
            eventually(lambda: stub.downloads)
            second = pool.submit(pull, 1)
            eventually(lambda: "Waiting for the other pull" in capsys.readouterr().err)
        finally:
            proceed.set()
    assert (first.result().downloaded_bytes > len(WEIGHTS), second.result().downloaded_bytes) == (True, 0)
    assert (contents(out), list(out.parent.iterdir())) == (FIRST, [out])


def test_a_mount_point_is_filled_and_a_full_disk_is_named(stub, tmp_path):
    if subprocess.run(["sh", "-c", "unshare -rm true"], capture_output=True).returncode:
        pytest.skip("User namespaces are not allowed.")
    script = f"""
        mkdir small bound source; mount -t tmpfs -o size=160k none small; mount --bind source bound
        {BIN}/weighbridge pull m@1 bound && {BIN}/weighbridge pull m@1 small
        {BIN}/weighbridge pull m@2 small; echo "status $?"; cp -R small copy
    """
    variables = environment(WEIGHBRIDGE_URL=stub.url, WEIGHBRIDGE_TOKEN="token")
    command = ["unshare", "-rm", "sh", "-c", script]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert ("status 2" in done.stdout, "The pull needs 102" in done.stderr) == (True, True), done.stderr
    assert contents(tmp_path / "source") == contents(tmp_path / "copy") == FIRST
