"""Slash commands: messages that Roost handles itself and does not pass to the agent."""

COMMANDS = {
    "/new": "Put this conversation into memory, and start afresh",
    "/stop": "Cancel what this chat is working on",
    "/status": "Show what the agent is doing, and what it has cost",
    "/help": "List these commands",
}


def command_in(text: str, *, hosted: bool) -> str | None:
    """Return the command that `text` is, if any. A hosted program has its own /new, /status and /help."""
    word = text.strip().lower() if len(text) < 100 else ""
    return word if word in (("/stop",) if hosted else COMMANDS) else None
