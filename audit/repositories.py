"""From what git or a CI system calls a repository to its web pages."""

from __future__ import annotations

import re
from urllib.parse import urlsplit

_SCP_FORM = re.compile(r"(?:[^/@]+@)?([^/@:]+):(?!//)(.+)")
_RUN_PAGE = re.compile(r"(.+?)/(?:actions/runs|-/jobs|-/pipelines)/\d+(?:/.*)?")
"""On GitHub, Gitea and GitLab, the page of a run is below that of its repository."""
_SSH_HOSTS = {"ssh.github.com": "github.com", "altssh.gitlab.com": "gitlab.com"}


def web_address(remote: str | None) -> str | None:
    """Of a remote such as `git@host:team/repo.git`. None for a path, which has no page.

    The user name and password are left out: CI systems put access tokens there.
    """
    remote = (remote or "").strip()
    if (short := _SCP_FORM.fullmatch(remote)) and not re.match(r"[A-Za-z]:[/\\]", remote):
        remote = f"ssh://{short[1]}/{short[2].lstrip('/')}"
    try:
        parts = urlsplit(remote)
        host = parts.netloc.rpartition("@")[2]
        is_web = parts.scheme in ("http", "https")
        if parts.port and not is_web:
            host = host.rpartition(":")[0]
    except ValueError:
        return None
    path = parts.path.rstrip("/").removesuffix(".git")
    if not (is_web or parts.scheme in ("ssh", "git", "git+ssh")) or not host or not path:
        return None
    if host == "ssh.dev.azure.com":
        host, path = "dev.azure.com", re.sub(r"/v3(/.+)(/[^/]+)", r"\1/_git\2", path)
    address = f"{parts.scheme if is_web else 'https'}://{_SSH_HOSTS.get(host, host)}{path}"
    return address if address.isprintable() and " " not in address else None


def repository_of_run(ci_url: str | None) -> str | None:
    run = _RUN_PAGE.fullmatch(ci_url or "")
    return web_address(run[1]) if run else None


def commit_url(commit: str | None, repository_url: str | None, ci_url: str | None) -> str | None:
    if not commit or not re.fullmatch(r"\w[\w.-]*", commit, re.ASCII):
        return None
    if not (repository := web_address(repository_url) or repository_of_run(ci_url)):
        return None
    host = urlsplit(repository).netloc
    if "gitlab" in host or (ci_url or "").startswith(f"{repository}/-/"):
        return f"{repository}/-/commit/{commit}"
    return f"{repository}/{'commits' if host == 'bitbucket.org' else 'commit'}/{commit}"
