"""The signatures of promoted audits, and the public key that verifies them."""

from apiflask import APIBlueprint
from flask import Response
from sqlalchemy.orm import Session

from audit.parts import file_uses
from audit.signatures import envelope, keys
from audit.signatures.coverage import audited_paths, provenance_of, why_incomplete
from audit.signatures.statement import SIGNATURE_FILE, write_statement
from service.api.schemas import replying_with
from service.auth import requires
from service.openapi import documented_as
from service.signing_key import NoKey, signing_key
from service.state import reading
from store.blobs.files import files_of
from store.database.tables import Audit
from store.errors import Conflict, NotFound
from store.inventory.aliases import promotion_refusal, was_promoted
from store.inventory.audits import get_audit
from store.results.analyses import load_analysis
from store.results.reports import analysis_id_of, load_report

blueprint = APIBlueprint("signatures", __name__, tag="Results")

_PEM = "application/x-pem-file"


def key_for(session: Session, audit: Audit) -> keys.PrivateKey:
    """Raises Conflict, with the reason, if the audit is not signed."""
    if refusal := promotion_refusal(audit):
        raise Conflict(f"{refusal} It has no signature.")
    if not was_promoted(session, audit.id):
        raise Conflict(f"Only promoted audits are signed, and audit {audit.id} has not been promoted.")
    if isinstance(key := signing_key(), NoKey):
        raise Conflict(key.reason)
    return key


def _covered_files(session: Session, audit: Audit) -> dict[str, str]:
    analysis = load_analysis(session, analysis_id_of(audit), tensors=False)
    hashes = {file.path: file.sha256 for file in files_of(session, audit.id)}
    audited, uses = audited_paths(analysis, hashes), file_uses(analysis)
    if needed := [path for path in hashes.keys() - audited if uses[path].role != "kept"]:
        raise Conflict(f"Audit {audit.id} cannot be signed. {why_incomplete(needed)}")
    return {path: hashes[path] for path in audited}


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
        key, files = key_for(session, audit), _covered_files(session, audit)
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
