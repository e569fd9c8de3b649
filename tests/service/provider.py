"""An OpenID Connect provider on loopback, and a web process that trusts it."""

import base64
import hashlib
import json
import re
from contextlib import closing, contextmanager
from dataclasses import replace

import httpx
import oidc_provider_mock
import pytest
from flask import jsonify, request
from joserfc import jws, jwt
from joserfc.jwk import ECKey, KeySet
from werkzeug.serving import make_server

from service import oidc
from service.app import create_app
from service.signing_key import NoKey, use_signing_key
from store.settings import Settings
from tests.servers import unique
from tests.serving import InThread
from workers.context import Context

CLIENT_ID = "weighbridge"
DISCOVERY, KEYS, TOKEN, USERINFO = "/.well-known/openid-configuration", "/jwks", "/oauth2/token", "/userinfo"


class Provider(InThread):
    """oidc-provider-mock, made to check PKCE. `edits` has, by path, a function that rewrites a JSON reply."""

    def __init__(self):
        self.edits, self.verified_codes, self._challenges = {}, [], {}
        app = oidc_provider_mock.app(require_nonce=True)
        app.before_request(self._check_verifier)
        app.after_request(self._finish)
        self._server = make_server("127.0.0.1", 0, app, threaded=True)
        # To a browser this is another site than the service's 127.0.0.1.
        self.url = f"http://localhost:{self._server.server_port}"
        self._http = httpx.Client(base_url=self.url, trust_env=False)

    def __exit__(self, *_):
        self._http.close()
        super().__exit__()

    def settings(self, groups):
        return {
            "oidc_issuer": self.url,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": "secret-for-tests",
            "oidc_groups": json.dumps(groups),
        }

    def person(self, subject=None, **claims):
        subject = subject or unique("person")
        self._http.put(f"/users/{subject}", json=claims).raise_for_status()
        return subject

    def answer(self, address, **form):
        """Where the provider sends a browser that came to this address and sent its form."""
        return self._http.post(address, data=form).headers["Location"]

    def reissue(self, change=lambda claims: claims, sign=None):
        """From now on it publishes a new key, and signs with it the claims that `change` gives."""
        key = ECKey.generate_key(auto_kid=True)

        def edit(reply):
            claims = change(json.loads(jws.extract_compact(reply["id_token"].encode()).payload))
            header = {"alg": "ES256", "kid": key.kid}
            return reply | {"id_token": (sign or jwt.encode)(header, claims, key)}

        self.edits |= {TOKEN: edit, KEYS: lambda _: KeySet([key]).as_dict(private=False)}

    def _check_verifier(self):
        if request.path != TOKEN:
            return None
        digest = hashlib.sha256(request.form.get("code_verifier", "").encode()).digest()
        if self._challenges.get(request.form["code"]) != ("S256", base64url(digest)):
            return jsonify(error="invalid_grant", error_description="PKCE verification failed"), 400
        self.verified_codes.append(request.form["code"])
        return None

    def _finish(self, response):
        if code := httpx.URL(response.location or "").params.get("code"):
            self._challenges[code] = (
                request.args.get("code_challenge_method"),
                request.args.get("code_challenge"),
            )
        if request.path in self.edits and response.status_code == 200:
            edited = self.edits[request.path](response.json)
            return jsonify(edited) if isinstance(edited, dict) else edited
        return response


def base64url(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class Web:
    """The application in this process. Its address is only a name: nothing connects to it."""

    def __init__(self, app, url):
        self.app, self.url = app, url

    def browser(self):
        return httpx.Client(transport=httpx.WSGITransport(self.app), base_url=self.url, trust_env=False)

    @contextmanager
    def restarted(self, **settings):
        """With other settings, and no memory of the provider. A new application takes much longer."""
        state = self.app.extensions["weighbridge"]
        changed = Settings(**dict(state.context.settings) | settings)
        fresh = {
            "weighbridge": replace(state, context=replace(state.context, settings=changed)),
            "oidc": oidc.Provider(changed, f"{self.url}/login/callback"),
        }
        with pytest.MonkeyPatch.context() as patch:
            for name, value in fresh.items():
                patch.setitem(self.app.extensions, name, value)
            yield self

    def log_in(self, provider, subject):
        """A browser with the person's login, which sends the CSRF token as the pages do."""
        browser = self.browser()
        reply = browser.get(callback_for(browser, provider, subject))
        assert reply.status_code == 303, reply.text
        page = browser.get("/login").text
        browser.headers["X-CSRF-Token"] = re.search(r'name="csrf_token" value="([^"]+)"', page)[1]
        return browser


@contextmanager
def web_beside(service, url="https://weighbridge.test", **settings):
    """One more web process of the service's installation, with settings of its own."""
    shared = {name: service.settings.get(name) for name in ("database_url", "broker_url", "webhook_allow")}
    context = Context.open(Settings(data_dir=service.data_dir, blob_url=None, **shared, **settings))
    with closing(context.database):
        app = create_app(context, url)
        use_signing_key(app, NoKey("This process signs nothing."))
        yield Web(app, url)


def callback_for(browser, provider, subject, **query):
    """Starts a login, and gives the address to which the provider sends the browser back."""
    return provider.answer(browser.get("/login/sso", params=query).headers["Location"], sub=subject)
