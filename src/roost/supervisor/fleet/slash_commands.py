"""The commands that are answered on the spot, ahead of the queue. /new takes its turn, and is the driver's."""

from roost.core import events as e
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import MAIN_CHAT
from roost.core.slash_commands import COMMANDS, command_in
from roost.core.spec import Spec
from roost.core.views import AgentInfo
from roost.credentials.keys import Keyring
from roost.store.ledger import Ledger, today
from roost.store.queries import Queries
from roost.store.rows import AgentRow
from roost.store.store import Store
from roost.store.transaction import Subject, Transaction
from roost.supervisor.fleet.agents import Agents
from roost.supervisor.fleet.status import Statuses
from roost.supervisor.log import endings, lookup, posting
from roost.supervisor.log.set_aside import is_in_a_chat_app

_HELP = "\n".join(f"- {name}: {meaning}" for name, meaning in COMMANDS.items())


class SlashCommands:
    """Works out the replies to the commands that need more than the commit that logs them."""

    def __init__(self, store: Store, keyring: Keyring, statuses: Statuses, agents: Agents) -> None:
        self._store = store
        self._keyring = keyring
        self._statuses = statuses
        self._agents = agents

    async def reply_to(
        self, agent: AgentRow, chat: str, text: str, environ: Environ | None, *, may_change: bool
    ) -> str | None:
        """Return the reply, if the text is such a command. A change of model is made here, and is safe to repeat."""
        match command_in(text, hosted=agent.kind_traits.runs_in_worker), text.split(maxsplit=2)[1:]:
            case "/status", _:
                return _status_of(await self._statuses.agent(agent.name), agent.resolved.spec, chat)
            case "/memory", _:
                return await self._memory(agent, chat)
            case "/cost", _:
                return await self._store.read(lambda db: _costs(db, agent, chat))
            case "/model", [model]:
                return await self._change_model(agent, chat, model, environ, may_change=may_change)
            case "/model", _:
                spec = agent.resolved.spec
                fallback = f", and else {', '.join(spec.fallback)}" if spec.fallback else ""
                return f"{agent.name} uses {spec.model}{fallback}."
        return None

    async def _memory(self, agent: AgentRow, chat: str) -> str:
        if agent.resolved.spec.memory == "off":
            return f"{agent.name} keeps no memory."
        found = await self._agents.memory(agent.name, chat)
        where = f"\n\nIt is in {found.dir}/MEMORY.md" if agent.resolved.spec.is_owners(chat) else ""
        return f"{found.memory or 'Nothing is in its memory yet.'}{where}"

    async def _change_model(
        self, agent: AgentRow, chat: str, model: str, environ: Environ | None, *, may_change: bool
    ) -> str:
        spec, endpoint = agent.resolved.spec, agent.resolved.endpoint
        assert endpoint
        if not (may_change and await self._store.read(lambda db: _may_manage(db, spec, chat))):
            fix = f"its owner can run `roost set {agent.name} --model PROVIDER:MODEL`"
            raise RoostError("forbidden", f"the model is that of all its chats, so it cannot be changed here; {fix}")
        model = model if ":" in model else f"{endpoint.provider}:{model}"
        await self._agents.change(agent.name, {"model": model}, environ)
        changed = (await self._store.read(lambda db: lookup.agent(db, agent.name))).resolved.endpoint
        reply = f"{agent.name} now uses {model}, in all its chats; it was {spec.model}."
        lacks_key = changed and not self._keyring.holds_key_for(changed)
        return f"{reply} But {self._keyring.explain_missing_key(changed)}" if changed and lacks_key else reply


def answer(db: Transaction, chat: Subject, queued: e.MessageQueued, reply: str | None) -> str:
    """Answer a slash command at once, and return its id. It is stored as a message, so that it has a receipt.

    An agent that is created with the command has no `reply` from `SlashCommands`.
    """
    if queued.command == "/stop":
        reply = _stop(db, chat)
    elif queued.command == "/help":
        reply = _HELP
    elif reply is None:
        again = "" if queued.command == "/status" else f", and has only just been made; send {queued.command} again"
        reply = f"{chat.agent} is idle{again}"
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


def _may_manage(db: Queries, spec: Spec, chat: str) -> bool:
    """Whether a chat speaks for the agent's owner. With no owner named, anyone who was let into a chat app does."""
    return spec.is_owners(chat) or (not spec.owner_chats and is_in_a_chat_app(db, spec, chat))


def _costs(db: Queries, agent: AgentRow, chat: str) -> str:
    ledger, spec = Ledger(db), agent.resolved.spec
    own = _sum(*ledger.of_chat(agent.id, chat))
    if not _may_manage(db, spec, chat):
        return f"This chat's messages have cost: {own}"
    days = {cost.name: cost for cost in ledger.costs("day", None, agent.id)}
    lines = {
        "this chat's messages": own,
        "all its chats, today": _sum(cost.cost_usd, cost.known_usd, cost.estimated_usd)
        if (cost := days.get(today()))
        else _sum(0, 0, 0),
        "all its chats, ever": _sum(agent.cost_usd, agent.known_usd, agent.estimated_usd),
    }
    if db.children(agent.id):
        lines["with its children, as a budget counts it"] = f"${agent.family_usd:.4f}"
    if spec.budget_usd is not None:
        lines["its budget"] = f"${spec.budget_usd:g}"
    return "\n".join([f"{agent.name} has cost:", *(f"- {label}: {value}" for label, value in lines.items())])


def _sum(cost_usd: float | None, known_usd: float, estimated_usd: float) -> str:
    if cost_usd is None:
        return f"unknown, but at least ${known_usd:.4f}" if known_usd else "unknown"
    return f"{'about ' if estimated_usd else ''}${cost_usd:.4f}"


def _status_of(agent: AgentInfo, spec: Spec, chat: str) -> str:
    known = agent.input_tokens is not None
    lines = {
        "model": agent.model,
        "doing": agent.activity,
        "waiting on": agent.waiting_on,
        "queued": agent.queued or None,
        "last outcome": agent.outcome,
        "failure": agent.error,
        "tokens": f"{agent.input_tokens:,} in, {agent.output_tokens:,} out" if known else "unknown",
        "cost": _sum(agent.cost_usd, agent.known_usd, agent.estimated_usd),
        "warnings": "; ".join(agent.warnings) or None,
    }
    # These may be about any of its chats, and so about someone else.
    hidden = () if spec.memory_of(chat) == MAIN_CHAT else ("doing", "waiting on", "failure", "warnings")
    details = (f"- {label}: {value}" for label, value in lines.items() if value is not None and label not in hidden)
    reason = f" ({agent.reason})" if agent.reason else ""
    return "\n".join([f"{agent.name} is {agent.state}{reason}", *details])
