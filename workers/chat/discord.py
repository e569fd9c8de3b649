"""A message for a Discord webhook. Its content may have 2,000 characters, and an embed's text 4,096."""

from workers.chat.message import LINK_TEXT, Message, with_code_spans

_COLOURS = {"good": 0x1A7F37, "bad": 0xCF222E, "neutral": 0x59636E}


def payload(message: Message) -> object:
    lines = list(map(with_code_spans, message.lines))
    if message.url:
        # Not the embed's `url`: Discord refuses the whole message if that has a host such as `localhost`.
        lines.append(f"[{LINK_TEXT}](<{message.url}>)")
    return {
        "content": with_code_spans([f"**{message.headline}**", *message.subject]),
        "embeds": [{"description": "\n".join(lines), "color": _COLOURS[message.tone]}] if lines else [],
        "allowed_mentions": {"parse": []},
    }
