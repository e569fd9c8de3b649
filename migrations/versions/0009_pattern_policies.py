"""Policies by name pattern, and which policies and waivers were set by a token limited to some models."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
TIME = sa.DateTime(timezone=True)


def upgrade() -> None:
    op.create_table(
        "pattern_policies",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("pattern", sa.Text(), nullable=False),
        sa.Column("text", sa.Text(), nullable=False),
        sa.Column("created_at", TIME, nullable=False),
        sa.Column("updated_at", TIME, nullable=False),
        sa.Column("updated_by", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_pattern_policies"),
        sa.UniqueConstraint("key", name="uq_pattern_policies_key"),
        sqlite_autoincrement=True,
    )
    op.add_column("audits", sa.Column("policy_pattern", sa.Text()))
    for table, column in (("models", "policy_by_team"), ("waivers", "by_team")):
        op.add_column(table, sa.Column(column, sa.Boolean(), nullable=False, server_default=sa.false()))
    _mark_what_teams_set()


def _mark_what_teams_set() -> None:
    """The log of changes names the token that last set each policy, and that made each waiver."""
    log = sa.text(
        "SELECT action, model, detail, tokens.models IS NOT NULL FROM changes "
        "LEFT JOIN tokens ON tokens.id = token_id "
        "WHERE action IN ('policy.set', 'waiver.created') ORDER BY changes.id"
    ).columns(detail=sa.JSON())
    connection, policies, waivers = op.get_bind(), {}, []
    for action, model, detail, by_team in connection.execute(log):
        if action == "policy.set":
            policies[model] = by_team
        elif by_team:
            waivers.append(detail["id"])
    for statement, keys in (
        (
            "UPDATE models SET policy_by_team = TRUE WHERE name = :key AND policy IS NOT NULL",
            [model for model, by_team in policies.items() if by_team],
        ),
        ("UPDATE waivers SET by_team = TRUE WHERE id = :key", waivers),
    ):
        if keys:
            connection.execute(sa.text(statement), [{"key": key} for key in keys])
