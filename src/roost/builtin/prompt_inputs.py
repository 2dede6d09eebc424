"""Reads what an agent is to know before it begins: its instructions, the project's, its skills and its memory."""

import os
from typing import NamedTuple

from roost.builtin.memory.files import read_memory, show_in_isolation
from roost.core.approval import Places
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.home.agent.instructions import read_instructions
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.skills import Skill, find_skills
from roost.home.files import misnamed, read_prompt
from roost.home.layout import AgentFiles, Home


class PromptInputs(NamedTuple):
    instructions: str | None
    project: dict[str, str]  # by path, from the repository's top down
    skills: list[Skill]
    memory: str
    warnings: tuple[str, ...]


def read_briefing(home: Home, files: AgentFiles, resolved: ResolvedSpec) -> PromptInputs:
    """Blocks."""
    spec = resolved.spec
    kept = LastGoodCopy(files.kept)
    instructions = read_prompt(spec.system_prompt_file) if spec.system_prompt_file else spec.system_prompt
    if instructions is None and os.path.lexists(files.prompt):
        instructions = kept.load(files.prompt, str.strip)
    skills, memory = _skills(home, files, spec, kept), ""
    project = read_instructions(home, resolved, kept.warnings)
    try:
        memory = read_memory(files)
    except ValueError as error:
        kept.warnings.append(f"{error}; it is left out")
    shared, own = (home.mcp_config, home.skills, home.tools), (files.mcp_config, files.skills, files.tools)
    kept.warnings += misnamed(*shared, *own, files.prompt, files.memory, files.history)
    if spec.isolated:
        show_in_isolation(files)
    return PromptInputs(instructions, project, skills, memory, tuple(kept.warnings))


def places_of(home: Home, files: AgentFiles, spec: Spec) -> Places:
    """Blocks."""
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


def _skills(home: Home, files: AgentFiles, spec: Spec, kept: LastGoodCopy) -> list[Skill]:
    return find_skills([home.skills, files.skills, *spec.skills], kept)
