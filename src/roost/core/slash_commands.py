"""Messages that are for Roost, not for the agent."""

COMMANDS = {
    "/new": "Put this conversation into memory, and start afresh",
    "/stop": "Cancel what this chat is working on",
    "/status": "Show what the agent is doing, and what it has cost",
    "/help": "List these commands",
}


def command_in(text: str, *, hosted: bool) -> str | None:
    """Coding CLIs have a /new, /status and /help of their own."""
    word = text.strip().lower() if len(text) < 100 else ""
    return word if word in (("/stop",) if hosted else COMMANDS) else None
