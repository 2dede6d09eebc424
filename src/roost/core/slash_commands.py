"""Slash commands: messages that Roost handles itself and does not pass to the agent."""

COMMANDS = {
    "/new": "Put this conversation into memory, and start afresh",
    "/stop": "Cancel what this chat is working on",
    "/status": "Show what the agent is doing, and what it has cost",
    "/model": "Show the agent's model, or change it with /model PROVIDER:MODEL",
    "/memory": "Show what the agent remembers in this chat",
    "/cost": "Show what this chat and the agent have cost",
    "/help": "List these commands",
}
_WITH_AN_ARGUMENT = ("/model",)


def command_in(text: str, *, hosted: bool) -> str | None:
    """Return the command that `text` is, if any. A hosted program has its own commands, but for /stop."""
    command, *arguments = (text.lower().split() if len(text) < 300 else None) or [""]
    is_known = command in (("/stop",) if hosted else COMMANDS)
    return command if is_known and len(arguments) <= (command in _WITH_AN_ARGUMENT) else None
