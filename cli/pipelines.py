"""Reads the commit, branch, repository and run link from the variables that CI systems set."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import NamedTuple

from audit.repositories import web_address
from cli.github import github_run
from cli.runs import Run, Variables, first_set


def _gitlab(variables: Variables) -> Run:
    return Run(
        first_set(variables, "CI_COMMIT_SHA"),
        None
        if variables.get("CI_COMMIT_TAG")
        else first_set(variables, "CI_COMMIT_REF_NAME", "CI_COMMIT_BRANCH"),
        first_set(variables, "CI_JOB_URL", "CI_PIPELINE_URL"),
        bool(first_set(variables, "CI_MERGE_REQUEST_IID", "CI_EXTERNAL_PULL_REQUEST_IID")),
    )


def _unless_tag(name: str | None, tag: str | None) -> str | None:
    """Jenkins and Buildkite repeat a tag's name as the branch."""
    return None if name == tag else name


def _checked_out(reference: str) -> str | None:
    """The branch in what Jenkins's Git plugin gives: `origin/main`, `refs/heads/main`, `refs/tags/v1`."""
    name = re.sub(r"^(refs/)?(remotes/)?(origin/)?", "", reference)
    return None if name.startswith("tags/") else name.removeprefix("heads/") or None


def _jenkins(variables: Variables) -> Run:
    name = first_set(variables, "CHANGE_BRANCH", "BRANCH_NAME") or _checked_out(
        variables.get("GIT_BRANCH", "")
    )
    return Run(
        first_set(variables, "GIT_COMMIT"),
        _unless_tag(name, variables.get("TAG_NAME")),
        first_set(variables, "BUILD_URL"),
        bool(first_set(variables, "CHANGE_ID", "ghprbPullId", "gitlabMergeRequestIid")),
    )


def _circleci(variables: Variables) -> Run:
    return Run(
        first_set(variables, "CIRCLE_SHA1"),
        None if variables.get("CIRCLE_TAG") else first_set(variables, "CIRCLE_BRANCH"),
        first_set(variables, "CIRCLE_BUILD_URL"),
        bool(first_set(variables, "CIRCLE_PULL_REQUEST", "CIRCLE_PR_NUMBER")),
    )


def _buildkite(variables: Variables) -> Run:
    commit = first_set(variables, "BUILDKITE_COMMIT")
    return Run(
        None if commit == "HEAD" else commit,
        _unless_tag(first_set(variables, "BUILDKITE_BRANCH"), variables.get("BUILDKITE_TAG")),
        first_set(variables, "BUILDKITE_BUILD_URL"),
        first_set(variables, "BUILDKITE_PULL_REQUEST") not in (None, "false"),
    )


class _System(NamedTuple):
    marker: str
    run: Callable[[Variables], Run]
    repository: tuple[str, ...]
    """The variables that make up its address."""


_SYSTEMS = (
    _System("GITHUB_ACTIONS", github_run, ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY")),
    _System("GITLAB_CI", _gitlab, ("CI_PROJECT_URL",)),
    _System("JENKINS_URL", _jenkins, ("GIT_URL",)),
    _System("CIRCLECI", _circleci, ("CIRCLE_REPOSITORY_URL",)),
    _System("BUILDKITE", _buildkite, ("BUILDKITE_REPO",)),
)


def _system(variables: Variables) -> _System | None:
    return next((system for system in _SYSTEMS if variables.get(system.marker)), None)


def current_run(variables: Variables) -> Run:
    system = _system(variables)
    return system.run(variables) if system else Run()


def current_repository(variables: Variables) -> str | None:
    system = _system(variables)
    return web_address("/".join(variables.get(name, "") for name in system.repository)) if system else None
