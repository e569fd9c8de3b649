from contextlib import closing

from alembic import command
from sqlalchemy import select, text

from store.database.connection import Database
from store.database.schema import alembic_config, migrate
from store.database.tables import Model, StoredWaiver

DAY = "'2026-01-01'"
ALL, TEAM = 1, 2


def test_an_upgrade_marks_the_policies_and_waivers_that_limited_tokens_set(settings):
    rows = [
        "tokens (id, name, secret_hash, scope, models, origin, created_at) "
        f"VALUES ({number}, 't', '{number}', 'admin', {models}, 'created', {DAY})"
        for number, models in ((ALL, "NULL"), (TEAM, "'[\"*\"]'"))
    ]
    setters = {"team": (ALL, TEAM), "company": (TEAM, ALL), "command": (TEAM, "NULL")}
    for number, (name, tokens) in enumerate(setters.items(), 1):
        changes = [*((token, "policy.set") for token in tokens), (tokens[-1], "waiver.created")]
        rows += [
            "models (id, name, policy, audit_count, last_number, created_at) "
            f"VALUES ({number}, '{name}', '# Lax', 0, 0, {DAY})",
            "waivers (id, model_id, rule, reason, created_by, created_at) "
            f"VALUES ({number}, {number}, 'weights.nan', 'Known', 't', {DAY})",
            *(
                "changes (actor, token_id, action, subject, model, detail, created_at) "
                f"""VALUES ('t', {token}, '{action}', '', '{name}', '{{"id": {number}}}', {DAY})"""
                for token, action in changes
            ),
        ]
    with closing(Database(settings)) as database:
        with database.writer.begin() as connection:
            command.upgrade(alembic_config(connection), "0005")
            for row in rows:
                connection.execute(text(f"INSERT INTO {row}"))
        migrate(database)
        with database.read() as session:
            assert session.scalars(select(Model.name).filter_by(policy_by_team=True)).all() == ["team"]
            assert session.scalars(select(StoredWaiver.id).filter_by(by_team=True)).all() == [1]
