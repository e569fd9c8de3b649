import json

import pytest

from cli.pipelines import current_repository, current_run
from cli.runs import Run

GITHUB = "GITHUB_ACTIONS=true GITHUB_SHA=c GITHUB_SERVER_URL=https://g GITHUB_REPOSITORY=o/r GITHUB_RUN_ID=7"
GITLAB = "GITLAB_CI=true CI_COMMIT_SHA=c CI_COMMIT_REF_NAME=b CI_JOB_URL=u"
JENKINS = "JENKINS_URL=j GIT_COMMIT=c BUILD_URL=u"
CIRCLECI = "CIRCLECI=true CIRCLE_SHA1=c CIRCLE_BRANCH=b CIRCLE_BUILD_URL=u"
BUILDKITE = "BUILDKITE=true BUILDKITE_COMMIT=c BUILDKITE_BRANCH=b BUILDKITE_BUILD_URL=u"
RUN_URL = "https://g/o/r/actions/runs/7"


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("CI=true GITHUB_SHA=c", Run()),
        (f"{GITHUB} GITHUB_REF_NAME=main GITHUB_HEAD_REF=", Run("c", "main", RUN_URL)),
        (f"{GITHUB} GITHUB_REF_NAME=5/merge GITHUB_HEAD_REF=main", Run("c", "main", RUN_URL, True)),
        (f"{GITHUB} GITHUB_REF_NAME=q GITHUB_EVENT_NAME=merge_group", Run("c", "q", RUN_URL, True)),
        (f"{GITHUB} GITHUB_REF_NAME=v1 GITHUB_REF_TYPE=tag", Run("c", None, RUN_URL)),
        (f"{GITLAB} CI_COMMIT_TAG=b", Run("c", None, "u")),
        (f"{JENKINS} BRANCH_NAME=v1 GIT_BRANCH=v1 TAG_NAME=v1", Run("c", None, "u")),
        (f"{JENKINS} BRANCH_NAME=b TAG_NAME=a-parameter", Run("c", "b", "u")),
        (f"{JENKINS} GIT_BRANCH=refs/tags/v1", Run("c", None, "u")),
        (f"{JENKINS} GIT_BRANCH=origin/tags/v1", Run("c", None, "u")),
        (f"{JENKINS} GIT_BRANCH=refs/heads/main", Run("c", "main", "u")),
        (f"{JENKINS} GIT_BRANCH=origin/main gitlabMergeRequestIid=3", Run("c", "main", "u", True)),
        (f"{CIRCLECI} CIRCLE_BRANCH= CIRCLE_TAG=v1", Run("c", None, "u")),
        (f"{CIRCLECI} CIRCLE_PR_NUMBER=3", Run("c", "b", "u", True)),
        (f"{BUILDKITE} BUILDKITE_TAG=b", Run("c", None, "u")),
        (f"{BUILDKITE} BUILDKITE_TAG= BUILDKITE_COMMIT=HEAD", Run(None, "b", "u")),
        (GITLAB, Run("c", "b", "u")),
        (f"{GITLAB} CI_MERGE_REQUEST_IID=3", Run("c", "b", "u", True)),
        (f"{JENKINS} GIT_BRANCH=origin/main", Run("c", "main", "u")),
        (f"{JENKINS} BRANCH_NAME=PR-3 CHANGE_BRANCH=b CHANGE_ID=3", Run("c", "b", "u", True)),
        (CIRCLECI, Run("c", "b", "u")),
        (f"{CIRCLECI} CIRCLE_PULL_REQUEST=p", Run("c", "b", "u", True)),
        (f"{BUILDKITE} BUILDKITE_PULL_REQUEST=false", Run("c", "b", "u")),
        (f"{BUILDKITE} BUILDKITE_PULL_REQUEST=3", Run("c", "b", "u", True)),
    ],
)
def test_each_system_gives_its_commit_branch_link_and_whether_it_is_a_pull_request(variables, expected):
    assert current_run(dict(pair.split("=") for pair in variables.split())) == expected


def workflow_run(event, repository="o/r", branch="b"):
    head = {"head_sha": "h", "head_branch": branch, "head_repository": {"full_name": repository}}
    return {"workflow_run": {"event": event, **head}}


PULL_REQUEST = {"pull_request": {"head": {"ref": "b", "sha": "h"}}}


@pytest.mark.parametrize(
    ("event", "payload", "commit", "branch", "pull_request"),
    [
        ("pull_request", PULL_REQUEST, "c", "b", True),
        ("pull_request_review", PULL_REQUEST, "c", "b", True),
        ("pull_request_target", PULL_REQUEST, "h", "b", True),
        ("issue_comment", {"issue": {"pull_request": {"url": "u"}}}, None, None, True),
        ("issue_comment", {"issue": {"number": 3}}, "c", "main", False),
        ("workflow_run", workflow_run("push"), "h", "b", False),
        ("workflow_run", workflow_run("release", branch="v1"), "h", None, False),
        ("workflow_run", workflow_run("pull_request", "fork/r", "main"), "h", "main", True),
        ("workflow_run", workflow_run("push", "fork/r"), "h", "b", True),
        *[
            ("workflow_run", workflow_run(first), "h", "b", True)
            for first in (
                "pull_request",
                "pull_request_target",
                "merge_group",
                "issue_comment",
                "workflow_run",
            )
        ],
        ("check_suite", {"check_suite": {"head_sha": "h", "head_branch": "b"}}, "h", "b", False),
        (
            "check_run",
            {"check_run": {"check_suite": {"head_sha": "h", "head_branch": None}}},
            "h",
            None,
            True,
        ),
        ("schedule", {}, "c", "main", False),
    ],
)
def test_githubs_event_tells_what_a_run_on_the_default_branch_is_about(
    tmp_path, event, payload, commit, branch, pull_request
):
    (tmp_path / "event.json").write_text(json.dumps(payload))
    assert github_run(event, tmp_path / "event.json") == Run(commit, branch, RUN_URL, pull_request)


@pytest.mark.parametrize("event", ["workflow_run", "issue_comment", "check_suite"])
@pytest.mark.parametrize("text", [None, "{", "[]"])
def test_a_run_whose_event_cannot_be_read_counts_as_a_pull_request(tmp_path, event, text):
    if text:
        (tmp_path / "event.json").write_text(text)
    assert github_run(event, tmp_path / "event.json") == Run(None, None, RUN_URL, True)


def github_run(event, path):
    given = {"GITHUB_REF_NAME": "main", "GITHUB_EVENT_NAME": event, "GITHUB_EVENT_PATH": str(path)}
    return current_run(dict(pair.split("=") for pair in GITHUB.split()) | given)


@pytest.mark.parametrize(
    "variables",
    [
        GITHUB,
        f"{GITLAB} CI_PROJECT_URL=https://g/o/r",
        f"{JENKINS} GIT_URL=https://user:token@g/o/r.git",
        f"{CIRCLECI} CIRCLE_REPOSITORY_URL=git@g:o/r.git",
        f"{BUILDKITE} BUILDKITE_REPO=ssh://git@g/o/r.git",
    ],
)
def test_each_system_gives_its_repository(variables):
    assert current_repository(dict(pair.split("=") for pair in variables.split())) == "https://g/o/r"
