"""Blobs that are being sent in parts."""

import sqlalchemy as sa
from alembic import op

revision = "0012"
down_revision = "0011"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "partial_blobs",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("token_id", SERIAL),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("touched_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["token_id"], ["tokens.id"], name="fk_partial_blobs_token_id", ondelete="SET NULL"
        ),
        sa.PrimaryKeyConstraint("name", name="pk_partial_blobs"),
        sa.UniqueConstraint("token_id", "sha256", name="uq_partial_blobs_token_id_sha256"),
    )
    op.create_index("ix_partial_blobs_token_id", "partial_blobs", ["token_id"])
    op.create_index("ix_partial_blobs_touched_at", "partial_blobs", ["touched_at"])
