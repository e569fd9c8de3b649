"""The runtimes that the service knows, and the models that one of their releases loads."""

from apiflask import APIBlueprint
from pydantic import Field

from audit.targets import KnownRuntime, known_runtimes
from service.api.schemas import Audit, Input, Output, PageOf, PageQuery
from service.auth import requires
from service.state import reading
from store.results import releases
from store.results.releases import Outcome

blueprint = APIBlueprint("targets", __name__, tag="Targets")


class TargetsQuery(Input):
    require: str = Field("", description="Targets with commas between. Each must be known, or it is a 422.")


class Runtimes(Output):
    runtimes: list[KnownRuntime]


class OutcomeQuery(PageQuery):
    target: str = Field(examples=["onnxruntime@1.17"])
    alias: str | None = Field(None, description="Only the version that has this alias, and not the latest.")
    outcome: Outcome | None = Field(None, description="By default, both `refused` and `unknown`.")


class VersionOutcome(Output):
    audit: Audit = Field(description="For an alias, the last run of the upload that it points to.")
    latest: bool
    aliases: list[str]
    outcome: Outcome
    reason: str | None = Field(description="Why the release refuses it, or why that is not known.")


class ModelOutcome(Output):
    name: str
    outcome: Outcome = Field(description="`refused` if any version is, else `unknown` if any is.")
    versions: list[VersionOutcome] = Field(description="The latest, and those that aliases point to.")


class OutcomePage(PageOf[ModelOutcome]):
    release: str = Field(description="The release that the target means.")
    counts: dict[Outcome, int] = Field(description="Of all the models that the runtime may read.")


@blueprint.get("/targets")
@requires("read")
@blueprint.input(TargetsQuery, location="query", arg_name="query")
@blueprint.output(Runtimes)
def list_targets(query: TargetsQuery) -> Runtimes:
    """List the known runtimes and their releases"""
    releases.known_targets(filter(None, query.require.split(",")), "require")
    return Runtimes(runtimes=known_runtimes())


def _model_outcome(name: str, versions: list[releases.VersionOutcome]) -> ModelOutcome:
    shown = [
        VersionOutcome(
            audit=Audit.of(v.audit), latest=v.latest, aliases=v.aliases, outcome=v.outcome, reason=v.reason
        )
        for v in versions
    ]
    return ModelOutcome(name=name, outcome=versions[0].outcome, versions=shown)


@blueprint.get("/targets/models")
@requires("read")
@blueprint.input(OutcomeQuery, location="query", arg_name="query")
@blueprint.output(OutcomePage)
def list_outcomes(query: OutcomeQuery) -> OutcomePage:
    """List the models that a release of a runtime does not load, or that cannot be told"""
    (target,) = releases.known_targets([query.target])
    with reading() as session:
        answer = releases.Answer(session, target, query.alias)
        page = answer.models(query.outcome, query.window)
        versions = answer.versions(model.id for model in page.items)
        items = [_model_outcome(m.name, versions[m.id]) for m in page.items if versions[m.id]]
    return OutcomePage(items=items, next=page.next, release=target.release(), counts=answer.counts())
