"""The commands that are answered on the spot, ahead of the queue. /new takes its turn, and is the driver's."""

from roost.core import events as e
from roost.core.slash_commands import COMMANDS
from roost.core.views import AgentInfo
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import endings, lookup, posting

_HELP = "\n".join(f"- {name}: {meaning}" for name, meaning in COMMANDS.items())


def answer(db: Transaction, chat: Subject, queued: e.MessageQueued, status: str) -> str:
    """Answer a slash command at once, and return its id. It is stored as a message, so that it has a receipt."""
    if queued.command == "/stop":
        reply = _stop(db, chat)
    elif queued.command == "/status":
        reply = status
    else:
        reply = _HELP
    message = lookup.message(db, posting.post(db, chat, queued))
    endings.end(db, message, e.MessageEnded("ok", reply))
    return message.id


def _stop(db: Transaction, chat: Subject) -> str:
    open_messages = [message for message in db.open_messages(chat.agent_id) if message.chat == chat.chat]
    # With nothing running yet, the person means the message that is about to.
    chosen = [message for message in open_messages if message.status == "running"] or open_messages[:1]
    for message in chosen:
        endings.cancel(db, message.id, "stopped with /stop")
    if not chosen:
        return "There was nothing to stop."
    left = len(open_messages) - len(chosen)
    return f"Stopped. {left} queued {'message goes' if left == 1 else 'messages go'} on." if left else "Stopped."


def status_of(agent: AgentInfo) -> str:
    known = agent.input_tokens is not None
    about = "about " if agent.estimated_usd else ""
    lines = {
        "model": agent.model,
        "doing": agent.activity,
        "waiting on": agent.waiting_on,
        "queued": agent.queued or None,
        "last outcome": agent.outcome,
        "failure": agent.error,
        "tokens": f"{agent.input_tokens:,} in, {agent.output_tokens:,} out" if known else "unknown",
        "cost": "unknown" if agent.cost_usd is None else f"{about}${agent.cost_usd:.4f}",
        "warnings": "; ".join(agent.warnings) or None,
    }
    details = (f"- {label}: {value}" for label, value in lines.items() if value is not None)
    reason = f" ({agent.reason})" if agent.reason else ""
    return "\n".join([f"{agent.name} is {agent.state}{reason}", *details])
