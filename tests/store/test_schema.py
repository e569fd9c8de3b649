from contextlib import closing

import pytest
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy import delete, func, select, text

from store.database.connection import Database
from store.database.paging import Window
from store.database.schema import alembic_config, migrate
from store.database.tables import Audit, AuditFile, Base, Facet, JudgedFinding, Model, StoredAnalysis
from store.errors import SetupError
from store.inventory.audits import AuditFilter, list_audits
from store.results.analyses import all_tensors, compress
from store.results.graphs import load_graph
from store.results.reports import load_report
from tests.store.rows import add_result


def test_migrations_and_tables_agree(database):
    with database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_the_schema_of_a_newer_version_is_refused(database):
    with database.write() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(SetupError, match="newer"):
        migrate(database)


def test_huge_counts_and_odd_names_are_stored(database):
    op = "a\0\ud800" + "".join(map(chr, range(0x4E00, 0x6000)))
    with database.write() as session:
        add_result(session, summary={"parameters": 2**40, "macs": 2**80, "ops": {op: 2**33}})
    with database.read() as session:
        (audit,) = list_audits(session, AuditFilter(op=op), Window()).items
        assert (audit.parameters, audit.macs) == (2**40, 2**63 - 1)
        assert load_report(session, audit)["summary"]["macs"] == 2**80


def test_deleting_a_model_takes_its_rows_and_frees_no_id(database):
    with database.write() as session:
        old_id = add_result(session).id
    with database.write() as session:
        session.execute(delete(Model))
        for table in (Audit, AuditFile, Facet, JudgedFinding):
            assert session.scalar(select(func.count()).select_from(table)) == 0
        assert add_result(session).id > old_id


def test_a_graph_and_a_tensor_from_before_bundles_become_those_of_the_only_part(settings):
    with closing(Database(settings)) as database:
        with database.writer.begin() as connection:
            command.upgrade(alembic_config(connection), "0004")
            for row in (
                "analyses (id, analyser, document, created_at) VALUES (1, '', :data, '2026-01-01')",
                "graphs (analysis_id, view, document) VALUES (1, 'stored', :data)",
                "tensors (analysis_id, position, name, dtype, count, bytes, document) "
                "VALUES (1, 0, 'w', '', 1, 1, '{}')",
            ):
                connection.execute(text(f"INSERT INTO {row}"), {"data": compress({"name": "main"})})
        migrate(database)
        with database.write() as session:
            assert (load_graph(session, 1, "stored"), list(all_tensors(session, 1, 0))) == (
                {"name": "main"},
                [{}],
            )
            session.execute(delete(StoredAnalysis))
            assert load_graph(session, 1, "stored") is None
