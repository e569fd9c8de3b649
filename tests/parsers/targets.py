"""Judges the one model in a folder against a target."""

from audit.judgement import judge
from audit.policy import parse_policy
from tests.auditing import analyses_of, errors


def refusals(folder, target):
    """All of its errors."""
    (analysis,) = analyses_of(folder)
    return errors(judge(analysis, parse_policy(f'targets = ["{target}"]', "policy")))
