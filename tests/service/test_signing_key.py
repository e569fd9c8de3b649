"""Where the signing key comes from, and which processes can read it."""

import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from structlog.testing import capture_logs

from audit.signatures import keys
from service import signing_key
from store.database.connection import Database
from store.database.schema import migrate
from store.errors import SetupError
from store.settings import Settings
from tests.service.uploads import sound


def pem_of(key, encryption=None):
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    return key.private_bytes(*form, encryption or serialization.NoEncryption()).decode()


def test_the_embedded_key_is_private_lasts_and_is_never_replaced_in_silence(tmp_path):
    def start(**settings):
        with database.write() as session:
            key = signing_key.open_signing_key(session, Settings(data_dir=tmp_path, **settings))
        return key.reason if isinstance(key, signing_key.NoKey) else keys.fingerprint(key.public_key())

    path = tmp_path / "signing-key.pem"
    with closing(Database(Settings(data_dir=tmp_path))) as database:
        migrate(database)
        first = start()
        assert (start(), stat.S_IMODE(path.stat().st_mode)) == (first, 0o600)
        backup = path.rename(tmp_path / "backup.pem")
        assert (f"{first} is gone" in start(), path.exists()) == (True, False)
        assert start(signing_key=str(backup)) == start(signing_key=backup.read_text()) == first
        path.write_text("")
        with pytest.raises(SetupError, match=r"signing-key\.pem cannot be used"):
            start()
        path.write_bytes(keys.new_private_pem())
        with capture_logs() as lines:
            second = start()
    assert [(line["before"], line["fingerprint"]) for line in lines] == [(first, second)]


def test_processes_that_start_at_once_get_one_key(tmp_path):
    def start(path):
        signing_key._create(path)
        return path.read_bytes()

    with ThreadPoolExecutor(8) as pool:
        for attempt in range(10):
            (pem,) = set(pool.map(start, [tmp_path / f"{attempt}.pem"] * 8))
            keys.load_private_key(pem)
    assert {path.suffix for path in tmp_path.iterdir()} == {".pem"}


_P256 = ec.generate_private_key(ec.SECP256R1())
BAD_KEYS = {
    "no PEM": ("c2VjcmV0", "must be a private key in PEM format, or the path"),
    "public": (keys.public_pem(_P256.public_key()).decode(), "not a private key"),
    "encrypted": (pem_of(_P256, serialization.BestAvailableEncryption(b"password")), "is encrypted"),
    "Ed25519": (pem_of(ed25519.Ed25519PrivateKey.generate()), "P-256"),
    "other curve": (pem_of(ec.generate_private_key(ec.SECP256K1())), "P-256"),
}


@pytest.mark.parametrize(("value", "reason"), BAD_KEYS.values(), ids=BAD_KEYS)
def test_a_bad_key_is_refused_and_not_quoted(value, reason):
    with pytest.raises(SetupError, match=f"WEIGHBRIDGE_SIGNING_KEY .*{reason}") as refusal:
        signing_key.configured_key(Settings(signing_key=value))
    assert not any(line in str(refusal.value) for line in value.splitlines())


@pytest.mark.slow
def test_only_the_web_process_has_the_secrets_in_its_environment(new_service, tmp_path):
    def holds_secret(pid):
        text = Path(f"/proc/{pid}/environ").read_text()
        assert text
        return pem.splitlines()[1] in text or "client-secret" in text

    pem = pem_of(_P256)
    service = new_service(tmp_path, signing_key=pem)
    service.variables = {"weighbridge_oidc_client_secret": "client-secret"}
    with service:
        assert service.audit(sound())["verdict"] == "pass"
        assert service.api.get("/signing-key").content == keys.public_pem(_P256.public_key())
        assert holds_secret(service.process.popen.pid)
        pids = [pid for process in service.started for pid in process.descendants()]
        sandboxes = [pid for pid in pids if "forkserver" in Path(f"/proc/{pid}/cmdline").read_text()]
        assert sandboxes
        assert not any(map(holds_secret, [*sandboxes, *(worker.popen.pid for worker in service.workers)]))
    assert pem.splitlines()[1] not in service.log
    assert not (service.data_dir / "signing-key.pem").exists()
