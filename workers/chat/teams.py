"""An Adaptive Card for a Microsoft Teams workflow, which takes messages of up to 28 KB."""

from workers.chat.message import LINK_TEXT, Line, Message, Quote

_COLOURS = {"good": "Good", "bad": "Attention", "neutral": "Default"}


def payload(message: Message) -> object:
    headline = _run(message.headline) | {"weight": "Bolder", "color": _COLOURS[message.tone]}
    card = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "msteams": {"width": "Full"},
        "body": [_block(message.subject, headline), *map(_block, message.lines)],
        "actions": [{"type": "Action.OpenUrl", "title": LINK_TEXT, "url": message.url}]
        if message.url
        else [],
    }
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _block(line: Line, *first: dict[str, str]) -> dict[str, object]:
    """Unlike a TextBlock, it reads no Markdown."""
    return {"type": "RichTextBlock", "spacing": "Small", "inlines": [*first, *map(_run, line)]}


def _run(text: str) -> dict[str, str]:
    if not isinstance(text, Quote):
        return {"type": "TextRun", "text": text}
    # It does still expand {{DATE(...)}} and {{TIME(...)}}.
    plain = text.replace("{{DATE", "{{ DATE").replace("{{TIME", "{{ TIME")
    return {"type": "TextRun", "text": plain, "fontType": "Monospace"}
