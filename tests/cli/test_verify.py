"""`weighbridge verify` and the signer, against model-signing as the reference."""

import base64
import hashlib
import json
import os
import random
import shutil

import pytest
from click.testing import CliRunner
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from audit.signatures import envelope, keys
from audit.signatures.statement import Provenance, write_statement
from cli.status import ModelFailed
from cli.verify import verify
from tests.auditing import write_files

# By code point `a.b` comes before `a/b`, and by path it comes after.
FILES = {
    "net.bin": b"weights",
    "a/b": b"1",
    "a.b": b"2",
    "é 模型:1%.txt": b"3",
    "a/.gitignore": b"",
    "😀": b"4",
}
PROVENANCE = Provenance("signs", "1.0", 7, None, "default", "0" * 64, [])


@pytest.fixture(autouse=True)
def key(tmp_path, monkeypatch):
    """Of the signed folder `out`, in the working folder."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "key.pem").write_bytes(pem := keys.new_private_pem())
    key = keys.load_private_key(pem)
    (tmp_path / "key.pub").write_bytes(keys.public_pem(key.public_key()))
    write_files(tmp_path / "out", FILES | {"model.sig": envelope.sign(statement(), key)})
    return key


def statement():
    return write_statement(
        {path: hashlib.sha256(data).hexdigest() for path, data in FILES.items()}, PROVENANCE
    )


def ours(*options, folder="out"):
    done = CliRunner().invoke(verify, [folder, "--key", "key.pub", *options])
    assert done.exception is None or isinstance(done.exception, ModelFailed), done.output
    assert done.output.startswith("FAIL" if done.exception else "PASS")
    return done.output


def reference(*arguments):
    from model_signing._cli import main

    return CliRunner().invoke(main, arguments).exit_code == 0


def reference_accepts(folder="out"):
    return reference("verify", "key", folder, "--signature", "out/model.sig", "--public_key", "key.pub")


def adding(path):
    return lambda out: write_files(out, {path: b"other"})


def linked_copy(out):
    (out / "net.bin").rename(out.parent / "copy")
    (out / "net.bin").symlink_to("../copy")


CHANGES = {
    "nothing": (lambda out: None, "PASS     6 files, signed as signs@1.0 (audit 7)."),
    "empty folder": (lambda out: (out / "lost+found").mkdir(), "PASS"),
    "git files": (lambda out: write_files(out, {".git/HEAD": b"", ".gitattributes": b""}), "PASS"),
    "changed": (adding("net.bin"), "Changed: net.bin"),
    "nested git file": (adding("a/.gitignore"), "Changed: a/.gitignore"),
    "added": (adding("a/.hidden"), "Added: a/.hidden"),
    "like an ignored name": (adding(".gitmodules"), "Added: .gitmodules"),
    "nested signature": (adding("a/model.sig"), "Added: a/model.sig"),
    "escape code": (adding("\x1b[2J\n"), r"Added: \x1b[2J\n"),
    "not UTF-8": (adding(os.fsdecode(b"\xff")), "Added: "),
    "missing": (lambda out: (out / "a/b").unlink(), "Missing: a/b"),
    "case": (lambda out: (out / "net.bin").rename(out / "NET.bin"), "Missing: net.bin"),
    "decomposed": (lambda out: (out / "é 模型:1%.txt").rename(out / "e\u0301 模型:1%.txt"), "Missing: é"),
    "link to a copy": (linked_copy, "Link: net.bin"),
    "link to a folder": (lambda out: (out / "loop").symlink_to("."), "Link: loop"),
    "ignored link": (lambda out: (out / ".gitignore").symlink_to("a.b"), "Link: .gitignore"),
    "pipe": (lambda out: os.mkfifo(out / "pipe"), "Not a regular file: pipe"),
    "no signature": (lambda out: (out / "model.sig").unlink(), "There is no signature file"),
}


@pytest.mark.parametrize(("change", "expected"), CHANGES.values(), ids=CHANGES)
def test_a_folder_gets_the_references_verdict_and_the_file_is_named(tmp_path, change, expected):
    change(tmp_path / "out")
    assert expected in ours()
    assert reference_accepts() == expected.startswith("PASS")


def test_every_difference_is_named_at_once(tmp_path):
    write_files(tmp_path / "out", {"net.bin": b"", "a.b": b"", "new": b""})
    (tmp_path / "out/a/b").unlink()
    lines = ours("--model", "other").splitlines()
    assert lines[0] == "FAIL     The signature is for the model signs, not for other."
    assert lines[2:] == ["  Added: new", "  Missing: a/b", "  Changed: a.b", "  Changed: net.bin"]


def test_the_name_is_that_of_the_model_and_not_of_the_folder():
    assert (ours("--model", "signs")[:4], ours("--model", "out")[:4]) == ("PASS", "FAIL")


def test_a_link_to_the_folder_is_refused_as_the_reference_does(tmp_path):
    (tmp_path / "current").symlink_to("out")
    assert "current is a link" in ours(folder="current")
    assert not reference_accepts("current")


def test_a_statement_that_was_edited_is_refused(tmp_path):
    bundle = json.loads((tmp_path / "out/model.sig").read_bytes())
    bundle["dsseEnvelope"]["payload"] = base64.b64encode(statement().replace(b"signs", b"other")).decode()
    (tmp_path / "out/model.sig").write_text(json.dumps(bundle))
    assert "changed after it was signed" in ours("--model", "other")


@pytest.mark.parametrize("curve", [ec.SECP256R1(), ec.SECP384R1(), ec.SECP521R1()], ids=lambda c: c.name)
def test_each_side_accepts_what_the_other_signs(tmp_path, curve):
    key, form = ec.generate_private_key(curve), serialization.PrivateFormat.TraditionalOpenSSL
    pem = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption())
    write_files(tmp_path, {"key.pem": pem, "key.pub": keys.public_pem(key.public_key())})
    assert "made with another key" in ours()
    (tmp_path / "out/model.sig").write_bytes(envelope.sign(statement(), keys.load_private_key(pem)))
    assert reference_accepts()

    (tmp_path / "out/model.sig").unlink()
    assert reference("sign", "key", "out", "--private_key", "key.pem")
    assert ours("--signature", "model.sig", "--model", "out") == "PASS     6 files, signed as out.\n"
    shutil.move("model.sig", "out")
    assert ours().startswith("PASS")


def test_the_references_single_files_and_ignored_paths_are_understood(tmp_path):
    assert reference("sign", "key", "out/net.bin", "--private_key", "key.pem")
    options = ["--signature", "out/model.sig", "--ignore-paths", "out/a"]
    assert reference("sign", "key", "out", "--private_key", "key.pem", *options)
    (tmp_path / "out/a/b").write_bytes(b"other")
    assert ours().startswith("PASS")
    assert ours("--signature", "model.sig", folder="out/net.bin").startswith("PASS")
    (tmp_path / "out/net.bin").write_bytes(b"other")
    assert "Changed: net.bin" in ours("--signature", "model.sig", folder="out/net.bin")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (b'"files"', b'"shards"', "only whole files can be checked"),
        (b'"hash_type":"sha256"', b'"hash_type":"blake3"', "only sha256 can be checked"),
        (b"signature/v1.0", b"Digests/v0.1", "is of the type https://model_signing/Digests/v0.1"),
        (b'"a.b"', b'"a/b"', "lists a file twice"),
        (b'{"sha256":"', b'{"sha256":"00', "root digest"),
        (b'"net.bin"', b'"../key.pub"', "Missing: ../key.pub"),
    ],
)
def test_a_signed_statement_that_cannot_be_checked_says_why(tmp_path, key, old, new, expected):
    (tmp_path / "out/model.sig").write_bytes(envelope.sign(statement().replace(old, new), key))
    assert expected in ours()


def test_no_damage_to_the_signature_crashes_it_or_passes(tmp_path):
    path, rng = tmp_path / "out/model.sig", random.Random(0)
    sound = path.read_bytes()
    odd = [b"", b"[]", b"\xff", b'{"a":' + b"[" * 100_000, b'{"mediaType":"\xff"}']
    for data in [*odd, *(sound[:at] + sound[at + 9 :] for at in rng.sample(range(len(sound)), 60))]:
        path.write_bytes(data)
        assert "model.sig is refused" in ours()
    path.write_bytes(sound.replace(b'"publicKey"', b'"certificate"'))
    assert "made with a certificate" in ours()
    os.truncate(path, 2**40)
    assert "larger than the limit" in ours()
    path.unlink()
    os.mkfifo(path)
    assert "no signature file" in ours()


def test_a_file_that_is_no_public_key_gives_no_verdict():
    done = CliRunner().invoke(verify, ["out", "--key", "key.pem"])
    assert (done.exit_code, "not a public key in PEM format" in done.output) == (2, True)
