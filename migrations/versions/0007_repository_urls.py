"""The repository that an upload's commit is in."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("audits", sa.Column("repository_url", sa.Text()))
