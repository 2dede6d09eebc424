"""Chat without a terminal: a message for each line."""

import io
import sys
from collections.abc import Iterator
from typing import cast

from roost.cli import output
from roost.cli.chat.local import attachable, local_command
from roost.cli.receipts import conclude
from roost.client.blocking import Fleet
from roost.core import limits
from roost.core.errors import RoostError
from roost.core.text import sniff


def converse(fleet: Fleet, name: str, chat: str) -> int:
    """Stops at the first message that does not end ok, since later lines may count on it."""
    attached: list[str] = []
    for line in _lines():
        match local_command(line):
            case ("/exit", _):
                break
            case ("/attach", path):
                attached.append(attachable(path, attached))
            case _ if line.strip():
                (receipt,) = fleet.wait(fleet.send(name, line, chat=chat, attach=attached).id)
                attached.clear()
                code = conclude(fleet, receipt, as_json=False)
                if receipt.ended:
                    fleet.messages(name, chat=chat, last=fleet.agent(name).queued + 1)  # marks it read
                if code != output.OK:
                    return code
    return output.OK


def _lines() -> Iterator[str]:
    source = cast(io.BufferedReader, sys.stdin.buffer)
    mark, encoding = sniff(source.peek(4)[:4], whole=False) or (b"", "")
    source.read(len(mark))
    text = io.TextIOWrapper(source, encoding if mark else "utf-8")
    try:
        while line := text.readline(limits.MESSAGE_BYTES + 1):
            yield line.removesuffix("\n")
    except UnicodeError:
        raise RoostError("invalid_input", "standard input is not UTF-8 text; convert it first") from None
