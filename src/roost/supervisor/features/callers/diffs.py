"""The diff of a request, as far as a caller may see it."""

import re
from itertools import islice

from roost.core import approval
from roost.core.events import RequestOpened
from roost.core.text import has_diff
from roost.core.tools import Exec, ReadFile
from roost.store.queries import Queries
from roost.supervisor.log import lookup

_TITLE = re.compile(r"^(write_file|edit_file|delete|move) (/.*?)(?: \([^(\n]*\))?$", re.MULTILINE)
_REQUESTS_SEARCHED = 100
_WITHHELD = "[Its lines are left out, since the agent has no leave to read this file. `roost requests` shows them.]"


def diff_for_a_caller(db: Queries, request_id: str, home: str) -> str:
    """Return a request's diff, with the lines of only those files that the agent may read.

    Otherwise a caller could read any file, by having its agent ask to empty it.
    """
    request = db.request(request_id)
    if not (request and request.kind == "approval" and request.tool != Exec.name and has_diff(request.text)):
        return ""
    agent = lookup.agent(db, request.agent)
    spec, reads = agent.resolved.spec, []
    for event in islice(db.events_backwards(agent.id, None, [RequestOpened]), _REQUESTS_SEARCHED):
        if isinstance(asked := event.payload, RequestOpened) and asked.tool == ReadFile.name and asked.pattern:
            read = db.request(asked.request)
            if read and read.status == "approved":
                reads.append(asked.pattern)
    places = approval.Places(spec.dir or "", home)

    def may_see(title: re.Match[str]) -> bool:
        verdict = approval.judge(ReadFile(title[2]), mode=spec.approval, allow=[*spec.allow, *reads], places=places)
        is_new_file = "(new file, " in title[0][title.end(2) - title.start() :]
        return is_new_file or (verdict == "allow" and title[1] != "move")

    titles = list(_TITLE.finditer(request.text))
    ends = [*(title.start() - 1 for title in titles[1:]), None]
    return "\n".join(
        request.text[title.start() : end] if may_see(title) else f"{title[0]}\n{_WITHHELD}"
        for title, end in zip(titles, ends, strict=False)
    )
