"""`retry`: a message has one final status, so what failed runs again as a new message, and so do its dependants."""

import heapq
from collections.abc import Sequence

from roost.core import events as e
from roost.core.errors import RoostError
from roost.store.queries import Queries
from roost.store.rows import AgentRow, MessageRow
from roost.store.transaction import Subject, Transaction
from roost.supervisor.log import dependencies, endings, lookup, posting, races


def retry(
    db: Transaction, targets: Sequence[str], group: str | None, *, dependants: bool, may_start: bool = True
) -> list[str]:
    """Retry the named messages and agents, or a group. Returns the ids of new messages and of waiting ones.

    Without `may_start`, an agent that was stopped stays so.
    """
    if bool(targets) == (group is not None):
        raise RoostError("invalid_input", "name agents or messages, or give a group")
    named = [message for target in targets for message in _retryable(db, target)]
    chosen = named or [message for agent in _members(db, group) for message in _retryable_in_group(db, agent)]
    open_ids, asked_for = [], {message.id for message in chosen}
    for message in chosen:
        if not message.ended_at:
            posting.retry_blocked(db, message.agent_id)
            open_ids.append(message.id)
    # Oldest first, since a message is younger than all that it comes after.
    due = sorted({(message.seq, message.id) for message in chosen if message.ended_at})
    while due:
        message = lookup.message(db, heapq.heappop(due)[1])
        if message.retry_id:
            continue
        remaining = (races.in_place_of(db, earlier) for earlier in db.dependencies(message.id))
        after = [_successor(db, earlier) for earlier in remaining if earlier]
        if blocker := _blocker(db, after):
            if any(message.id == one.id for one in named):
                why = f"{message.agent} comes after {blocker.agent}, which ended {blocker.status}"
                raise RoostError("conflict", f"{why}; `roost retry {blocker.id}` runs both again")
            continue
        if may_start and message.agent_stopped and message.id in asked_for:
            db.emit(lookup.agent(db, message.agent), e.AgentStarted())
        for dependant in db.dependants_from(message):
            # One that still waits, for a message that was queued behind the failure, has to wait for the retry instead.
            why = f"it was to come after {message.agent}, which is retried"
            endings.cancel(db, dependant.id, why, cause="dependency")
            if dependants and _has_live_agent(db, dependant):
                heapq.heappush(due, (dependant.seq, dependant.id))
        open_ids.append(_post_again(db, message, after))
    return list(dict.fromkeys(open_ids))


def _blocker(db: Queries, after: Sequence[MessageRow]) -> MessageRow | None:
    groups = dependencies.alternatives(db, after)
    return next((group[0] for group in groups if all(dependencies.has_ended_badly(db, one) for one in group)), None)


def _retryable(db: Queries, target: str) -> list[MessageRow]:
    """Find the messages to retry for one name of an agent or id of a message."""
    if lookup.is_message_id(db, target):
        first = lookup.message(db, target)
        message = _latest_try(db, first)
        if not _has_live_agent(db, message):
            raise RoostError("conflict", f"{message.agent} is in the trash; `roost trash restore` brings it back")
        if message.status == "ok" or message.is_command:
            was = "ended ok" if message is first else f"was run again as {message.id}, which ended ok"
            raise RoostError("conflict", f"{first.id} {was}; `roost send` gives {message.agent} more to do")
        return [message]
    agent = lookup.agent(db, target)
    found = [*_failures(db, agent), *_waiting(db, agent)]
    last = db.message(agent.last_ended or "")
    if not found and last and (latest := _latest_try(db, last)).status != "ok":
        found = [latest]
    if not found:
        idle_state = f"ended {agent.outcome}" if last else "has had no message"
        state = "is at work" if db.heads(agent.id) else idle_state
        raise RoostError("conflict", f"{agent.name} has nothing to retry: it {state}")
    return found


def _members(db: Queries, group: str | None) -> list[AgentRow]:
    if members := db.agents(group):
        return members
    raise RoostError("not_found", f"there is no agent in the group {str(group)[:80]!r}; `roost ls --all` lists them")


def _retryable_in_group(db: Queries, agent: AgentRow) -> list[MessageRow]:
    """Find a group member's messages to retry. A child's failure is left to its parent, which has seen it."""
    return [*(message for message in _failures(db, agent) if not message.parent_id), *_waiting(db, agent)]


def _failures(db: Queries, agent: AgentRow) -> list[MessageRow]:
    """List an agent's failures. The last failed run of a schedule stands for those before it."""
    return list({message.schedule_id or message.id: message for message in db.failures(agent.id)}.values())


def _waiting(db: Queries, agent: AgentRow) -> list[MessageRow]:
    return [head for head in db.heads(agent.id) if head.cause or head.needs_fixing or head.blocked == "authentication"]


def _latest_try(db: Queries, message: MessageRow) -> MessageRow:
    while message.retry_id:
        message = lookup.message(db, message.retry_id)
    return message


def _successor(db: Queries, earlier: MessageRow) -> MessageRow:
    """Find what a retry should come after. A person may have fixed a failure with a message such as 'go on'."""
    latest = _latest_try(db, earlier)
    has_been_answered = latest.ended_at and latest.status != "ok" and not latest.failure
    if (has_been_answered or dependencies.failure_ahead_of(db, latest)) and _has_live_agent(db, latest):
        return lookup.message(db, dependencies.current(db, latest.agent))
    if latest.status == "ok" or not latest.ended_at:
        return db.retry_behind(latest) or latest  # of the failure that was ahead of it
    return latest


def _has_live_agent(db: Queries, message: MessageRow) -> bool:
    return (agent := db.agent(message.agent_id)) is not None and not agent.removed_at


def _post_again(db: Transaction, message: MessageRow, after: Sequence[MessageRow]) -> str:
    agent, first = lookup.agent(db, message.agent), db.data_at(message.seq, e.MessageQueued)
    ids = tuple(dict.fromkeys(earlier.id for earlier in after))
    again = e.MessageQueued(
        first.text, attachments=first.attachments, after=ids, retry_of=message.id, by_roost=first.by_roost
    )
    message_id = posting.post(db, Subject(agent.id, agent.name, None, message.chat), again)
    if ids and (why := dependencies.settle(db, lookup.message(db, message_id))):
        endings.cancel(db, message_id, why, cause="dependency")
    return message_id
