"""The search index: which audits have a rule, an operator, an element type, a file or an architecture."""

from collections.abc import Iterable, Mapping, Sequence

from sqlalchemy import ColumnElement, and_
from sqlalchemy.orm import InstrumentedAttribute, Session, aliased

from store.database.bulk import batches
from store.database.connection import insert
from store.database.tables import Facet, FacetKind
from store.database.tables.audits import StoredFacetKind

# An operator's name can be of any length, and an index entry of PostgreSQL cannot.
_INDEXED_LENGTH = 256


def add_facets(session: Session, audit_id: int, facets: Mapping[StoredFacetKind, Iterable[str]]) -> None:
    insert_facets(session, audit_id, facet_rows(facets))


def facet_rows(facets: Mapping[StoredFacetKind, Iterable[str]]) -> list[dict[str, str]]:
    return [
        {"kind": kind, "value": value}
        for kind, values in facets.items()
        for value in {value[:_INDEXED_LENGTH] for value in values}
    ]


def insert_facets(session: Session, audit_id: int, rows: Sequence[Mapping[str, str]]) -> None:
    statement = insert(session, Facet).values(audit_id=audit_id).on_conflict_do_nothing()
    for batch in batches(rows):
        session.execute(statement, batch)


def facet_join(
    audit_id: InstrumentedAttribute[int] | InstrumentedAttribute[int | None], kind: FacetKind, value: str
) -> tuple[type[Facet], ColumnElement[bool]]:
    """The arguments of a join that keeps only the audits with this facet."""
    facet = aliased(Facet)
    return facet, and_(facet.audit_id == audit_id, facet.kind == kind, facet.value == value[:_INDEXED_LENGTH])
