"""A program that sends one notification through Apprise, which is too large and too slow for the supervisor.

It reads a URL, a title and a body as a JSON list, so that the URL is in no command line. It prints why it failed, or
nothing.
"""

import json
import logging
import re
import sys
from urllib.parse import unquote

from roost.core.environ import KEY_MASK

# Some services alert people by these, even in plain text.
_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all|room)\b)|<@", re.IGNORECASE)


def send(url: str, title: str, body: str) -> str:
    import apprise

    with apprise.LogCapture(level=logging.WARNING, fmt="%(message)s") as log:
        if service := apprise.Apprise.instantiate(url):
            if service.overflow_mode == apprise.OverflowMode.UPSTREAM:  # a service would refuse a long one for ever
                service.overflow_mode = apprise.OverflowMode.TRUNCATE
            service.optional = False  # or a failure would count as sent
            title, body = (_MENTION.sub("\\g<0>\u200b", text) for text in (title, body))
            if apprise.Apprise(service).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
                return ""
        reason = without_parts_of(url, " ".join(log.getvalue().splitlines()[:2]))
    if service:
        return f"Apprise could not deliver it: {reason or 'it gave no reason'}"
    return f"Apprise does not accept the URL; compare it with Apprise's page for that service. It said: {reason}"


def without_parts_of(url: str, text: str) -> str:
    """Mask every part of a URL but its scheme, since a token may be in any, and Apprise may repeat one by itself."""
    rest = url.partition("://")[2] or url
    parts = {part for form in (rest, unquote(rest)) for part in re.split(r"[/:@?&=#,;\s]", form) if len(part) > 3}
    longest_first = sorted(map(re.escape, parts), key=len, reverse=True)
    return re.sub("|".join(longest_first), KEY_MASK, text, flags=re.IGNORECASE) if parts else text


if __name__ == "__main__":
    request = json.load(sys.stdin.buffer)
    answer, sys.stdout = sys.stdout, sys.stderr  # whatever a library prints is not the answer
    try:
        problem = send(*request)
    except Exception as error:
        problem = without_parts_of(request[0], f"Apprise crashed ({type(error).__name__}: {error})")
    answer.buffer.write(problem.encode(errors="replace"))
