"""Which of an upload's files a verdict stands for. `pull` gives these, and a signature covers them."""

import hashlib
from collections.abc import Collection, Iterable

from audit.parts import is_bundle
from audit.report import Analysis, Report
from audit.signatures.statement import Provenance, Waiver, is_ignored
from parsers.upload import is_litter


def audited_paths(analysis: Analysis, uploaded: Collection[str]) -> set[str]:
    """The models' files, and the others that were searched for models and pickles, such as a licence.

    An analysis of an earlier release has no `passed_over`. It read only the files of its one model.
    """
    used = {file["path"] for file in analysis["files"]}
    if is_bundle(analysis) or "passed_over" in analysis:
        searched = {path for path in uploaded if path in used or not is_litter(path)}
        paths = searched.difference(analysis.get("passed_over", ()))
    else:
        paths = {*used, *(file["archive"] for file in analysis["files"] if file["archive"])} & set(uploaded)
    return {path for path in paths if not is_ignored(path)}


def why_incomplete(needed: Iterable[str]) -> str:
    """For the files that a model uses and that are not among the `audited_paths`."""
    path = min(needed)
    if is_ignored(path):
        return f"The model needs {path}, and the signature format ignores that path. Upload it under another."
    return (
        f"{path} also holds a model that `entry` passed over, which was not audited. "
        "Upload it without `entry`, or unpack it first."
    )


def provenance_of(report: Report, model: str, version: str, audit_id: int, commit: str | None) -> Provenance:
    policy = report["policy"]
    waived = (finding for finding in report["findings"] if finding["waived"])
    waivers = dict.fromkeys(Waiver(f["rule"], f["waiver"], f.get("waived_until")) for f in waived)
    # The default policy has no text, and means the same as an empty one.
    digest = hashlib.sha256((policy["text"] or "").encode()).hexdigest()
    source, pattern = policy["source"], policy.get("pattern")
    return Provenance(model, version, audit_id, commit, source, digest, list(waivers), pattern)
