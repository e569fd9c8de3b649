"""An index from which the inventory counts overturned aliases, without reading their audits."""

from alembic import op

revision = "0013"
down_revision = "0012"


def upgrade() -> None:
    op.create_index("ix_audits_overturned_id", "audits", ["overturned", "id"])
