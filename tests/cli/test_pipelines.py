import pytest

from cli.pipelines import Run, current_run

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
