"""A graph that the web process has cached is still the database's to give."""

from sqlalchemy import select

from store.database.columns import now
from store.database.tables import Audit, Graph, StoredAnalysis
from store.results.analyses import compress
from tests.servers import unique
from tests.service.dashboard.browsing import logged_in_client
from tests.service.dashboard.graphs.building import graph, node
from tests.service.dashboard.models import branching

PIECES = ("drawing", "panel?at=0", "matches?q=choose")


def statuses(client, audit):
    return {client.get(f"{audit['url']}/graph/{piece}").status_code for piece in PIECES}


def test_a_cached_graph_is_not_shown_to_another_team_or_once_it_is_deleted(service):
    audit, admin = service.audit(branching(unique())), logged_in_client(service)
    own, other = (
        logged_in_client(service, service.new_token("read", models=[name])["token"])
        for name in (audit["model"], unique())
    )
    assert (statuses(admin, audit), statuses(own, audit), statuses(other, audit)) == ({200}, {200}, {404})
    service.api.delete(f"/models/{audit['model']}").raise_for_status()
    assert statuses(admin, audit) == {404}


def test_a_graph_is_read_once_unless_a_restored_database_gives_its_id_to_another(service):
    audit, pages = service.audit(branching(unique())), logged_in_client(service)
    panel, database = f"{audit['url']}/graph/panel?at=0", service.database()
    assert "choose" in pages.get(panel).text
    with database.write() as session:
        analysis_id = session.get(Audit, audit["id"]).analysis_id
        row = session.scalars(select(Graph).filter_by(analysis_id=analysis_id, view="stored")).one()
        row.document = compress(graph([node("replaced")]))
    assert "choose" in pages.get(panel).text
    with database.write() as session:
        session.get(StoredAnalysis, analysis_id).created_at = now()
    database.close()
    assert "replaced" in pages.get(panel).text
