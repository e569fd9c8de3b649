"""The signatures of promoted audits, and the public key that verifies them."""

from apiflask import APIBlueprint
from flask import Response

from audit.signatures import envelope, keys
from audit.signatures.coverage import provenance_of
from audit.signatures.statement import SIGNATURE_FILE, write_statement
from service.api.schemas import replying_with
from service.auth import requires
from service.openapi import documented_as
from service.signing import covered_files, key_for
from service.signing_key import NoKey, signing_key
from service.state import reading
from store.errors import NotFound
from store.inventory.audits import get_audit
from store.results.reports import load_report

blueprint = APIBlueprint("signatures", __name__, tag="Results")

_PEM = "application/x-pem-file"


def _attachment(content: bytes, media_type: str, name: str) -> Response:
    return Response(
        content, mimetype=media_type, headers={"Content-Disposition": f"attachment; filename={name}"}
    )


@blueprint.get("/audits/<int:audit_id>/signature")
@requires("read")
@documented_as(replying_with("application/json"))
@blueprint.doc(responses={409: "It was not promoted, a rerun overturned it, or there is no signing key"})
def get_signature(audit_id: int) -> Response:
    """Get the signature of a promoted audit's files

    It is an OpenSSF Model Signing 1.0 bundle. Save it as model.sig beside the files.
    """
    with reading() as session:
        audit = get_audit(session, audit_id)
        key, files = key_for(session, audit), covered_files(session, audit)
        report = load_report(session, audit, tensors=False)
    provenance = provenance_of(report, audit.model.name, audit.version, audit.id, audit.commit)
    signature = envelope.sign(write_statement(files, provenance), key)
    return _attachment(signature, "application/json", SIGNATURE_FILE)


@blueprint.get("/signing-key")
@requires("read")
@documented_as(replying_with(_PEM))
@blueprint.doc(responses={404: "The service has no signing key"})
def get_signing_key() -> Response:
    """Get the public key that verifies signatures, as PEM"""
    if isinstance(key := signing_key(), NoKey):
        raise NotFound(key.reason)
    return _attachment(keys.public_pem(key.public_key()), _PEM, "weighbridge.pub")
