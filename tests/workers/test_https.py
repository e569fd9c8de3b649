import ssl
import subprocess

import pytest

from tests.servers import Receiver, Service


def listener(folder, name, address):
    """A receiver behind TLS, and the certificate that it shows, which is its own authority."""
    key, certificate = folder / f"{name}.key", folder / f"{name}.pem"
    request = f"openssl req -x509 -newkey rsa:2048 -nodes -days 2 -subj /CN={name}"
    subprocess.run(
        [*request.split(), "-addext", f"subjectAltName=IP:{address}", "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    receiver = Receiver()
    receiver._server.socket = context.wrap_socket(receiver._server.socket, server_side=True)
    receiver.url = receiver.url.replace("http:", "https:")
    return receiver, certificate.read_text()


@pytest.mark.slow
def test_https_delivers_only_to_a_trusted_certificate_for_the_host(tmp_path):
    trusted, first = listener(tmp_path, "trusted", "127.0.0.1")
    misnamed, second = listener(tmp_path, "misnamed", "127.0.0.2")
    unknown, _ = listener(tmp_path, "unknown", "127.0.0.1")
    (authorities := tmp_path / "authorities.pem").write_text(first + second)
    service = Service(tmp_path)
    service.variables["SSL_CERT_FILE"] = str(authorities)
    with trusted, misnamed, unknown, service:
        webhooks = [service.add_webhook(end, ["gate.failed"]) for end in (trusted, misnamed, unknown)]
        pings = [service.api.post(f"/webhooks/{webhook['id']}/ping?wait=60").json() for webhook in webhooks]
    assert [ping["status"] for ping in pings] == ["delivered", "failed", "failed"]
    assert trusted.received[0].verified(webhooks[0]["secret"])["type"] == "ping"
    assert all("CERTIFICATE_VERIFY_FAILED" in ping["attempts"][0]["error"] for ping in pings[1:])
    assert misnamed.received == unknown.received == []
