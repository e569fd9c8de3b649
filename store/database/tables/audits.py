"""Tables of models, their audits and the files that were sent."""

from datetime import date, datetime
from typing import Any, Literal

from sqlalchemy import JSON, ForeignKey, Index, UniqueConstraint, false
from sqlalchemy.orm import Mapped, mapped_column, relationship

from audit.report import Finding, PolicyUsed, Severity, Verdict
from audit.repositories import commit_url
from store.database.tables.base import LASTING_IDS, Base, Id, Now, mention_of, part_of
from store.database.tables.jobs import Job

FacetKind = Literal["rule", "op", "dtype", "sha256", "architecture"]
"""Each is also a filter of the list of audits."""
StoredFacetKind = Literal[FacetKind, "part_format"]


class Model(Base):
    __tablename__ = "models"
    __table_args__ = LASTING_IDS

    id: Mapped[Id]
    name: Mapped[str] = mapped_column(unique=True)
    policy: Mapped[str | None]
    policy_by_team: Mapped[bool] = mapped_column(default=False, server_default=false())
    """A token that is limited to some models set it, so the policy of a pattern comes first."""
    default_branch: Mapped[str | None]
    pinned_audit_id: Mapped[int | None] = mention_of("audits.id", circular=True)
    latest_audit_id: Mapped[int | None] = mention_of("audits.id", circular=True)
    """The last run of the newest upload. That is a pull request only if the model has no other upload."""
    audit_count: Mapped[int] = mapped_column(default=0)
    last_number: Mapped[int] = mapped_column(default=0)
    """The highest version so far that is a whole number, pull requests aside."""
    created_at: Mapped[Now]

    latest_audit: Mapped["Audit | None"] = relationship(
        foreign_keys="Model.latest_audit_id", viewonly=True, lazy="raise"
    )


class Audit(Job, Base):
    __tablename__ = "audits"
    __table_args__ = (
        UniqueConstraint("model_id", "idempotency_key"),
        Index(None, "model_id", "id"),
        Index(None, "model_id", "branch", "id"),
        Index(None, "model_id", "verdict", "id"),
        Index(None, "model_id", "version", "id"),
        Index(None, "version", "id"),
        Index(None, "status", "id"),
        Index(None, "verdict", "id"),
        Index(None, "format", "id"),
        Index(None, "commit", "id"),
        Index(None, "branch", "id"),
        Index(None, "pull_request", "id"),
        Index(None, "overturned", "id"),
        Index(None, "created_at", "id"),
        Index(None, "due_at", "id"),
        LASTING_IDS,
    )

    # What was asked for.
    model_id: Mapped[int] = part_of("models.id")
    version: Mapped[str]
    entry: Mapped[str | None]
    input_shapes: Mapped[dict[str, Any]]
    uploaded_policy: Mapped[str | None]
    uploaded_targets: Mapped[list[str] | None]
    """They add to those of whichever policy applies."""
    commit: Mapped[str | None]
    branch: Mapped[str | None]
    ci_url: Mapped[str | None]
    repository_url: Mapped[str | None]
    pull_request: Mapped[bool]
    file_bytes: Mapped[int]
    idempotency_key: Mapped[str | None]
    request_hash: Mapped[str]
    token_id: Mapped[int | None] = mention_of("tokens.id")
    rerun_of_id: Mapped[int | None] = mention_of("audits.id")
    baseline_id: Mapped[int | None] = mention_of("audits.id")
    baseline_name: Mapped[str | None]
    created_at: Mapped[Now]

    # The result.
    analysis_id: Mapped[int | None] = mapped_column(ForeignKey("analyses.id"), index=True)
    analysis_reused: Mapped[bool | None]
    verdict: Mapped[Verdict | None]
    policy_source: Mapped[str | None]
    policy_pattern: Mapped[str | None]
    policy: Mapped[PolicyUsed | None] = mapped_column(JSON(none_as_null=True), deferred=True)
    """The policy that it was judged by, with its text."""
    format: Mapped[str | None]
    architectures: Mapped[list[str] | None]
    """The name of its architecture, or those of its parts. Null where an earlier release wrote the row."""
    nodes: Mapped[int | None]
    parameters: Mapped[int | None]
    weight_bytes: Mapped[int | None]
    macs: Mapped[int | None]
    errors: Mapped[int | None]
    warnings: Mapped[int | None]
    infos: Mapped[int | None]
    waived: Mapped[int | None]

    # What came of it.
    superseded_by_id: Mapped[int | None]
    """The last of the later runs of its upload that have a verdict."""
    overturned: Mapped[bool] = mapped_column(default=False, server_default=false())
    """It passed, and that run failed."""

    model: Mapped[Model] = relationship(foreign_keys="Audit.model_id", lazy="selectin")

    @property
    def ended(self) -> bool:
        return self.status in ("done", "errored")

    @property
    def commit_url(self) -> str | None:
        return commit_url(self.commit, self.repository_url, self.ci_url)


