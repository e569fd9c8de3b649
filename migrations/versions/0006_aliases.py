"""Aliases and their history, what a rerun says of earlier runs, and pull requests apart from releases."""

import re

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def _reference(table: str, column: str, target: str, on_delete: str | None) -> sa.ForeignKeyConstraint:
    return sa.ForeignKeyConstraint([column], [target], name=f"fk_{table}_{column}", ondelete=on_delete)


def upgrade() -> None:
    _create_aliases()
    _mark_superseded_runs()
    _set_pull_requests_apart()


def _mark_superseded_runs() -> None:
    op.add_column("audits", sa.Column("superseded_by_id", sa.BigInteger()))
    op.add_column("audits", sa.Column("overturned", sa.Boolean(), nullable=False, server_default=sa.false()))
    connection = op.get_bind()
    last_runs = sa.text(
        "SELECT id, rerun_of_id AS upload, verdict = 'fail' AS failed FROM audits WHERE id IN ("
        "SELECT max(id) FROM audits WHERE rerun_of_id IS NOT NULL AND verdict IS NOT NULL "
        "GROUP BY rerun_of_id)"
    )
    mark = sa.text(
        "UPDATE audits SET superseded_by_id = :id, overturned = (:failed AND coalesce(verdict, '') = 'pass') "
        "WHERE (id = :upload OR rerun_of_id = :upload) AND id < :id"
    )
    if rows := [dict(row) for row in connection.execute(last_runs).mappings()]:
        connection.execute(mark, rows)


def _set_pull_requests_apart() -> None:
    """They no longer are a model's latest audit, unless it has no other, nor count in its numbering."""
    connection = op.get_bind()
    releases = sa.text(
        "SELECT id, version FROM audits WHERE model_id = :model AND NOT pull_request "
        "ORDER BY coalesce(rerun_of_id, id), id"
    )
    correct = sa.text(
        "UPDATE models SET latest_audit_id = coalesce(:latest, latest_audit_id), last_number = :number "
        "WHERE id = :model"
    ).bindparams(sa.bindparam("latest", type_=sa.BigInteger()))
    for model in connection.scalars(sa.text("SELECT DISTINCT model_id FROM audits WHERE pull_request")).all():
        rows = connection.execute(releases, {"model": model}).all()
        numbers = [int(row.version) for row in rows if re.fullmatch(r"[0-9]{1,18}", row.version)]
        latest = rows[-1].id if rows else None
        connection.execute(correct, {"model": model, "latest": latest, "number": max(numbers, default=0)})


def _create_aliases() -> None:
    op.create_table(
        "aliases",
        sa.Column("model_id", SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.Column("rollback_audit_id", SERIAL),
        sa.Column("moved_by", sa.Text(), nullable=False),
        sa.Column("moved_at", TIME, nullable=False),
        _reference("aliases", "model_id", "models.id", "CASCADE"),
        _reference("aliases", "audit_id", "audits.id", None),
        _reference("aliases", "rollback_audit_id", "audits.id", "SET NULL"),
        sa.PrimaryKeyConstraint("model_id", "name", name="pk_aliases"),
    )
    op.create_table(
        "alias_moves",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model_id", SERIAL, nullable=False),
        sa.Column("alias", sa.Text(), nullable=False),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("audit_id", SERIAL),
        sa.Column("previous_audit_id", SERIAL),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        _reference("alias_moves", "model_id", "models.id", "CASCADE"),
        _reference("alias_moves", "audit_id", "audits.id", "SET NULL"),
        _reference("alias_moves", "previous_audit_id", "audits.id", "SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_alias_moves"),
        sqlite_autoincrement=True,
    )
    for table, *columns in (
        ("aliases", "audit_id"),
        ("aliases", "rollback_audit_id"),
        ("alias_moves", "audit_id"),
        ("alias_moves", "previous_audit_id"),
        ("alias_moves", "model_id", "id"),
    ):
        op.create_index("_".join(("ix", table, *columns)), table, columns)
