"""What follows, in the same commit, when an attempt of a race is merged."""

import contextlib

from roost.core import events as e
from roost.core.errors import RoostError
from roost.store.races import messages_after
from roost.store.rows import AgentRow, MessageRow
from roost.store.transaction import Transaction
from roost.store.work import WorkRows
from roost.supervisor.fleet import retries
from roost.supervisor.fleet.agents import move_to_trash
from roost.supervisor.log import dependencies, endings, lookup, races


def declare(db: Transaction, winner: AgentRow) -> list[str]:
    """Move the rivals of a merged agent to the trash, and have their dependants come after it. Returns what to say."""
    losers = [one for one in races.attempts_with(db, winner) if not races.was_merged(db, one)]
    dependants = {message.id: message for one in losers for message in messages_after(db, one.id)}
    for message in dependants.values():  # first, or those that wait would be cancelled with the losers
        _repoint(db, message, {one.id for one in losers}, winner)
    for loser in (removed := [one for one in losers if not one.removed_at]):
        move_to_trash(db, loser, f"{winner.name} has won the race")
    for message in dependants.values():
        _go_on(db, lookup.message(db, message.id))
    builders = {agent_id for one in losers for agent_id in WorkRows(db).builders_on(one.id)}
    stale = [agent for agent in map(db.agent, sorted(builders)) if agent and races.repoint_work(db, agent)]
    for agent in stale:
        if not db.running(agent.id):  # the end of its turn saves it anyway
            db.emit(agent, e.SaveDue())  # which works its state out again
    notes = [f"{one.name} was built on a loser; `roost merge {one.name} --fix` swaps in the winner" for one in stale]
    for one in losers:
        if (pull := one.pull) and pull.state == "open":
            notes.append(f"the pull request of {one.name} is still open; close it at {pull.url}")
    won = f"{winner.name} has won the race {races.race_of(winner)}"
    return [f"{won}; moved to the trash: {', '.join(one.name for one in removed)}", *notes] if removed else notes


def _repoint(db: Transaction, message: MessageRow, losers: set[str], winner: AgentRow) -> None:
    if message.status == "running" and message.must_take_in:
        return  # a loser's work may be on its way into the worktree, and has to be logged as the loser's
    after = [one.id for one in db.dependencies(message.id) if one.agent_id not in (*losers, winner.id)]
    if winner.last_ended and message.agent_id != winner.id:
        after.append(winner.last_ended)
    db.emit(message, e.DependenciesChanged(tuple(after)))


def _go_on(db: Transaction, message: MessageRow) -> None:
    """Release a dependant that waited for a loser, and queue again one that was cancelled for it."""
    if message.status == "queued":
        if why := dependencies.settle(db, message):
            endings.cancel(db, message.id, why, cause="dependency")
    elif message.failure and db.data_at(message.ended_seq or 0, e.MessageEnded).cause == "dependency":
        with contextlib.suppress(RoostError):  # another of its parents has failed too, or it is in the trash
            retries.retry(db, [message.id], None, dependants=True, may_start=False)
