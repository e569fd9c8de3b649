"""The targets of an upload, and the releases of each runtime that load an audit's model."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.add_column("audits", sa.Column("uploaded_targets", sa.JSON(none_as_null=True)))
    op.create_table(
        "release_ranges",
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.Column("runtime", sa.Text(), nullable=False),
        sa.Column("first_rank", sa.BigInteger(), nullable=False),
        sa.Column("last_rank", sa.BigInteger(), nullable=False),
        sa.Column("reason", sa.Text()),
        sa.ForeignKeyConstraint(
            ["audit_id"], ["audits.id"], name="fk_release_ranges_audit_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("audit_id", "runtime", "first_rank", name="pk_release_ranges"),
    )
