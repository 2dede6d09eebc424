"""Reads what goes into an agent's system prompt: its instructions, the project's, its skills and its memory."""

import os
from typing import NamedTuple

from roost.builtin.memory.files import copy_for_isolated_agent, read_memory
from roost.core.approval import Places
from roost.core.names import MAIN_CHAT
from roost.core.resolved_spec import ResolvedSpec
from roost.core.spec import Spec
from roost.home.agent.instructions import read_instructions
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.skills import Skill, find_skills
from roost.home.agent.workspace_files import SOUL, USER, read_documents, with_workspace_skills
from roost.home.files import misnamed, read_prompt
from roost.home.layout import AgentFiles, Home


class PromptInputs(NamedTuple):
    """The texts that a system prompt is built from, and the warnings from reading them."""

    instructions: str | None
    persona: dict[str, str]  # SOUL.md and USER.md, by path
    project: dict[str, str]  # by path, from the repository's top down
    skills: list[Skill]
    memory: str
    has_heartbeat: bool  # whose results go to this chat's person
    warnings: tuple[str, ...]


def read_prompt_inputs(home: Home, files: AgentFiles, resolved: ResolvedSpec, chat: str) -> PromptInputs:
    """Blocks."""
    spec = resolved.spec
    last_good = LastGoodCopy(files.kept)
    instructions = read_prompt(spec.system_prompt_file) if spec.system_prompt_file else spec.system_prompt
    if instructions is None and os.path.lexists(files.prompt):
        instructions = last_good.load(files.prompt, str.strip)
    skills = with_workspace_skills(resolved, _skill_places(home, files, spec), last_good)
    # A child may be working for any of its parent's chats.
    knows_the_owner = spec.memory_of(chat) == MAIN_CHAT and not resolved.parents_data
    persona = read_documents(resolved, [SOUL, USER] if knows_the_owner else [SOUL], last_good.warnings)
    project = read_instructions(home, resolved, last_good.warnings)
    try:
        memory = "" if spec.memory == "off" else read_memory(files)
    except ValueError as error:
        memory = ""
        last_good.warnings.append(f"{error}; it is left out")
    shared, own = (home.mcp_config, home.skills, home.tools), (files.mcp_config, files.skills, files.tools)
    last_good.warnings += misnamed(*shared, *own, files.prompt, files.memory, files.history)
    if spec.isolated and spec.memory != "off":
        copy_for_isolated_agent(files)
    has_heartbeat = bool(spec.heartbeat) and spec.is_owners(chat)
    return PromptInputs(instructions, persona, project, skills, memory, has_heartbeat, tuple(last_good.warnings))


def places_of(home: Home, files: AgentFiles, spec: Spec) -> Places:
    """Returns the paths that the approval rules treat specially for this agent. Blocks."""
    found = find_skills(_skill_places(home, files, spec), LastGoodCopy(files.kept))
    skills = [os.path.dirname(skill.path) for skill in found]
    configured = [] if spec.mcp_file is None else [spec.mcp_file]
    memory, history = ([], []) if spec.memory == "off" else ([files.memory], [files.history])
    return Places(
        spec.dir or "",
        home.path,
        isolated=spec.isolated,
        readable=(files.outputs, *memory, *history, *skills),
        editable=memory,
        creatable=() if os.path.lexists(files.memory) else memory,  # to replace it could undo a person's edit
        guarded=[os.path.realpath(path) for path in (files.mcp_config, files.tools, *configured, *spec.tool_files)],
    )


def _skill_places(home: Home, files: AgentFiles, spec: Spec) -> list[str]:
    return [home.skills, files.skills, *spec.skills]
