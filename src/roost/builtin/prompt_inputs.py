"""Reads what goes into an agent's system prompt: its instructions, the project's, its skills and its memory."""

import os
from typing import NamedTuple

from roost.builtin.memory.files import copy_for_isolated_agent, read_memory
from roost.core.approval import Places
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.home.agent.instructions import read_instructions
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.skills import Skill, find_skills
from roost.home.files import misnamed, read_prompt
from roost.home.layout import AgentFiles, Home


class PromptInputs(NamedTuple):
    """The texts that a system prompt is built from, and the warnings from reading them."""

    instructions: str | None
    project: dict[str, str]  # by path, from the repository's top down
    skills: list[Skill]
    memory: str
    warnings: tuple[str, ...]


def read_prompt_inputs(home: Home, files: AgentFiles, resolved: ResolvedSpec) -> PromptInputs:
    """Blocks."""
    spec = resolved.spec
    last_good = LastGoodCopy(files.kept)
    instructions = read_prompt(spec.system_prompt_file) if spec.system_prompt_file else spec.system_prompt
    if instructions is None and os.path.lexists(files.prompt):
        instructions = last_good.load(files.prompt, str.strip)
    skills = _skills(home, files, spec, last_good)
    project = read_instructions(home, resolved, last_good.warnings)
    try:
        memory = read_memory(files)
    except ValueError as error:
        memory = ""
        last_good.warnings.append(f"{error}; it is left out")
    shared, own = (home.mcp_config, home.skills, home.tools), (files.mcp_config, files.skills, files.tools)
    last_good.warnings += misnamed(*shared, *own, files.prompt, files.memory, files.history)
    if spec.isolated:
        copy_for_isolated_agent(files)
    return PromptInputs(instructions, project, skills, memory, tuple(last_good.warnings))


def places_of(home: Home, files: AgentFiles, spec: Spec) -> Places:
    """Returns the paths that the approval rules treat specially for this agent. Blocks."""
    skills = [os.path.dirname(skill.path) for skill in _skills(home, files, spec, LastGoodCopy(files.kept))]
    configured = [] if spec.mcp_file is None else [spec.mcp_file]
    return Places(
        spec.dir or "",
        home.path,
        isolated=spec.isolated,
        readable=(files.outputs, files.memory, files.history, *skills),
        editable=(files.memory,),
        creatable=() if os.path.lexists(files.memory) else (files.memory,),  # to replace it could undo a person's edit
        guarded=[os.path.realpath(path) for path in (files.mcp_config, files.tools, *configured, *spec.tool_files)],
    )


def _skills(home: Home, files: AgentFiles, spec: Spec, last_good: LastGoodCopy) -> list[Skill]:
    return find_skills([home.skills, files.skills, *spec.skills], last_good)
