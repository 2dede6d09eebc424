"""Serves a folder's Python tools, one JSON line at a time: python -m roost.worker.extensions.runner FOLDER."""

import json
import os
import sys
import traceback
from typing import Any

import msgspec

from roost.core import limits
from roost.core.limits import MIB
from roost.core.pinned import FOLDERS_VARIABLE
from roost.worker.extensions.runner.function import FunctionTool, InvalidTool, functions_of
from roost.worker.extensions.runner.modules import ToolImporter
from roost.worker.packages import put_packages_first


class ToolRunner:
    """Answers requests to load a tool file or to call a tool."""

    def __init__(self, folder: str) -> None:
        self._modules = ToolImporter(folder)
        self._functions: dict[str, dict[str, FunctionTool]] = {}

    def answer(self, question: dict[str, Any]) -> bytes:
        path = question["path"]
        try:
            if "tool" in question:
                answer = self._functions[path][question["tool"]].call(question["arguments"])
            else:
                with self._modules.loading(path, question["pinned"]) as module:
                    self._functions[path] = functions_of(module)
                offers = [function.offer for function in self._functions[path].values()]
                answer = {"ok": True, "offers": msgspec.to_builtins(offers)}
        except BaseException as error:  # sys.exit included
            answer = {"ok": False, "text": self._describe(error, "" if "tool" in question else path)}
        envelope = {"jsonrpc": "2.0", "imported": self._modules.take_imported()}
        if len(line := json.dumps(answer | envelope)) > limits.PYTHON_RESULT_BYTES:
            max_mib = limits.PYTHON_RESULT_BYTES // MIB
            problem = f"its result is over the limit of {max_mib} MiB; have it write a file instead"
            line = json.dumps({"ok": False, "text": problem} | envelope)
        return line.encode() + b"\n"

    def _describe(self, error: BaseException, loading: str) -> str:
        """Describe an error, with its innermost place in the user's files. The caller names the file `loading`."""
        if isinstance(error, InvalidTool):
            return str(error)
        places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
        said = traceback.format_exception_only(error)[-1].strip()
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        own = [place for place in places if self._modules.has_read(place[0])]
        if not own:
            return getattr(error, "strerror", None) or said[:2000]
        file, line = own[-1]
        if not loading:
            return f"{file}: line {line}: {said}"
        place = f"line {line}" if file == loading else f"line {line} of {file}"
        return f"{place}: {said[:2000]}"


def main() -> None:
    # The pipes move out of the way, so that a tool which prints or reads cannot disturb them.
    questions, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    os.register_at_fork(after_in_child=lambda: os.dup2(2, answers.fileno(), inheritable=False))
    put_packages_first()
    runner = ToolRunner(sys.argv.pop())
    sys.path += filter(None, os.environ.get(FOLDERS_VARIABLE, "").split(":"))
    for line in questions:
        answers.write(runner.answer(json.loads(line)))
        answers.flush()


if __name__ == "__main__":
    main()
