"""Whether patterns lie within others, held against every short name."""

import random
from fnmatch import fnmatchcase
from functools import cache
from itertools import product

import pytest
from sqlalchemy import select

from store.access.changes import record_change
from store.access.tokens import create_token
from store.database.names import matches, within
from store.database.tables import Change, Model, Token, Webhook
from tests.store.rows import add_result

# No pattern has a `c`, so it stands for all other letters.
NAMES = ["".join(letters) for length in range(7) for letters in product("a.c", repeat=length)]


@cache
def names_of(pattern):
    return frozenset(name for name in NAMES if fnmatchcase(name, pattern))


def some_patterns(generator):
    lengths = [generator.randint(1, 5) for _ in range(generator.randint(1, 2))]
    return ["".join(generator.choices("a.*?", k=length)) for length in lengths]


def test_patterns_match_what_fnmatch_does():
    generator = random.Random(1)
    for _ in range(300):
        patterns = some_patterns(generator)
        for name in generator.sample(NAMES, 20):
            assert matches(patterns, name) == any(fnmatchcase(name, one) for one in patterns), (
                patterns,
                name,
            )


def test_patterns_within_others_match_no_name_that_those_do_not():
    generator = random.Random(2)
    lists = [some_patterns(generator) for _ in range(200)]
    names = [frozenset().union(*map(names_of, patterns)) for patterns in lists]
    admitted = [(a, b) for b, a in product(range(len(lists)), repeat=2) if within(lists[a], lists[b])]
    assert len(admitted) > 3000
    assert [(lists[a], lists[b]) for a, b in admitted if not names[a] <= names[b]] == []
    assert all(within(patterns, patterns) for patterns in lists)


@pytest.mark.parametrize(
    ("inner", "outer", "expected"),
    [
        (["vision-a", "vision-?", "vision-*-v*", "asr"], ["asr", "vision-*"], True),
        (["vision*"], ["vision-*"], False),
        (["vision-*"], ["vision-?"], False),
        (["vision?a"], ["vision-*"], False),
        (["vision-a", "b"], ["vision-*"], False),
        (["a", "b"], ["a*b", "a"], False),
        (None, ["*"], False),
        (None, None, True),
    ],
)
def test_which_patterns_lie_within_others(inner, outer, expected):
    assert within(inner, outer) is expected


def test_the_database_shows_a_team_the_same_patterns_as_within_admits(database):
    generator = random.Random(3)
    lists = [None, *(some_patterns(generator) for _ in range(60))]
    with database.write() as session:
        session.add_all(Webhook(url="", events=[], models=patterns, secret="") for patterns in lists)
        for patterns in lists:
            record_change(session, "webhook.edited", "", events=["a"], models=patterns, fields=["a", "url"])
        teams = [create_token(session, "team", "admin", models=one, team_admin=True)[0] for one in lists[1:]]
    for team in teams[:12]:
        with database.read(team) as session:
            expected = [patterns for patterns in lists if within(patterns, team.models)]
            for table in (Webhook, Token):
                assert session.scalars(select(table.models).order_by(table.id)).all() == expected
            changes = session.scalars(select(Change).filter_by(action="webhook.edited").order_by(Change.id))
            assert [change.detail["models"] for change in changes] == expected


def test_a_pattern_of_many_stars_ends_without_trying_every_split(database):
    patterns = ["*a" * 63 + "*b"]
    assert not matches(patterns, "a" * 128)
    assert not within(["a" * 128], patterns)
    with database.write() as session:
        add_result(session, "a" * 128)
        token = create_token(session, "stars", "admin", models=patterns, team_admin=True)[0]
    with database.read(token) as session:
        assert session.scalars(select(Model)).all() == []
        assert session.scalars(select(Token.id)).all() == [token.id]
