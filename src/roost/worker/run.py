"""Runs one job with the tool that it names."""

import asyncio
import contextlib
import os
import shutil
import sys
from collections.abc import Sequence
from functools import partial

import msgspec

from roost.core import environ
from roost.core.jobs import GIT_JOB, LOAD_JOB, Basis, Job, Result, output_file, replaced_file
from roost.core.text import encodable
from roost.core.tools import TOOLS, EditFile, Exec, FileTool, Glob, Grep, ListDir, ReadFile, WriteFile
from roost.worker import editing, reading
from roost.worker.children import Children
from roost.worker.command import finish_in_a_thread, run_command
from roost.worker.output import Output
from roost.worker.tags import PLAN_TAG
from roost.worker.textfile import ToolError

# Nobody is at a terminal, so nothing may wait for one.
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


async def run_job(job: Job, outputs: str, children: Children) -> Result:
    if job.tool == GIT_JOB:
        with contextlib.closing(Output(output_file(outputs, job.id))) as output:
            return await _run_helper("roost.workspaces.inside", job.arguments["folders"], job, output, children)
    tool = None if job.tool == LOAD_JOB else msgspec.convert(job.arguments, TOOLS[job.tool])
    output = Output(output_file(outputs, job.id))
    try:
        if tool is None:
            files = await asyncio.to_thread(reading.load_files, map(_located, job.arguments["paths"]))
            return Result(job.id, True, "", files=files)
        if isinstance(tool, FileTool) and PLAN_TAG in os.environ:
            tool = msgspec.structs.replace(tool, path=await asyncio.to_thread(_located, tool.path))
        if isinstance(tool, Exec):
            env = {"PATH": os.defpath, **_UNATTENDED, **job.env}
            shell = shutil.which("bash", path=env["PATH"]) or "/bin/sh"
            return await run_command([shell, "-c", tool.command], job, env, output, children)
        if isinstance(tool, Grep | Glob):
            # In a process of its own, because a regular expression can run for ever and a thread cannot be killed.
            arguments = job.dir, job.tool, msgspec.json.encode(tool).decode()
            return await _run_helper("roost.worker.search", arguments, job, output, children)
        assert isinstance(tool, ReadFile | WriteFile | EditFile | ListDir)
        work = partial(_run_file_tool, tool, job, replaced_file(outputs, job.id))
        return await (asyncio.to_thread(work) if tool.effect == "read" else finish_in_a_thread(work))
    except (ToolError, ValueError) as error:
        return Result(job.id, False, encodable(str(error)))
    except OSError as error:
        return Result(job.id, False, encodable(f"{error.strerror}: {error.filename or getattr(tool, 'path', '')}"))
    finally:
        output.close()


def _located(path: str) -> str:
    """Resolve an isolated agent's path, which the supervisor could not."""
    return os.path.realpath(path) if PLAN_TAG in os.environ and "\0" not in path else path


async def _run_helper(module: str, arguments: Sequence[str], job: Job, output: Output, children: Children) -> Result:
    argv = [sys.executable, "-P", "-m", module, *arguments]
    elsewhere, env = msgspec.structs.replace(job, dir="/"), environ.for_helper(job.env, os.environ)
    return await run_command(argv, elsewhere, env, output, children, show_exit=False)


def _run_file_tool(tool: ReadFile | WriteFile | EditFile | ListDir, job: Job, backup: str) -> Result:
    reading.check_unmoved(tool.path)
    basis = job.basis or Basis()
    match tool:
        case ReadFile():
            text, seen = reading.read_file(tool, job.timeout)
        case ListDir():
            return Result(job.id, True, encodable(reading.list_dir(tool)))
        case WriteFile():
            text, seen = editing.write_file(tool, basis, backup)
        case EditFile():
            text, seen = editing.edit_file(tool, basis)
    return Result(job.id, True, encodable(text), seen=seen)
