"""Builds the text of a Telegram message. With entities and no parse_mode, nothing in the text is markup."""

import re
from collections.abc import Iterator
from typing import Any

from roost.channels.protocol import Block, Post, Run, utf16_units

_MAX_ENTITIES = 100  # Telegram ignores the rest
_ENTITIES = {"bold": "bold", "italic": "italic", "strike": "strikethrough", "quote": "blockquote", "code": "pre"}
# Telegram finds mentions, commands and links into its own app even in plain text, but not inside code.
_ACTIVE = re.compile(r"((?<!\w)@\w+|(?<![\w/<>])/\w+(?![\w/])|\b(?i:tg|ton|tonsite)://\S+)", re.ASCII)
_WEB_URL = re.compile(r"(?i)https?://[\w-]+(\.[\w-]+)+(:\d+)?([/?#].*)?")  # it refuses others, such as localhost

_Entity = dict[str, Any]


def content_of(post: Post) -> dict[str, Any]:
    """Return the fields that sendMessage and editMessageText have in common."""
    unformatted = Block("text", (Run(post.text),))
    tail = Block("code", (Run(post.exact),)), Block("text", (Run(post.footer),))
    # Each choice needs fewer entities than the one before. The last leaves no mention out, however many there are.
    for blocks in (post.blocks or (unformatted,), (unformatted,), (Block("code", unformatted.runs),)):
        text, entities = _laid_out([block for block in (*blocks, *tail) if block.runs[0].text])
        if len(entities) <= _MAX_ENTITIES:
            break
    buttons = [{"text": button.title(), "callback_data": f"{button}:{post.request}"} for button in post.buttons]
    return {
        "text": text,
        "entities": entities,
        "link_preview_options": {"is_disabled": True},  # or Telegram would fetch any URL that a model writes
        "reply_markup": {"inline_keyboard": [buttons] if buttons else []},
    }


def _laid_out(blocks: list[Block]) -> tuple[str, list[_Entity]]:
    texts = ["".join(run.text for run in block.runs) for block in blocks]
    entities: list[_Entity] = []
    offset = 0
    for block, text in zip(blocks, texts, strict=True):
        if block.kind != "text":
            language = {"language": block.language} if block.language else {}
            entities.append(_entity(_ENTITIES[block.kind], offset, text) | language)
        for run in block.runs:
            entities += _entities_of(run, offset) if block.kind != "code" else ()
            offset += utf16_units(run.text)
        offset += 1
    return "\n".join(texts), entities


def _entities_of(run: Run, offset: int) -> Iterator[_Entity]:
    """Yield a run's entities. Code may overlap no other style, and no link."""
    is_link = bool(_WEB_URL.fullmatch(run.url))
    if is_link:
        yield _entity("text_link", offset, run.text) | {"url": run.url}
    elif "code" in run.styles:
        yield _entity("code", offset, run.text)
        return
    parts = [run.text] if is_link else _ACTIVE.split(run.text)
    for number, part in enumerate(parts):
        if number % 2:
            yield _entity("code", offset, part)
        elif part:
            yield from (_entity(_ENTITIES[style], offset, part) for style in run.styles if style != "code")
        offset += utf16_units(part)


def _entity(kind: str, offset: int, text: str) -> _Entity:
    return {"type": kind, "offset": offset, "length": utf16_units(text)}
