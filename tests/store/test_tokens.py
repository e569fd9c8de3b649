from store.access.changes import list_changes
from store.access.logins import start_login, token_of_login
from store.access.tokens import ensure_admin_token, find_token
from store.database.paging import Window


def test_a_new_admin_setting_ends_the_old_token_and_its_logins_permanently(database):
    with database.write() as session:
        ensure_admin_token(session, "first")
        login = start_login(session, find_token(session, "first").id)
    for secret, logged_in in (("first", True), ("second", False), ("first", False)):
        with database.write() as session:
            assert ensure_admin_token(session, secret) is None
        with database.read() as session:
            assert [known for known in ("first", "second") if find_token(session, known)] == [secret]
            assert bool(token_of_login(session, login)) == logged_in
    with database.read() as session:
        actions = [change.action.removeprefix("token.") for change in list_changes(session, Window()).items]
    assert actions == ["created", "revoked", "created", "revoked", "created"]
