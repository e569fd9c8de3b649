"""Reads the commit, branch and run link from the variables that CI systems set."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

Variables = Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Run:
    commit: str | None = None
    branch: str | None = None
    ci_url: str | None = None
    pull_request: bool = False


def _first(variables: Variables, *names: str) -> str | None:
    return next(filter(None, map(variables.get, names)), None)


def _github(variables: Variables) -> Run:
    server, repository, run = (variables.get(f"GITHUB_{n}") for n in ("SERVER_URL", "REPOSITORY", "RUN_ID"))
    return Run(
        _first(variables, "GITHUB_SHA"),
        _first(variables, "GITHUB_HEAD_REF", "GITHUB_REF_NAME"),
        f"{server}/{repository}/actions/runs/{run}" if server and repository and run else None,
        bool(variables.get("GITHUB_HEAD_REF"))
        or variables.get("GITHUB_EVENT_NAME", "").startswith(("pull_request", "merge_group")),
    )


def _gitlab(variables: Variables) -> Run:
    return Run(
        _first(variables, "CI_COMMIT_SHA"),
        _first(variables, "CI_COMMIT_REF_NAME", "CI_COMMIT_BRANCH"),
        _first(variables, "CI_JOB_URL", "CI_PIPELINE_URL"),
        bool(_first(variables, "CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID")),
    )


def _jenkins(variables: Variables) -> Run:
    # The Git plugin puts the remote's name before the branch.
    checked_out = variables.get("GIT_BRANCH", "").removeprefix("refs/remotes/").removeprefix("origin/")
    return Run(
        _first(variables, "GIT_COMMIT"),
        _first(variables, "CHANGE_BRANCH", "BRANCH_NAME") or checked_out or None,
        _first(variables, "BUILD_URL"),
        bool(_first(variables, "CHANGE_ID", "ghprbPullId")),
    )


def _circleci(variables: Variables) -> Run:
    return Run(
        _first(variables, "CIRCLE_SHA1"),
        _first(variables, "CIRCLE_BRANCH", "CIRCLE_TAG"),
        _first(variables, "CIRCLE_BUILD_URL"),
        bool(_first(variables, "CIRCLE_PULL_REQUEST")),
    )


def _buildkite(variables: Variables) -> Run:
    return Run(
        _first(variables, "BUILDKITE_COMMIT"),
        _first(variables, "BUILDKITE_BRANCH"),
        _first(variables, "BUILDKITE_BUILD_URL"),
        _first(variables, "BUILDKITE_PULL_REQUEST") not in (None, "false"),
    )


_SYSTEMS: dict[str, Callable[[Variables], Run]] = {
    "GITHUB_ACTIONS": _github,
    "GITLAB_CI": _gitlab,
    "JENKINS_URL": _jenkins,
    "CIRCLECI": _circleci,
    "BUILDKITE": _buildkite,
}


def current_run(variables: Variables) -> Run:
    return next((read(variables) for marker, read in _SYSTEMS.items() if variables.get(marker)), Run())
