"""A message for Slack's incoming webhooks, and for services that take the same form."""

from workers.chat.message import LINK_TEXT, Message, with_code_spans


def payload(message: Message) -> object:
    first = [f"*{message.headline}*", *message.subject]
    lines = [with_code_spans(line, _escaped) for line in (first, *message.lines)]
    if message.url:
        lines.append(f"<{_escaped(message.url)}|{LINK_TEXT}>")
    return {"text": "\n".join(lines), "unfurl_links": False}


def _escaped(text: str) -> str:
    """Slack reads mentions and links even in a code span."""
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
