"""Chat without a terminal: a message for each line."""

import io
import sys
from collections.abc import Iterator
from typing import cast

from roost.cli.chat.local_commands import attachable, local_command
from roost.cli.render import output
from roost.cli.render.receipts import print_outcome
from roost.cli.render.rewinds import describe
from roost.client.blocking import Fleet
from roost.core import limits, text
from roost.core.errors import RoostError


def converse(fleet: Fleet, name: str, chat: str) -> int:
    """Send each line and print its reply. Stop at the first that does not end ok, since later ones may rely on it."""
    attached: list[str] = []
    for line in _lines():
        match local_command(line):
            case ("/exit", _):
                break
            case ("/undo", _):
                rewind = fleet.rewind(name, chat=chat)
                output.remark("\n".join(describe(rewind)))
                output.warn(rewind.warnings)
            case ("/attach", path):
                attached.append(attachable(path, attached))
            case _ if line.strip():
                (receipt,) = fleet.wait(fleet.send(name, line, chat=chat, attach=attached).id)
                attached.clear()
                code = print_outcome(fleet, receipt, as_json=False)
                if receipt.ended:
                    fleet.messages(name, chat=chat, last=fleet.agent(name).queued + 1)  # marks it read
                if code != output.OK:
                    return code
    return output.OK


def _lines() -> Iterator[str]:
    source = cast(io.BufferedReader, sys.stdin.buffer)
    mark, encoding = text.sniff(source.peek(4)[:4], whole=False) or (b"", "")
    source.read(len(mark))
    # With no byte order mark, each line's encoding is detected by itself. Latin-1 splits lines and keeps their bytes.
    lines = io.TextIOWrapper(source, encoding if mark else "latin-1")
    try:
        while line := lines.readline(limits.MESSAGE_BYTES + 1):
            limits.check_message_size(len(line := line.removesuffix("\n")))
            yield line if mark else text.decode(line.encode("latin-1"))
    except ValueError:
        raise RoostError("invalid_input", "standard input is not text; convert it to UTF-8") from None
