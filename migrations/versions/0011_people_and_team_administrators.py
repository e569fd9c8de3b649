"""People who log in through an identity provider, and the right to administer a team."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("tokens", sa.Column("team_models", sa.JSON(none_as_null=True)))
    op.add_column("tokens", sa.Column("created_by", sa.Text()))
    op.add_column("tokens", sa.Column("parent_id", sa.BigInteger()))
    op.add_column("changes", sa.Column("person_id", sa.BigInteger()))
    op.create_index("ix_changes_person_id", "changes", ["person_id"])
    op.create_table(
        "people",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("issuer", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("groups", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("logged_in_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["id"], ["tokens.id"], name="fk_people_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_people"),
    )
