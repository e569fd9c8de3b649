"""The rule that holds a model to the runtimes that it is meant for."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from audit.findings import finding
from audit.report import Analysis, Finding
from audit.support import Obstacle, Support, runtimes_of, support_of
from audit.targets import Target, first_text, last_text
from parsers.formats import FORMATS
from parsers.phrases import listed, same_problem
from parsers.problems import RuleId
from parsers.runtimes import RUNTIMES


def _neighbours(release: str, releases: Sequence[str], able: Sequence[str]) -> tuple[str | None, str | None]:
    """Of those that are `able`, the last before the release and the first after it, as text."""
    position = releases.index(release)
    earlier = [last_text(other, releases) for other in releases[:position] if other in able]
    later = [first_text(other, releases) for other in releases[position + 1 :] if other in able]
    return earlier[-1] if earlier else None, later[0] if later else None


def _message(obstacle: Obstacle, target: Target, release: str, support: Support, noun: str) -> str:
    subject, name = obstacle.refusal.subject, target.runtime
    able = [other for other in support.releases if other not in obstacle.refusals]
    earlier, later = _neighbours(release, support.releases, able)
    if earlier and later:
        statement = f"{subject} needs {name} {later}, or {earlier} from before it was dropped"
    elif later:
        statement = f"{subject} needs {name} {later}"
    elif earlier:
        statement = f"{subject} was dropped after {name} {earlier}"
    elif all(refusal.subject == subject for refusal in obstacle.refusals.values()):
        statement = f"{subject} is not supported by any known release of {name}"
    else:
        statement = f"{subject} is not supported, and the other known releases of {name} refuse it too"
    message = f"{statement}; {'the policy names' if target.in_policy else 'the target is'} {target.version}."
    if obstacle.refusal.silent:
        message += " That release loads the model, and then fails or gives wrong results."
    return message + (same_problem(obstacle.nodes - 1, noun) if obstacle.need["node"] is not None else "")


def _advice(release: str, support: Support) -> str:
    """About the whole model, which may need a later release than any one cause does."""
    earlier, later = _neighbours(release, support.releases, support.loading())
    if later:
        return f"The next release that loads the whole model is {support.runtime} {later}."
    if earlier:
        return f"The last release that loads the whole model is {support.runtime} {earlier}."
    return f"No known release of {support.runtime} loads the whole model."


def refusals(target: Target, support: Support, file: str | None, noun: str = "node") -> Iterator[Finding]:
    release = target.release()
    advice = _advice(release, support)
    for obstacle in support.obstacles(release):
        yield finding(
            RuleId.TARGET_UNSUPPORTED,
            _message(obstacle, target, release, support, noun),
            f"{obstacle.refusal.fix} {advice}" if obstacle.refusal.fix else advice,
            file=file,
            node=obstacle.need["node"],
            graph=obstacle.need["graph"],
        )


def _note(message: str, hint: str, analysis: Analysis) -> Finding:
    return finding(RuleId.TARGET_UNSUPPORTED, message, hint, severity="info", file=analysis["entry"])


def check(analysis: Analysis, targets: Sequence[Target]) -> Iterator[Finding]:
    if not targets or analysis["format"] is None:
        return
    readers = [runtime.name for runtime in runtimes_of(analysis["format"])]
    applying: dict[tuple[str, str], Target] = {}
    for target in targets:
        if target.runtime in readers:
            applying.setdefault((target.runtime, target.release()), target)
    if not applying:
        names = " or ".join(dict.fromkeys(target.runtime for target in targets))
        message = f"No target was applied: the format {analysis['format']} is not one for {names}."
        hint = f"Name a release of {' or '.join(readers)}." if readers else "This format has no targets."
        yield _note(message, hint, analysis)
    elif (needs := analysis.get("needs")) is None:
        names = listed(list(map(str, applying.values())))
        message = f"No target was applied: what this model needs of {names} is not known."
        yield _note(message, "Fix any errors of the model, or test it in that release.", analysis)
    else:
        supports = {name: support_of(RUNTIMES[name], needs) for name in {name for name, _ in applying}}
        noun = FORMATS[analysis["format"]].node_word
        for target in applying.values():
            yield from refusals(target, supports[target.runtime], analysis["entry"], noun)
