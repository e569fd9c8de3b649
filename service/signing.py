"""Decides whether an audit is signed, and over which files. The API and the dashboard both ask here."""

from sqlalchemy.orm import Session

from audit.parts import file_uses
from audit.signatures.coverage import audited_paths, why_incomplete
from audit.signatures.keys import PrivateKey
from service.signing_key import NoKey, signing_key
from store.blobs.files import files_of
from store.database.tables import Audit
from store.errors import Conflict
from store.inventory.aliases import promotion_refusal, was_promoted
from store.results.analyses import load_analysis
from store.results.reports import analysis_id_of


def key_for(session: Session, audit: Audit) -> PrivateKey:
    """Raises Conflict, with the reason, if the audit is not signed."""
    if refusal := promotion_refusal(audit):
        raise Conflict(f"{refusal} It has no signature.")
    if not was_promoted(session, audit.id):
        raise Conflict(f"Only promoted audits are signed, and audit {audit.id} has not been promoted.")
    if isinstance(key := signing_key(), NoKey):
        raise Conflict(key.reason)
    return key


def covered_files(session: Session, audit: Audit) -> dict[str, str]:
    """The SHA-256 of each, by path. Raises Conflict if the model would not be whole with only these."""
    analysis = load_analysis(session, analysis_id_of(audit), tensors=False)
    hashes = {file.path: file.sha256 for file in files_of(session, audit.id)}
    audited, uses = audited_paths(analysis, hashes), file_uses(analysis)
    if needed := [path for path in hashes.keys() - audited if uses[path].role != "kept"]:
        raise Conflict(f"Audit {audit.id} cannot be pulled or signed. {why_incomplete(needed)}")
    return {path: hashes[path] for path in audited}
