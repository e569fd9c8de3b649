"""Gives a store a long history by copying one real audit, and measures a database's size."""

from __future__ import annotations

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from sqlalchemy import func, insert, literal, select, text, update
from sqlalchemy.orm import Session

from store.database.columns import now
from store.database.connection import Database
from store.database.tables import Alias, Audit, Facet, Model, ReleaseRange

_RUN = 20
"""Each model has a run of so many ids, which fills a page at 1,000 audits. Every tenth audit is of `m1`."""

QUERIES = [
    "",
    "verdict=fail",
    "status=queued",
    "format=onnx",
    "format=gguf",
    "version=7",
    "commit=c7",
    "rule=weights.nan",
    "op=Gemm",
    "op=Loop",
    "dtype=float32",
    f"sha256={7:064x}",
    "model=m1&op=Gemm",
    "verdict=fail&op=Gemm",
    "since=2020-01-01T00:00:00Z",
    "since=2900-01-01T00:00:00Z",
    "cursor=500",
]
"""Filters that match many audits, one old audit, and none."""


def multiply(database: Database, audit_id: int, total: int) -> None:
    """A quarter of the copies fail, and only the oldest uses Loop. Each model's last pass has an alias."""
    start = now() - timedelta(minutes=total)
    with database.write() as session:
        original = session.execute(select(Audit.__table__).filter_by(id=audit_id)).mappings().one()
        numbers = range(audit_id + 1, total + 1)
        owners = {n: 1 if n % 10 == 0 else 2 + n // _RUN for n in numbers}
        first_id = original["model_id"]
        session.execute(insert(Model), [{"id": first_id + m, "name": f"m{m}"} for m in set(owners.values())])
        copies = [
            {**original, "id": n, "model_id": first_id + owners[n], "version": str(n), "commit": f"c{n}"}
            | {"verdict": "fail" if n % 8 < 2 else "pass", "created_at": start + timedelta(minutes=n)}
            for n in numbers
        ]
        session.execute(update(Audit).values(created_at=start))
        session.execute(insert(Audit.__table__), copies)
        session.execute(
            insert(Facet.__table__), [row for copy in copies for row in _facets(copy, numbers[0])]
        )
        own = Audit.model_id == Model.id
        session.execute(
            update(Model).values(
                latest_audit_id=select(func.max(Audit.id)).where(own).scalar_subquery(),
                audit_count=select(func.count(Audit.id)).where(own).scalar_subquery(),
            )
        )
        _copy_release_ranges(session, audit_id)
        _promote_last_passes(session)
    if database.engine.dialect.name == "postgresql":
        # Autovacuum would have done this while a real history grew.
        with database.engine.execution_options(isolation_level="AUTOCOMMIT").connect() as connection:
            connection.execute(text("VACUUM ANALYZE"))


def _copy_release_ranges(session: Session, audit_id: int) -> None:
    columns = [column for column in ReleaseRange.__table__.columns if column.name != "audit_id"]
    copies = select(Audit.id, *columns).join(ReleaseRange, ReleaseRange.audit_id == audit_id)
    session.execute(
        insert(ReleaseRange).from_select(["audit_id", *columns], copies.where(Audit.id > audit_id))
    )


def _promote_last_passes(session: Session) -> None:
    values = {
        "model_id": Audit.model_id,
        "audit_id": func.max(Audit.id),
        "name": literal("production"),
        "moved_by": literal("admin"),
        "moved_at": func.max(Audit.created_at),
    }
    passes = select(*values.values()).filter_by(verdict="pass").group_by(Audit.model_id)
    session.execute(insert(Alias).from_select(list(values), passes))


def _facets(audit: dict[str, Any], oldest: int) -> Iterator[dict[str, Any]]:
    facets = [("op", "Gemm"), ("op", "Relu"), ("dtype", "float32"), ("sha256", f"{audit['id']:064x}")]
    if audit["verdict"] == "fail":
        facets.append(("rule", "weights.nan"))
    if audit["id"] == oldest:
        facets.append(("op", "Loop"))
    return ({"kind": kind, "value": value, "audit_id": audit["id"]} for kind, value in facets)


def size_of(database: Database) -> int:
    """Bytes of tables and indexes, without the write-ahead log."""
    query = {
        "sqlite": "SELECT page_count * page_size FROM pragma_page_count(), pragma_page_size()",
        "postgresql": "SELECT pg_database_size(current_database())",
    }
    with database.read() as session:
        return session.scalars(text(query[database.engine.dialect.name])).one()
