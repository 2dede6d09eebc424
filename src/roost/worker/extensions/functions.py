"""The worker's Python tools. Each folder has an interpreter of its own, so that two may both have a `helpers.py`."""

import asyncio
import base64
import os

from roost.core.extensions import CallFunction, ExtensionFinding, ExtensionFindings, LoadFiles
from roost.core.jobs import Job
from roost.worker.children import Children
from roost.worker.extensions.interpreter import Interpreter
from roost.worker.extensions.outcome import Failed, Outcome


class Functions:
    """The worker's Python tools. Each folder has its own interpreter, so that two may both have a `helpers.py`."""

    def __init__(self, children: Children) -> None:
        self._children = children
        self._interpreters: list[Interpreter] = []
        self._surveying = asyncio.Lock()

    async def load(self, request: LoadFiles, job: Job) -> ExtensionFindings:
        folders: dict[str, list[str]] = {}
        for path in request.paths:
            folders.setdefault(os.path.dirname(path), []).append(path)
        async with self._surveying:
            current = {}
            for each in list(self._interpreters):
                wanted = each.folder in folders and each.folder not in current and each.serves(each.folder, job)
                if wanted and await each.is_current(folders[each.folder]):
                    current[each.folder] = each
                else:
                    self._interpreters.remove(each)
                    await each.retire()
            findings: dict[str, ExtensionFinding] = {}
            texts: dict[str, str] = {}
            for folder, paths in folders.items():
                interpreter = current.get(folder) or self._new(folder, job)
                for path in paths:
                    findings[path] = await _load(interpreter, path, request.working)
                    texts |= interpreter.texts
        return ExtensionFindings(tuple(findings[path] for path in request.paths), texts)

    async def call(self, request: CallFunction, job: Job) -> Outcome:
        folder = os.path.dirname(request.path)
        fitting = (each for each in self._interpreters if each.serves(folder, job) and each.agrees_with(request.texts))
        answer = await (next(fitting, None) or self._new(folder, job)).call(request)
        return Outcome(answer["ok"], answer["text"], tuple(map(base64.b64decode, answer.get("images", ()))))

    def _new(self, folder: str, job: Job) -> Interpreter:
        self._interpreters.append(Interpreter(folder, job, self._children))
        return self._interpreters[-1]


async def _load(interpreter: Interpreter, path: str, working: dict[str, str]) -> ExtensionFinding:
    """Load one tool file, falling back on its last working version."""
    try:
        return ExtensionFinding(path, True, await interpreter.load(path, {}))
    except Failed as failure:
        problem = f"{path}: {failure}"
    try:
        if path in working:
            offers = await interpreter.load(path, working)
            return ExtensionFinding(path, True, offers, (f"{problem}; its last working version is used",))
    except Failed:
        pass
    return ExtensionFinding(path, False, problems=(f"{problem}; it is left out",))
