"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

SERIAL = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "analyses",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("key", sa.Text()),
        sa.Column("analyser", sa.Text(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_analyses"),
        sa.UniqueConstraint("key", name="uq_analyses_key"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "blobs",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("touched_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("sha256", name="pk_blobs"),
    )
    op.create_index("ix_blobs_touched_at", "blobs", ["touched_at"])
    op.create_table(
        "failed_logins",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("address", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_failed_logins"),
    )
    op.create_index("ix_failed_logins_address_created_at", "failed_logins", ["address", "created_at"])
    op.create_table(
        "models",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("policy", sa.Text()),
        sa.Column("default_branch", sa.Text()),
        sa.Column("pinned_audit_id", SERIAL),
        sa.Column("latest_audit_id", SERIAL),
        sa.Column("audit_count", sa.BigInteger(), nullable=False),
        sa.Column("last_number", sa.BigInteger(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["latest_audit_id"],
            ["audits.id"],
            name="fk_models_latest_audit_id",
            ondelete="SET NULL",
            use_alter=True,
        ),
        sa.ForeignKeyConstraint(
            ["pinned_audit_id"],
            ["audits.id"],
            name="fk_models_pinned_audit_id",
            ondelete="SET NULL",
            use_alter=True,
        ),
        sa.PrimaryKeyConstraint("id", name="pk_models"),
        sa.UniqueConstraint("name", name="uq_models_name"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_models_latest_audit_id", "models", ["latest_audit_id"])
    op.create_index("ix_models_pinned_audit_id", "models", ["pinned_audit_id"])
    op.create_table(
        "tallies",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("metric", sa.Text(), nullable=False),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("seconds", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_tallies"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "shared_values",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_shared_values"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("scope", sa.Text(), nullable=False),
        sa.Column("models", sa.JSON(none_as_null=True)),
        sa.Column("origin", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True)),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.Column("last_used_at", sa.DateTime(timezone=True)),
        sa.PrimaryKeyConstraint("id", name="pk_tokens"),
        sa.UniqueConstraint("secret_hash", name="uq_tokens_secret_hash"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "webhooks",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("events", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("models", sa.JSON(none_as_null=True)),
        sa.Column("format", sa.Text(), nullable=False),
        sa.Column("secret", sa.Text(), nullable=False),
        sa.Column("previous_secret", sa.Text()),
        sa.Column("previous_secret_expires_at", sa.DateTime(timezone=True)),
        sa.Column("disabled_at", sa.DateTime(timezone=True)),
        sa.Column("disabled_reason", sa.Text()),
        sa.Column("busy_until", sa.DateTime(timezone=True)),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_webhooks"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "audits",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model_id", SERIAL, nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("entry", sa.Text()),
        sa.Column("input_shapes", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("uploaded_policy", sa.Text()),
        sa.Column("commit", sa.Text()),
        sa.Column("branch", sa.Text()),
        sa.Column("ci_url", sa.Text()),
        sa.Column("pull_request", sa.Boolean(), nullable=False),
        sa.Column("file_bytes", sa.BigInteger(), nullable=False),
        sa.Column("idempotency_key", sa.Text()),
        sa.Column("request_hash", sa.Text(), nullable=False),
        sa.Column("token_id", SERIAL),
        sa.Column("rerun_of_id", SERIAL),
        sa.Column("baseline_id", SERIAL),
        sa.Column("baseline_name", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("attempts", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("started_at", sa.DateTime(timezone=True)),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.Column("error", sa.Text()),
        sa.Column("analysis_id", SERIAL),
        sa.Column("analysis_reused", sa.Boolean()),
        sa.Column("verdict", sa.Text()),
        sa.Column("policy_source", sa.Text()),
        sa.Column("policy", sa.JSON(none_as_null=True)),
        sa.Column("format", sa.Text()),
        sa.Column("nodes", sa.BigInteger()),
        sa.Column("parameters", sa.BigInteger()),
        sa.Column("weight_bytes", sa.BigInteger()),
        sa.Column("macs", sa.BigInteger()),
        sa.Column("errors", sa.BigInteger()),
        sa.Column("warnings", sa.BigInteger()),
        sa.Column("infos", sa.BigInteger()),
        sa.Column("waived", sa.BigInteger()),
        sa.ForeignKeyConstraint(["analysis_id"], ["analyses.id"], name="fk_audits_analysis_id"),
        sa.ForeignKeyConstraint(
            ["baseline_id"], ["audits.id"], name="fk_audits_baseline_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_audits_model_id", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(
            ["rerun_of_id"], ["audits.id"], name="fk_audits_rerun_of_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_audits_token_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_audits"),
        sa.UniqueConstraint("model_id", "idempotency_key", name="uq_audits_model_id_idempotency_key"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_audits_analysis_id", "audits", ["analysis_id"])
    op.create_index("ix_audits_baseline_id", "audits", ["baseline_id"])
    op.create_index("ix_audits_commit_id", "audits", ["commit", "id"])
    op.create_index("ix_audits_created_at_id", "audits", ["created_at", "id"])
    op.create_index("ix_audits_due_at_id", "audits", ["due_at", "id"])
    op.create_index("ix_audits_format_id", "audits", ["format", "id"])
    op.create_index("ix_audits_model_id_branch_id", "audits", ["model_id", "branch", "id"])
    op.create_index("ix_audits_model_id_id", "audits", ["model_id", "id"])
    op.create_index("ix_audits_model_id_verdict_id", "audits", ["model_id", "verdict", "id"])
    op.create_index("ix_audits_model_id_version_id", "audits", ["model_id", "version", "id"])
    op.create_index("ix_audits_rerun_of_id", "audits", ["rerun_of_id"])
    op.create_index("ix_audits_status_id", "audits", ["status", "id"])
    op.create_index("ix_audits_token_id", "audits", ["token_id"])
    op.create_index("ix_audits_verdict_id", "audits", ["verdict", "id"])
    op.create_index("ix_audits_version_id", "audits", ["version", "id"])
    op.create_table(
        "blob_senders",
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("token_id", SERIAL, nullable=False),
        sa.ForeignKeyConstraint(
            ["sha256"], ["blobs.sha256"], name="fk_blob_senders_sha256", ondelete="CASCADE"
        ),
        sa.ForeignKeyConstraint(
            ["token_id"], ["tokens.id"], name="fk_blob_senders_token_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("sha256", "token_id", name="pk_blob_senders"),
    )
    op.create_index("ix_blob_senders_token_id", "blob_senders", ["token_id"])
    op.create_table(
        "changes",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("actor", sa.Text(), nullable=False),
        sa.Column("token_id", SERIAL),
        sa.Column("action", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("detail", sa.JSON(none_as_null=True), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_changes_token_id", ondelete="SET NULL"),
        sa.PrimaryKeyConstraint("id", name="pk_changes"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_changes_model_id", "changes", ["model", "id"])
    op.create_index("ix_changes_token_id", "changes", ["token_id"])
    op.create_table(
        "graphs",
        sa.Column("analysis_id", SERIAL, nullable=False),
        sa.Column("view", sa.Text(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["analysis_id"], ["analyses.id"], name="fk_graphs_analysis_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("analysis_id", "view", name="pk_graphs"),
    )
    op.create_table(
        "layouts",
        sa.Column("analysis_id", SERIAL, nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["analysis_id"], ["analyses.id"], name="fk_layouts_analysis_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("analysis_id", "key", name="pk_layouts"),
    )
    op.create_table(
        "logins",
        sa.Column("secret_hash", sa.Text(), nullable=False),
        sa.Column("token_id", SERIAL, nullable=False),
        sa.Column("expires_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name="fk_logins_token_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("secret_hash", name="pk_logins"),
    )
    op.create_index("ix_logins_token_id", "logins", ["token_id"])
    op.create_table(
        "operator_counts",
        sa.Column("analysis_id", SERIAL, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("op", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["analysis_id"], ["analyses.id"], name="fk_operator_counts_analysis_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("analysis_id", "position", name="pk_operator_counts"),
    )
    op.create_table(
        "tensors",
        sa.Column("analysis_id", SERIAL, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("dtype", sa.Text(), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.Column("min", sa.Double()),
        sa.Column("max", sa.Double()),
        sa.Column("mean", sa.Double()),
        sa.Column("std", sa.Double()),
        sa.Column("zeros", sa.BigInteger()),
        sa.Column("nan", sa.BigInteger()),
        sa.Column("inf", sa.BigInteger()),
        sa.Column("fingerprint", sa.Text()),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(
            ["analysis_id"], ["analyses.id"], name="fk_tensors_analysis_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("analysis_id", "position", name="pk_tensors"),
    )
    op.create_index("ix_tensors_fingerprint_analysis_id", "tensors", ["fingerprint", "analysis_id"])
    op.create_table(
        "waivers",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("model_id", SERIAL, nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("subject", sa.Text()),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("until", sa.Date()),
        sa.Column("created_by", sa.Text(), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("revoked_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(["model_id"], ["models.id"], name="fk_waivers_model_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("id", name="pk_waivers"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_waivers_model_id_id", "waivers", ["model_id", "id"])
    op.create_table(
        "audit_files",
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.Column("path", sa.Text(), nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["audit_id"], ["audits.id"], name="fk_audit_files_audit_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("audit_id", "path", name="pk_audit_files"),
    )
    op.create_index("ix_audit_files_sha256_audit_id", "audit_files", ["sha256", "audit_id"])
    op.create_table(
        "deliveries",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("webhook_id", SERIAL, nullable=False),
        sa.Column("audit_id", SERIAL),
        sa.Column("message_id", sa.Text(), nullable=False),
        sa.Column("event", sa.Text(), nullable=False),
        sa.Column("body", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("claims", sa.BigInteger(), nullable=False),
        sa.Column("failures", sa.BigInteger(), nullable=False),
        sa.Column("due_at", sa.DateTime(timezone=True)),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("finished_at", sa.DateTime(timezone=True)),
        sa.ForeignKeyConstraint(
            ["audit_id"], ["audits.id"], name="fk_deliveries_audit_id", ondelete="SET NULL"
        ),
        sa.ForeignKeyConstraint(
            ["webhook_id"], ["webhooks.id"], name="fk_deliveries_webhook_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_deliveries"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_deliveries_audit_id", "deliveries", ["audit_id"])
    op.create_index("ix_deliveries_status_id", "deliveries", ["status", "id"])
    op.create_index("ix_deliveries_webhook_id_due_at", "deliveries", ["webhook_id", "due_at"])
    op.create_index("ix_deliveries_webhook_id_id", "deliveries", ["webhook_id", "id"])
    op.create_table(
        "facets",
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.ForeignKeyConstraint(["audit_id"], ["audits.id"], name="fk_facets_audit_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("kind", "value", "audit_id", name="pk_facets"),
    )
    op.create_index("ix_facets_audit_id", "facets", ["audit_id"])
    op.create_table(
        "findings",
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.Column("position", sa.BigInteger(), nullable=False),
        sa.Column("rule", sa.Text(), nullable=False),
        sa.Column("severity", sa.Text(), nullable=False),
        sa.Column("waived", sa.Boolean(), nullable=False),
        sa.Column("file", sa.Text()),
        sa.Column("node", sa.Text()),
        sa.Column("tensor", sa.Text()),
        sa.Column("expected_bytes", sa.BigInteger()),
        sa.Column("actual_bytes", sa.BigInteger()),
        sa.Column("document", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["audit_id"], ["audits.id"], name="fk_findings_audit_id", ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("audit_id", "position", name="pk_findings"),
    )
    op.create_table(
        "tensor_reads",
        sa.Column("id", SERIAL, nullable=False),
        sa.Column("audit_id", SERIAL, nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("max_values", sa.BigInteger(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("answer", sa.JSON(none_as_null=True)),
        sa.Column("error", sa.Text()),
        sa.Column("created_at", sa.DateTime(timezone=True), nullable=False),
        sa.ForeignKeyConstraint(
            ["audit_id"], ["audits.id"], name="fk_tensor_reads_audit_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("id", name="pk_tensor_reads"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_tensor_reads_audit_id", "tensor_reads", ["audit_id"])
    op.create_index("ix_tensor_reads_status_id", "tensor_reads", ["status", "id"])
    op.create_table(
        "delivery_attempts",
        sa.Column("delivery_id", SERIAL, nullable=False),
        sa.Column("number", sa.BigInteger(), nullable=False),
        sa.Column("started_at", sa.DateTime(timezone=True), nullable=False),
        sa.Column("milliseconds", sa.BigInteger(), nullable=False),
        sa.Column("status_code", sa.BigInteger()),
        sa.Column("reply", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.ForeignKeyConstraint(
            ["delivery_id"], ["deliveries.id"], name="fk_delivery_attempts_delivery_id", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("delivery_id", "number", name="pk_delivery_attempts"),
    )

    # Models and audits refer to each other. SQLite took these with the table; PostgreSQL cannot.
    if op.get_bind().dialect.name != "sqlite":
        for column in ("latest_audit_id", "pinned_audit_id"):
            op.create_foreign_key(
                f"fk_models_{column}", "models", "audits", [column], ["id"], ondelete="SET NULL"
            )
