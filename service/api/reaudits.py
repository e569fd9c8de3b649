"""Reaudits: today's rules and policies on the latest and aliased audits of many models."""

from datetime import datetime
from typing import Annotated, Self, get_args

from apiflask import APIBlueprint
from flask import url_for
from pydantic import BeforeValidator, Field, StrictBool

from audit.report import Verdict
from service.api.schemas import Input, Output, PageOf, PageQuery, WaitQuery
from service.api.uploads import TAKES_IDEMPOTENCY_KEY, idempotency_key
from service.auth import requires
from service.openapi import documented_as
from service.state import context, reading, state, writing
from service.waiting import wait_until
from store.database import tables
from store.database.names import NamePatterns
from store.database.paging import Window
from store.queues import reaudits
from workers.broker import AUDITS
from workers.events import audit_url

blueprint = APIBlueprint("reaudits", __name__, tag="Reaudits")

FIRST_CHANGES = 100


def _as_list(sent: object) -> object:
    return [sent] if isinstance(sent, str) else sent


class ReauditRequest(Input):
    models: Annotated[NamePatterns, BeforeValidator(_as_list)] = Field(
        description='Name patterns with `*` and `?`, in any letter case. `["*"]` is every model.'
    )
    dry_run: StrictBool = Field(False, description="Make no rerun and no alert. Only list what would change.")


class ReauditResult(Output):
    model: str
    version: str
    refs: list[str] = Field(description="`latest` for the newest upload, and the aliases that pointed to it.")
    audit_id: int = Field(description="The upload's first audit.")
    rerun_id: int | None = Field(description="The new audit. Null in a dry run.")
    url: str = Field(description="The page of the new audit, or else of the first.")
    outcome: tables.ReauditOutcome
    before: Verdict | None
    after: Verdict | None
    reason: str | None = Field(description="Why the verdict changed, or why there is no new one.")

    @classmethod
    def of(cls, item: tables.ReauditItem) -> Self:
        fields = {name: getattr(item, name) for name in cls.model_fields if hasattr(item, name)}
        fields["reason"] = item.reason or item.error
        url = audit_url(state().url, item.rerun_id or item.audit_id)
        return cls(**fields, model=item.audit.model.name, version=item.audit.version, url=url)


class ReauditCounts(Output):
    """Uploads by outcome."""

    waiting: int
    unchanged: int
    changed: int
    skipped: int = Field(description="Their files are no longer stored.")
    errored: int = Field(description="The service could not judge them.")
    cancelled: int


class Reaudit(Output):
    id: int
    models: list[str]
    dry_run: bool
    status: reaudits.ReauditStatus
    url: str
    total: int = Field(description="The uploads to judge.")
    done: int = Field(description="Those that neither wait nor were cancelled.")
    counts: ReauditCounts
    created_by: str
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, progress: reaudits.Progress, **more: object) -> Self:
        reaudit, counts = progress.reaudit, progress.counts
        fields = {
            name: getattr(source, name)
            for source in (reaudit, progress)
            for name in cls.model_fields
            if hasattr(source, name)
        }
        fields["counts"] = {outcome: counts[outcome] for outcome in get_args(tables.ReauditOutcome)}
        fields["total"] = counts.total()
        fields["done"] = counts.total() - counts["waiting"] - counts["cancelled"]
        fields["url"] = f"{state().url}/reaudits/{reaudit.id}"
        return cls.model_validate(fields | more)


class ReauditDetail(Reaudit):
    changes: list[ReauditResult] = Field(
        description=f"The first {FIRST_CHANGES} verdicts that changed, or would. `results` has them all."
    )


class ReauditPage(PageOf[Reaudit]):
    pass


class ReauditResultPage(PageOf[ReauditResult]):
    pass


class ResultQuery(PageQuery):
    outcome: tables.ReauditOutcome | None = None


def _detail(reaudit_id: int, wait: float = 0) -> ReauditDetail:
    with reading() as session:
        reaudits.get_reaudit(session, reaudit_id)
    wait_until(lambda session: reaudits.has_ended(session, reaudit_id), wait)
    with reading() as session:
        progress = reaudits.get_progress(session, reaudit_id)
        changes = reaudits.list_items(session, reaudit_id, Window(FIRST_CHANGES), "changed").items
        return ReauditDetail.of(progress, changes=[ReauditResult.of(item) for item in changes])


@blueprint.post("/reaudits")
@requires("admin")
@documented_as(TAKES_IDEMPOTENCY_KEY)
@blueprint.input(ReauditRequest, arg_name="body")
@blueprint.output(ReauditDetail, status_code=202, description="It is queued, behind all uploads")
@blueprint.doc(responses={409: "The token has too many reaudits that have not ended"})
def start_reaudit(body: ReauditRequest) -> tuple[ReauditDetail, int, dict[str, str]]:
    """Judge each matching model's latest and aliased audits by today's rules and policies"""
    with reading() as session:
        uploads = reaudits.find_uploads(session, body.models)
    with writing() as session:
        reaudit = reaudits.start(session, body.models, uploads, dry_run=body.dry_run, key=idempotency_key())
    context().broker.notify(AUDITS)
    return _detail(reaudit.id), 202, {"Location": url_for(".get_reaudit", reaudit_id=reaudit.id)}


@blueprint.get("/reaudits")
@requires("read")
@blueprint.input(PageQuery, location="query", arg_name="query")
@blueprint.output(ReauditPage)
def list_reaudits(query: PageQuery) -> ReauditPage:
    """List reaudits, newest first"""
    with reading() as session:
        page = reaudits.list_reaudits(session, query.window)
    return ReauditPage(items=[Reaudit.of(progress) for progress in page.items], next=page.next)


@blueprint.get("/reaudits/<int:reaudit_id>")
@requires("read")
@blueprint.input(WaitQuery, location="query", arg_name="query")
@blueprint.output(ReauditDetail)
def get_reaudit(reaudit_id: int, query: WaitQuery) -> ReauditDetail:
    """Get a reaudit's progress and the verdicts that changed, or wait for it to end"""
    return _detail(reaudit_id, query.wait)


@blueprint.get("/reaudits/<int:reaudit_id>/results")
@requires("read")
@blueprint.input(ResultQuery, location="query", arg_name="query")
@blueprint.output(ReauditResultPage)
def list_reaudit_results(reaudit_id: int, query: ResultQuery) -> ReauditResultPage:
    """List what a reaudit found for each upload"""
    with reading() as session:
        page = reaudits.list_items(session, reaudit_id, query.window, query.outcome)
        return ReauditResultPage(items=[ReauditResult.of(item) for item in page.items], next=page.next)


@blueprint.post("/reaudits/<int:reaudit_id>/cancel")
@requires("admin")
@blueprint.output(ReauditDetail)
def cancel_reaudit(reaudit_id: int) -> ReauditDetail:
    """Stop a reaudit. The reruns that it has made stay"""
    with writing() as session:
        reaudits.cancel(session, reaudit_id)
    context().ended.ring()
    return _detail(reaudit_id)
