"""Events as messages for each chat service, within that service's limits."""

import json
from typing import get_args

import pytest

from audit.findings import finding
from audit.rules.catalogue import RULES
from store.database.tables.webhooks import PING, WebhookFormat
from workers.chat import chat_body
from workers.events import event_body

URL = "http://weighbridge:8470/audits/7"
MARKUP = "`@everyone <at>all</at> [a](http://b) {{DATE(2027-01-01T00:00:00Z)}}\n# **c**"


def message(service, event="gate.failed", text="x", count=1, **more):
    data = {"model": "m", "version": text, "branch": text, "verdict": "fail", "error": None, "url": URL}
    data["pull_request"] = False
    findings = [finding(max(RULES, key=len), text, severity="warning") | {"waived": True}] * count
    return json.loads(chat_body(service, event_body(event, data | more, findings)))


def units(text):
    return len(text.encode("utf-16-le")) // 2


def card_of(body):
    (attachment,) = body["attachments"]
    assert (body["type"], attachment["contentType"]) == ("message", "application/vnd.microsoft.card.adaptive")
    return attachment["content"]


def test_a_discord_message_keeps_users_text_in_code_spans_and_mentions_nobody():
    body = message("discord", text=MARKUP)
    quoted = "'@everyone <at>all</at> [a](http://b) {{DATE(2027-01-01T00:00:00Z)}}\\n# **c**"
    assert body["content"] == f"**Gate failed**: `m@{quoted}` on `{quoted}`"
    line, link = body["embeds"][0]["description"].split("\n")
    assert (line.split("`")[1:], link) == ([quoted, ""], f"[Open the audit](<{URL}>)")
    assert body["allowed_mentions"] == {"parse": []}


def test_a_teams_card_keeps_users_text_in_runs_that_read_no_markup():
    card = card_of(message("teams", text=MARKUP))
    assert {block["type"] for block in card["body"]} == {"RichTextBlock"}
    quoted = "`@everyone <at>all</at> [a](http://b) {{ DATE(2027-01-01T00:00:00Z)}}\\n# **c**"
    assert [run["text"] for run in card["body"][0]["inlines"]] == [
        *("Gate failed", ": ", f"m@{quoted}", " on ", quoted)
    ]
    assert card["actions"] == [{"type": "Action.OpenUrl", "title": "Open the audit", "url": URL}]


@pytest.mark.parametrize("letter", ["x", "&", '"', "語", "😀", "\x01", "\ud800"], ids=ascii)
def test_the_longest_event_is_within_the_limits_of_each_service(letter):
    text = letter * 5000
    parts = [{"entry": letter * 300, "verdict": "fail"}] * 20
    longest = {
        "text": text,
        "count": 999,
        "error": text,
        "parts": parts,
        "parts_total": 99,
        "parts_failed": 99,
    }
    discord = message("discord", **longest)
    assert units(discord["content"]) <= 2000
    assert units(discord["embeds"][0]["description"]) <= 4096
    assert discord["embeds"][0]["description"].count("•") == 5
    teams = json.dumps(message("teams", **longest), ensure_ascii=False)
    assert max(len(teams.encode()), 2 * units(teams)) <= 28_000
    assert len(message("slack", **longest)["text"].encode()) <= 20_000


@pytest.mark.parametrize(
    ("rollback", "previous", "headline", "before"),
    [(False, None, "Promoted", []), (True, "3", "Rolled back", ["It was version `3`"])],
)
def test_a_promotion_names_the_alias_both_versions_and_the_person(rollback, previous, headline, before):
    moved = {"alias": "production", "actor": "<a>", "rollback": rollback, "previous_version": previous}
    assert message("slack", "model.promoted", "2", count=0, **moved)["text"].split("\n") == [
        f"*{headline}*: `m@production` is now version `2`",
        "By `&lt;a&gt;`",
        *before,
        f"<{URL}|Open the audit>",
    ]


def test_a_pull_request_does_not_read_as_a_release():
    assert message("discord", pull_request=True)["content"] == "**Gate failed**: `m@x` on `x` (pull request)"


def test_good_and_bad_news_differ_in_colour():
    cards = [card_of(message("teams", "audit.completed", verdict=v)) for v in ("pass", "fail", None)]
    assert [card["body"][0]["inlines"][0]["color"] for card in cards] == ["Good", "Attention", "Attention"]


@pytest.mark.parametrize("service", get_args(WebhookFormat)[1:])
def test_a_ping_has_no_empty_part(service):
    body = chat_body(service, event_body(PING, {"webhook_id": 1, "url": URL}, []))
    assert ("Weighbridge can reach this channel." in body, '""' in body, "null" in body) == (
        True,
        False,
        False,
    )
