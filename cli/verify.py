"""`weighbridge verify`: checks a folder against its signature, with no server."""

from __future__ import annotations

import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from audit.exports.plain import printable
from cli import options
from cli.output import show
from cli.status import ModelFailed
from parsers.phrases import count_of

if TYPE_CHECKING:
    from audit.signatures.keys import PublicKey
    from audit.signatures.statement import Statement


def _read_key(path: Path) -> PublicKey:
    from audit.signatures.keys import MAX_PEM_BYTES, BadKey, load_public_key

    try:
        with path.open("rb") as stream:
            return load_public_key(stream.read(MAX_PEM_BYTES))
    except BadKey as error:
        raise options.NoVerdict(f"{path} cannot be used as the key. {error}") from None


def _differences(model: Path, signature: Path, statement: Statement) -> Iterator[str]:
    from audit.signatures.statement import is_ignored
    from cli.local_files import hash_files, walk

    signed, ignored = statement.files, statement.ignored_paths
    if model.is_dir():
        folder, found = model, dict(walk(model))
    else:
        folder, found = model.parent, {model.name: model.lstat()}
        # model-signing calls a single file ".", where the format asks for its name.
        signed = {model.name if path == "." else path: sha256 for path, sha256 in signed.items()}
    own = signature.resolve()
    sizes = {}
    for path, status in sorted(found.items()):
        # model-signing refuses these under ignored paths too.
        if not stat.S_ISREG(status.st_mode):
            yield f"{'Link' if stat.S_ISLNK(status.st_mode) else 'Not a regular file'}: {path}"
        elif path in signed:
            sizes[path] = status.st_size
        elif not is_ignored(path, ignored) and (folder / path).resolve() != own:
            yield f"Added: {path}"
    yield from (f"Missing: {path}" for path in sorted(signed.keys() - found.keys()))
    yield from (f"Changed: {path}" for path, sha256 in hash_files(folder, sizes) if sha256 != signed[path])


def _signed_as(statement: Statement) -> list[str]:
    files = count_of(len(statement.files), "file")
    if (audit := statement.provenance) is None:
        return [f"{files}, signed as {statement.name}."]
    return [
        f"{files}, signed as {audit.model}@{audit.version} (audit {audit.audit_id}).",
        *(f"Waived: {waiver.rule}: {waiver.reason}" for waiver in audit.waivers),
    ]


def check_signature(model: Path, signature: Path, key: PublicKey, name: str | None) -> tuple[bool, list[str]]:
    """Whether the files and the name are those that were signed, and the lines that say so or why not."""
    from audit.signatures.envelope import verified_statement
    from audit.signatures.statement import BadSignature
    from cli.local_files import read_signature

    if model.is_symlink():
        return False, [f"{model} is a link. Give the path that it leads to."]
    if not signature.is_file():
        return False, [f"There is no signature file {signature}. Only a promoted audit is pulled with one."]
    try:
        statement = verified_statement(read_signature(signature), key)
        problems = list(_differences(model, signature, statement))
    except BadSignature as error:
        return False, [f"{signature} is refused. {error}"]
    except OSError as error:
        return False, [f"{error.filename or model} cannot be read: {error.strerror}."]
    if problems:
        problems.insert(0, f"The files of {model} are not those that were signed.")
    if name is not None and name != statement.name:
        problems.insert(0, f"The signature is for the model {statement.name}, not for {name}.")
    return not problems, problems or _signed_as(statement)


@click.command()
@click.argument("folder", type=options.EXISTING_PATH)
@click.option(
    "--key",
    "key_path",
    required=True,
    metavar="PEM",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The server's public key. Get it from Settings in the dashboard, or GET /api/v1/signing-key.",
)
@click.option("--model", metavar="NAME", help="Also require that it was signed as this model.")
@click.option("--signature", type=click.Path(path_type=Path), help="Default: model.sig in FOLDER.")
def verify(folder: Path, key_path: Path, model: str | None, signature: Path | None) -> None:
    """Check a pulled folder against its signature.

    No server is needed. Exits 0 if the files, and the name, are those that were signed, and 1 if not.

    \b
    Example:
      weighbridge verify detector/ --key weighbridge.pub --model detector
    """
    from audit.signatures.statement import SIGNATURE_FILE

    with options.system_errors():
        signature = signature or (folder if folder.is_dir() else folder.parent) / SIGNATURE_FILE
        passed, lines = check_signature(folder, signature, _read_key(key_path), model)
    show(f"{'PASS' if passed else 'FAIL'}     " + "\n  ".join(map(printable, lines)) + "\n")
    if not passed:
        raise ModelFailed
