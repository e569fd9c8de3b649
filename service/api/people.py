"""People who have logged in through the identity provider."""

from datetime import datetime

from apiflask import APIBlueprint, EmptySchema
from pydantic import Field

from service.api.schemas import Output, PageOf, PageQuery
from service.auth import requires
from service.state import reading, writing
from store.access import people

blueprint = APIBlueprint("people", __name__, tag="People")


class PersonQuery(PageQuery):
    q: str | None = Field(None, description="A part of the name or the subject.")


class Person(Output):
    id: int
    name: str
    issuer: str
    subject: str
    groups: list[str] = Field(description="All that the provider last sent, mapped or not.")
    logged_in_at: datetime
    logins: int = Field(description="Those that have not ended.")


class PersonPage(PageOf[Person]):
    pass


@blueprint.get("/people")
@requires("admin")
@blueprint.input(PersonQuery, location="query", arg_name="query")
@blueprint.output(PersonPage)
def list_people(query: PersonQuery) -> PersonPage:
    """List the people who have logged in through single sign-on, newest first

    It needs a token for all models.
    """
    with reading() as session:
        return PersonPage.model_validate(people.list_people(session, query.window, query.q))


@blueprint.delete("/people/<int:person_id>/logins")
@requires("admin")
@blueprint.output(EmptySchema, status_code=204)
def end_logins(person_id: int) -> str:
    """Log a person out of every browser

    It needs a token for all models. They can log in again for as long as the provider lets them.
    """
    with writing() as session:
        people.end_logins(session, person_id)
    return ""
