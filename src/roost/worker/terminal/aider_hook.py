"""Tells Roost how a model call of Aider ended: python -I -S aider_hook.py HISTORY EVENTS HOOK.

Aider runs it when it first wants input after a call. It says nothing of that call, so this reads its chat history, and
the tokens from its log of events. It must import nothing from Roost.
"""

import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

# The history is Markdown. Aider ends the user's lines and its own notes with two spaces, but not the lines of a reply.
_PROMPT = re.compile(r"^#### .*  \n", re.MULTILINE)
_NOTE = re.compile(r"^>(?: .*)?  \n", re.MULTILINE)
_FIRST_NOTES = re.compile(r"\A(?:>.*?  \n)*", re.DOTALL)  # one may have several lines; a reply begins with a blank one
_ANSWERED = re.compile(r"^> Tokens: .* received\..*  \n", re.MULTILINE)
_INTERRUPTED = re.compile(r"^> \^C again to exit  $", re.MULTILINE)
_TOO_LONG = re.compile(r"^> Model .* has hit a token limit!  $", re.MULTILINE)
_ERROR = re.compile(r"^> ((?:litellm\.\w+:|Traceback \(most recent call last\):).*)  $", re.MULTILINE)
_MODEL = re.compile(r"^> (?:Main model|Model): (?:\S+/)?(\S+) with .*  $", re.MULTILINE)
# It prints the class of an error, and not its HTTP status.
_CODES = {
    "litellm.BadRequestError": "status 400",
    "litellm.AuthenticationError": "status 401",
    "litellm.NotFoundError": "status 404",
    "litellm.RateLimitError": "status 429",
    "litellm.BadGatewayError": "status 502",
    "litellm.ServiceUnavailableError": "status 503",
}


def ending(history: str) -> dict[str, Any] | None:
    """Return the hook event for the last call in a chat history, or None if that call has yet to be made."""
    *answered, rest = _ANSWERED.split(_PROMPT.split(history)[-1])
    if _INTERRUPTED.search(rest):
        return {"hook_event_name": "Interrupt"}
    if _TOO_LONG.search(rest):
        partial = _reply_in(rest)
        said = "it reached its limit of output tokens" if partial else "the conversation no longer fits in its context"
        failure = {"last_assistant_message": said, "error": "reason: max_output_tokens" if partial else None}
        return {"hook_event_name": "StopFailure", "partial_reply": partial, **failure}
    if errors := _ERROR.findall(rest):
        code = _CODES.get(errors[-1].partition(":")[0])
        return {"hook_event_name": "StopFailure", "last_assistant_message": errors[-1], "error": code}
    return {"hook_event_name": "Stop", "last_assistant_message": _reply_in(answered[-1])} if answered else None


def usage(history: str, events: str) -> dict[str, Any]:
    """Return the hook's fields for the tokens of every answered call since the last prompt."""
    answered = len(_ANSWERED.findall(_PROMPT.split(history)[-1]))  # it asks again by itself if an edit does not apply
    sent = [json.loads(line)["properties"] for line in events.splitlines() if '"message_send"' in line]
    calls = list(enumerate(sent))[-answered:] if answered else []
    model = next(reversed(_MODEL.findall(history)), None)  # the log hides the names of most models
    counts = {str(number): (call["prompt_tokens"], call["completion_tokens"], 0, 0) for number, call in calls}
    return {"usage": counts, "models": dict.fromkeys(counts, model)}


def _reply_in(text: str) -> str:
    """Return the text without the notes before and after it. One in its midst is a quotation."""
    lines = _FIRST_NOTES.sub("", text).splitlines(keepends=True)
    while lines and _NOTE.fullmatch(lines[-1]):
        lines.pop()
    return "".join(lines).strip()


def _read(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8", errors="replace")
    except OSError:
        return ""


def main(history_path: str, events_path: str, hook: str) -> None:
    history = _read(history_path)
    events = [{"hook_event_name": "UserPromptSubmit", "session_id": history_path}]
    if ended := ending(history):
        events.append(ended | usage(history, _read(events_path)))
    for event in events:
        subprocess.run(["/bin/sh", "-c", hook], input=json.dumps(event).encode(), check=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
