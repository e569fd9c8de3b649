"""The parts of requests and replies that several resources share."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Generic, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from audit.report import Verdict
from service.state import caller, state
from store.database import tables
from store.database.paging import Window
from workers.events import audit_url

Item = TypeVar("Item")
MAX_PAGE = 1000


def _in_utc(time: datetime) -> datetime:
    if not 1970 <= time.year < 9999:
        raise ValueError("The year must be from 1970 to 9998")
    return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)


def _with_plus(time: object) -> object:
    """In a query, the unescaped `+` of an offset arrives as a space."""
    return re.sub(r"(:[0-9.]+) ([0-9]{2}:?[0-9]{2})$", r"\1+\2", time) if isinstance(time, str) else time


def _one_line(text: str) -> str:
    if any(letter < " " or "\x7f" <= letter < "\xa0" for letter in text):
        raise ValueError("This may not contain control characters")
    return text


Time = Annotated[datetime, BeforeValidator(_with_plus), AfterValidator(_in_utc)]
Label = Annotated[str, Field(min_length=1, max_length=255), AfterValidator(_one_line)]
AuditId = Annotated[int, Field(ge=1, lt=10**18)]
SHA256_PATTERN = r"^[0-9a-fA-F]{64}$"


def body_of(media_type: str) -> dict[str, Any]:
    """For `documented_as`: the request's body is not JSON."""
    schema = {"type": "string"} | ({"format": "binary"} if media_type == "application/octet-stream" else {})
    return {"requestBody": {"required": True, "content": {media_type: {"schema": schema}}}}


def replying_with(*media_types: str, json: str | None = None) -> dict[str, Any]:
    """For `documented_as`: the forms of a reply. `json` names the schema of the JSON one, if there is one."""
    content: dict[str, Any] = {media_type: {} for media_type in media_types}
    if json:
        content = {"application/json": {"schema": {"$ref": f"#/components/schemas/{json}"}}} | content
    return {"responses": {"200": {"description": "Successful response", "content": content}}}


class Input(BaseModel):
    """A misspelt field or filter is refused, not ignored."""

    model_config = ConfigDict(extra="forbid")


class Output(BaseModel):
    """Can be made from a row that has its fields."""

    model_config = ConfigDict(from_attributes=True)


class PageQuery(Input):
    limit: int = Field(50, ge=1, description=f"At most {MAX_PAGE:,} items per page.")
    cursor: str | None = Field(None, pattern=r"^[0-9]{0,18}$", description="The `next` of the previous page.")

    @property
    def window(self) -> Window:
        return Window(min(self.limit, MAX_PAGE), int(self.cursor) if self.cursor else None)


class PartQuery(Input):
    part: str | None = Field(None, description="The `entry` of one part of a bundle.")


class PageOf(Output, Generic[Item]):
    items: list[Item]
    next: str | None = Field(description="The `cursor` of the next page; null on the last.")


class WaitQuery(Input):
    wait: float = Field(0, ge=0, allow_inf_nan=False, description="Seconds to wait for it to end.")


class Counts(Output):
    """Findings by severity. A waived one counts only as waived."""

    errors: int
    warnings: int
    infos: int
    waived: int


class Audit(Output):
    id: int
    model: str
    version: str
    status: tables.Status
    verdict: Verdict | None
    url: str
    counts: Counts | None
    format: str | None = Field(description="`bundle` if the upload holds several models.")
    architectures: list[str] = Field(description="The model's architecture, or those of a bundle's parts.")
    nodes: int | None
    parameters: int | None
    weight_bytes: int | None
    macs: int | None
    file_bytes: int
    entry: str | None
    commit: str | None
    branch: str | None
    ci_url: str | None
    commit_url: str | None = Field(description="The commit's page, where its repository is known.")
    pull_request: bool
    baseline_id: int | None
    rerun_of_id: int | None = Field(description="The audit of the upload whose files this one used.")
    superseded_by_id: int | None = Field(description="The last rerun after this one that has a verdict.")
    overturned: bool = Field(description="It passed, and the audit `superseded_by_id` failed.")
    policy_source: str | None = Field(description="`default`, `stored` or `uploaded`, once it is judged.")
    policy_pattern: str | None = Field(description="Set if the stored policy was that of this name pattern.")
    analysis_reused: bool | None = Field(description="Null for a token that is limited to some models.")
    attempts: int
    error: str | None = Field(description="Why the service could not finish the last attempt.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, audit: tables.Audit, **more: object) -> Self:
        fields = {name: getattr(audit, name) for name in cls.model_fields if hasattr(audit, name)}
        fields["model"] = audit.model.name
        fields["architectures"] = audit.architectures or []
        fields["url"] = audit_url(state().url, audit.id)
        fields["counts"] = Counts.model_validate(audit) if audit.status == "done" else None
        if caller().models is not None:
            # It would tell that some other model has these files.
            fields["analysis_reused"] = None
        return cls.model_validate(fields | more)


class AuditPage(PageOf[Audit]):
    pass
