"""Finds other models that share tensors with an audit, by the index on fingerprints."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from audit.diff.figures import is_distinctive
from store.database.tables import Audit, Tensor
from store.inventory.audits import get_audit
from store.results.reports import analysis_id_of
from store.results.tensor_rows import all_tensors

# These bound the work, however large the store. Their product stays under SQLite's 32,766 parameters.
PROBES = 60
HOLDERS = 250
"""Of the analyses that hold a probe, this many of the newest and as many of the oldest are looked at."""
_MAX_AUDITS = 50_000


@dataclass(frozen=True, slots=True)
class Relative:
    audit: Audit
    """That of its model which shares most; of equals, the newest."""
    tensors: int
    bytes: int
    share: float
    """Of the elements of the asking audit's telling tensors, equal copies counted once."""


class _Size(NamedTuple):
    elements: int
    bytes: int


def find_related(session: Session, audit: Audit, limit: int = 20) -> list[Relative]:
    """One for each model, the closest first."""
    ours = {
        fingerprint: _Size(tensor["count"], tensor["bytes"])
        for tensor in all_tensors(session, analysis_id_of(audit))
        if (fingerprint := tensor["fingerprint"]) and is_distinctive(tensor)
    }
    scores: Counter[int] = Counter()
    for fingerprint in _probes(ours):
        scores.update(dict.fromkeys(_holders(session, fingerprint), ours[fingerprint].elements))
    best: dict[int, int] = {}
    candidates = _audits_of(session, scores, audit.model_id)
    for model_id, _, audit_id in sorted(candidates, key=lambda row: (scores[row[1]], row[2]), reverse=True):
        best.setdefault(model_id, audit_id)
    relatives = [_measured(session, get_audit(session, other), ours) for other in list(best.values())[:limit]]
    return sorted(relatives, key=lambda relative: -relative.share)


def _probes(ours: Mapping[str, _Size]) -> list[str]:
    """The largest tensors, and an even spread of the rest."""
    by_size = sorted(ours, key=lambda fingerprint: -ours[fingerprint].elements)
    half = PROBES // 2
    rest = by_size[half:]
    return by_size[:half] + rest[:: max(-(-len(rest) // half), 1)]


def _holders(session: Session, fingerprint: str) -> set[int]:
    """Of any model: under a token's conditions, filling the limit could take the whole index.

    The plain table has none. These ids lead only to audits, to which the conditions do apply.
    """
    index = Tensor.__table__.c
    holders = select(index.analysis_id).where(index.fingerprint == fingerprint).distinct().limit(HOLDERS)
    found = set(session.scalars(holders.order_by(index.analysis_id.desc())))
    if len(found) == HOLDERS:
        found.update(session.scalars(holders.order_by(index.analysis_id)))
    return found


def _audits_of(session: Session, analysis_ids: Collection[int], but_model: int) -> list[tuple[int, int, int]]:
    """Model, analysis, and the newest audit of that model with that analysis."""
    audits = (
        select(Audit.model_id, Audit.analysis_id, Audit.id)
        .where(Audit.analysis_id.in_(list(analysis_ids)), Audit.model_id != but_model)
        .limit(_MAX_AUDITS)
        .subquery()
    )
    pair = (audits.c.model_id, audits.c.analysis_id)
    rows = session.execute(select(*pair, func.max(audits.c.id)).group_by(*pair))
    return [(model_id, analysis_id, audit_id) for model_id, analysis_id, audit_id in rows]


def _measured(session: Session, other: Audit, ours: Mapping[str, _Size]) -> Relative:
    theirs = set(session.scalars(select(Tensor.fingerprint).filter_by(analysis_id=other.analysis_id)))
    shared = [size for fingerprint, size in ours.items() if fingerprint in theirs]
    share = sum(size.elements for size in shared) / sum(size.elements for size in ours.values())
    return Relative(other, len(shared), sum(size.bytes for size in shared), share)
