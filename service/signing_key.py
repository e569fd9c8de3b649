"""Finds the key that signs promoted audits. Only the web process ever loads it."""

import fcntl
import os
from dataclasses import dataclass
from pathlib import Path

import structlog
from flask import Flask, current_app
from sqlalchemy.orm import Session

from audit.signatures import keys
from store.database.shared_values import last_signing_key, note_signing_key
from store.errors import SetupError
from store.settings import Settings

KEY_FILE = "signing-key.pem"
_SETTING = "WEIGHBRIDGE_SIGNING_KEY"
_EXTENSION = "weighbridge.signing_key"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class NoKey:
    reason: str


def _load(pem: bytes, source: str) -> keys.PrivateKey:
    try:
        return keys.load_private_key(pem)
    except keys.BadKey as error:
        raise SetupError(f"{source} cannot be used as the signing key. {error}") from None


def _read(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(keys.MAX_PEM_BYTES)


def configured_key(settings: Settings) -> keys.PrivateKey | None:
    if settings.signing_key is None:
        return None
    value = settings.signing_key.get_secret_value().strip()
    if "-----BEGIN" in value:
        return _load(os.fsencode(value), _SETTING)
    try:
        return _load(_read(Path(value).expanduser()), f"The file that {_SETTING} names")
    except OSError as error:
        # The value is not repeated, since it may be a key in another encoding.
        raise SetupError(
            f"{_SETTING} must be a private key in PEM format, or the path of a file that holds one. "
            f"As a path, it gives: {error.strerror}."
        ) from None


def _create(path: Path) -> None:
    """The file appears whole and private. Of processes that start at once, only the first makes one."""
    draft = path.with_suffix(".new")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        if os.path.lexists(path):
            draft.unlink(missing_ok=True)
            return
        stream.truncate()
        stream.write(keys.new_private_pem())
        stream.flush()
        os.fsync(stream.fileno())
        draft.rename(path)


def _own_key(settings: Settings, last: str | None) -> keys.PrivateKey | NoKey:
    if not settings.embedded:
        return NoKey(f"The service has no signing key. Set {_SETTING} for the web process, and restart it.")
    path = settings.data_dir / KEY_FILE
    if not os.path.lexists(path):
        if last is not None:
            return NoKey(
                f"The signing key with the fingerprint {last} is gone. Restore {KEY_FILE} in the data folder "
                f"from a backup, put a new key there, or set {_SETTING}. Then restart the service."
            )
        _create(path)
    return _load(_read(path), str(path))


def open_signing_key(session: Session, settings: Settings) -> keys.PrivateKey | NoKey:
    """A key is made only for a store that never had one: verifiers still hold the old public key."""
    last = last_signing_key(session)
    key = configured_key(settings) or _own_key(settings, last)
    if isinstance(key, NoKey):
        (log.info if last is None else log.warning)("Nothing will be signed", reason=key.reason)
    elif (current := keys.fingerprint(key.public_key())) != last:
        if last is not None:
            log.warning("The signing key has changed", before=last, fingerprint=current)
        note_signing_key(session, current)
    return key


def use_signing_key(app: Flask, key: keys.PrivateKey | NoKey) -> None:
    app.extensions[_EXTENSION] = key


def signing_key() -> keys.PrivateKey | NoKey:
    key: keys.PrivateKey | NoKey = current_app.extensions[_EXTENSION]
    return key
