import pytest

from audit.repositories import commit_url, web_address


@pytest.mark.parametrize(
    ("remote", "address"),
    [
        ("https://github.com/o/r", "https://github.com/o/r"),
        ("https://github.com/o/r.git/", "https://github.com/o/r"),
        ("git@github.com:o/r.git", "https://github.com/o/r"),
        ("ssh://git@ssh.github.com:443/o/r.git", "https://github.com/o/r"),
        ("ssh://git@git.example:2222/a/b/r.git", "https://git.example/a/b/r"),
        ("http://ci-token:s3cr@t@git.example:8080/o/r.git?token=t", "http://git.example:8080/o/r"),
        ("git@ssh.dev.azure.com:v3/o/p/r", "https://dev.azure.com/o/p/_git/r"),
        ("/srv/git/r.git", None),
        ("file:///srv/git/r.git", None),
        ("C:/git/r", None),
        ("https://git.example", None),
        ("https://git.example:port/r", None),
        ("https://git.example/a b", None),
        ("javascript://git.example/%0aalert(1)", None),
        (None, None),
    ],
)
def test_a_remote_has_a_web_address_without_its_credentials(remote, address):
    assert web_address(remote) == address
    assert web_address(address) == address


@pytest.mark.parametrize(
    ("repository", "run", "page"),
    [
        ("https://github.com/o/r", None, "https://github.com/o/r/commit/"),
        ("https://bitbucket.org/o/r", None, "https://bitbucket.org/o/r/commits/"),
        ("https://gitlab.com/o/r", "https://ci.example/7", "https://gitlab.com/o/r/-/commit/"),
        (None, "https://git.example/o/r/actions/runs/7/job/8", "https://git.example/o/r/commit/"),
        (None, "https://git.example/a/b/r/-/jobs/7", "https://git.example/a/b/r/-/commit/"),
    ],
)
def test_a_commit_has_a_page_in_its_repository(repository, run, page):
    assert commit_url("0a1b2c3", repository, run) == f"{page}0a1b2c3"


def test_without_a_repository_or_a_plain_commit_there_is_no_link():
    assert commit_url("0a1b2c3", None, "https://ci.example/job/7") is None
    assert [commit_url(c, "https://github.com/o/r", None) for c in (None, "../..", "a b")] == [None] * 3
