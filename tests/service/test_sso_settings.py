"""The settings of single sign-on, and a service without them."""

import json
import re
import socket
import subprocess
import sys

import pytest

from service.server import serve
from store.errors import SetupError
from store.settings import Settings, load_settings

ISSUER = "https://example.com"
GROUPS = {"staff": {"scope": "read"}}


def test_with_no_issuer_there_is_no_single_sign_on_and_authlib_is_not_loaded(tmp_path):
    script = """if True:
        import sys
        from service.app import create_app
        from store.database.schema import migrate
        from store.settings import Settings
        from workers.context import Context

        context = Context.open(Settings(data_dir=sys.argv[1], database_url=None, broker_url=None))
        migrate(context.database)
        client = create_app(context, "http://localhost").test_client()
        assert "single sign-on" not in client.get("/login").text
        assert [client.get(f"/login/{step}").status_code for step in ("sso", "callback")] == [404, 404]
        assert not {"authlib", "joserfc"} & set(sys.modules)
    """
    done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("ISSUER", "login.example.com", "must start with https://"),
        ("ISSUER", "http://login.example.com", "must start with https://"),
        ("ISSUER", "https://example.com/.well-known/openid-configuration", "must be the issuer alone"),
        ("CLIENT_ID", "", "must be set"),
        ("CLIENT_SECRET", "", "must be set"),
        ("GROUPS", "", "must be set"),
        ("GROUPS", "{}", "must be set"),
        ("GROUPS", "a=read", "is not valid JSON"),
        ("GROUPS", "[]", "must be a JSON object"),
        ("GROUPS", '{"a": "read"}', "the group 'a' needs an object with a scope"),
        ("GROUPS", '{"a": {"scope": "write"}}', "the group 'a', scope: Input should be 'read'"),
        ("GROUPS", '{"a": {"scope": "admin", "model": ["a"]}}', "the group 'a', model: Extra"),
        ("GROUPS", '{"a": {"scope": "admin", "models": []}}', "the group 'a', models: "),
        ("GROUPS", '{"a": {"scope": "read", "models": ["a"], "team_admin": true}}', "the group 'a': A team"),
        ("GROUPS", '{"a": {"scope": "read"}, "a": {"scope": "admin"}}', "has 'a' twice"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(monkeypatch, name, value, error):
    valid = {
        "ISSUER": ISSUER,
        "CLIENT_ID": "a",
        "CLIENT_SECRET": "b",
        "GROUPS": json.dumps(GROUPS),
    }
    for key, text in (valid | {name: value}).items():
        monkeypatch.setenv(f"WEIGHBRIDGE_OIDC_{key}", text)
    with pytest.raises(SetupError, match=f"^WEIGHBRIDGE_OIDC_{name}: {re.escape(error)}"):
        load_settings().require_complete_sso()


def test_only_the_web_process_needs_the_client_secret(tmp_path):
    settings = Settings(
        data_dir=tmp_path, oidc_issuer=ISSUER, oidc_client_id="a", oidc_groups=json.dumps(GROUPS)
    )
    # The port is taken, so nothing starts even if the check is missing.
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(SetupError, match="OIDC_CLIENT_SECRET: must be set"),
    ):
        serve(settings, *taken.getsockname(), demo=False)
