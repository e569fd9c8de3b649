"""Reaudits, and their jobs."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "reaudits",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("models", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("dry_run", sa.Boolean(), nullable=False),
        sa.Column("limited_to", sa.Text()),
        sa.Column("token_id", SERIAL),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("cancelled_at", TIME),
        sa.ForeignKeyConstraint(
            ["token_id"], ["tokens.id"], name="fk_reaudits_token_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_reaudits"),
        sa.UniqueConstraint("token_id", "idempotency_key", name="uq_reaudits_token_id_idempotency_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_reaudits_token_id", "reaudits", ["token_id"])
    op.create_table(
        "reaudit_items",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("reaudit_id", SERIAL, nullable=False),
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.Column("refs", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("due_at", TIME),
        sa.Column("started_at", TIME),
        sa.Column("finished_at", TIME),
        sa.Column("error", sa.Text()),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("before", sa.Text()),
        sa.Column("after", sa.Text()),
        sa.Column("reason", sa.Text()),
        sa.Column("rerun_id", SERIAL),
        sa.ForeignKeyConstraint(
            ["reaudit_id"], ["reaudits.id"], name="fk_reaudit_items_reaudit_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["audit_id"], ["audits.id"], name="fk_reaudit_items_audit_id", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["rerun_id"], ["audits.id"], name="fk_reaudit_items_rerun_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_reaudit_items"),
        sqlite_autoincrement=True,
    )
    for columns in (["audit_id"], ["rerun_id"], ["due_at", "id"], ["reaudit_id", "outcome", "id"]):
        op.create_index(f"ix_reaudit_items_{'_'.join(columns)}", "reaudit_items", columns)