class AuditFile(Base):
    """A file as it was uploaded. The row outlives its blob."""

    __tablename__ = "audit_files"
    __table_args__ = (Index(None, "sha256", "audit_id"),)

    audit_id: Mapped[int] = part_of("audits.id", primary_key=True)
    path: Mapped[str] = mapped_column(primary_key=True)
    sha256: Mapped[str]
    bytes: Mapped[int]


class JudgedFinding(Base):
    __tablename__ = "findings"

    audit_id: Mapped[int] = part_of("audits.id", primary_key=True)
    position: Mapped[int] = mapped_column(primary_key=True)
    rule: Mapped[str]
    severity: Mapped[Severity]
    waived: Mapped[bool]
    file: Mapped[str | None]
    node: Mapped[str | None]
    tensor: Mapped[str | None]
    expected_bytes: Mapped[int | None]
    actual_bytes: Mapped[int | None]
    document: Mapped[Finding] = mapped_column(JSON)
    """As in the report. The other columns repeat parts of it, to filter and sort by."""


class Facet(Base):
    """Something that an audit has. The key finds the newest such audits, be they rare or common."""

    __tablename__ = "facets"

    kind: Mapped[StoredFacetKind] = mapped_column(primary_key=True)
    value: Mapped[str] = mapped_column(primary_key=True)
    audit_id: Mapped[int] = part_of("audits.id", primary_key=True, index=True)


class ReleaseRange(Base):
    """Consecutive releases of a runtime that all load an audit's model, or all refuse it for one reason."""

    __tablename__ = "release_ranges"

    audit_id: Mapped[int] = part_of("audits.id", primary_key=True)
    runtime: Mapped[str] = mapped_column(primary_key=True)
    first_rank: Mapped[int] = mapped_column(primary_key=True)
    """The version as one number, which sorts as the releases do."""
    last_rank: Mapped[int]
    reason: Mapped[str | None]
    """Why they refuse it. Null if they load it."""


class StoredWaiver(Base):
    __tablename__ = "waivers"
    __table_args__ = (Index(None, "model_id", "id"), LASTING_IDS)

    id: Mapped[Id]
    model_id: Mapped[int] = part_of("models.id")
    rule: Mapped[str]
    subject: Mapped[str | None]
    reason: Mapped[str]
    until: Mapped[date | None]
    created_by: Mapped[str]
    by_team: Mapped[bool] = mapped_column(default=False, server_default=false())
    """A token that is limited to some models made it, so it does not apply under the policy of a pattern."""
    created_at: Mapped[Now]
    revoked_at: Mapped[datetime | None]


class Blob(Base):
    """Written before the content is stored, so that no content is ever without a row."""

    __tablename__ = "blobs"

    sha256: Mapped[str] = mapped_column(primary_key=True)
    bytes: Mapped[int]
    created_at: Mapped[Now]
    touched_at: Mapped[Now] = mapped_column(index=True)
    checked_stamp: Mapped[str | None]
    """The stamp that the stored content had when it was last stored or hashed."""
    intact: Mapped[bool | None]
    """Whether it had the right hash then."""
    deleting_at: Mapped[datetime | None]
    """Set before retention asks the storage to delete the content. The row goes once that is confirmed."""


class BlobSender(Base):
    __tablename__ = "blob_senders"

    sha256: Mapped[str] = part_of("blobs.sha256", primary_key=True)
    token_id: Mapped[int] = part_of("tokens.id", primary_key=True, index=True)
