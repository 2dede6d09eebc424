"""An agent's parents in git: the agents whose work is in its worktree because it came after them."""

from typing import TYPE_CHECKING, NamedTuple

from roost.core.events import EarlierWork
from roost.core.resolved_spec import ResolvedSpec
from roost.store.queries import Queries
from roost.store.races import erased_winner
from roost.store.rows import AgentRow
from roost.store.work import WorkRows
from roost.supervisor.log import races

if TYPE_CHECKING:
    from roost.workspaces.merging import MergeBuilder, Work


class ParentWork(NamedTuple):
    """The work that was taken from a parent, and that parent as it is now."""

    taken: EarlierWork
    agent: AgentRow | None  # None once it has been erased
    won_with: str | None  # the commit of one that has won a race, and was then erased


def parents_of(db: Queries, agent_id: str) -> list[ParentWork]:
    earlier = ((taken, erased_winner(db, [taken.agent_id])) for taken in WorkRows(db).earlier(agent_id))
    return [ParentWork(taken, db.agent(taken.agent_id), winner.commit if winner else None) for taken, winner in earlier]


def ancestors_of(db: Queries, agent_id: str) -> list[tuple[ParentWork, list[ParentWork]]]:
    """Returns each ancestor once, paired with its own parents, which come before it in the list."""
    found, seen = [], {agent_id}
    stack: list[tuple[ParentWork, list[ParentWork] | None]] = [
        (parent, None) for parent in parents_of(db, agent_id)[::-1]
    ]
    while stack:
        parent, its_own = stack.pop()
        if its_own is not None:
            found.append((parent, its_own))
        elif parent.taken.agent_id not in seen:
            seen.add(parent.taken.agent_id)
            its_own = [one for one in parents_of(db, parent.taken.agent_id) if one.taken.agent_id != agent_id]
            stack += [(parent, its_own), *((one, None) for one in its_own[::-1])]
    return found


def work_of(resolved: ResolvedSpec | None, commit: str, merge: "MergeBuilder") -> "Work":
    """Describes an agent's commit for a merge, with its base if the agent began on the merge's target."""
    from roost.workspaces.merging import Work

    if not (resolved and (tree := resolved.tree) and tree.target == merge.target):
        return Work(commit)
    began_on_target = (resolved.spec.base or tree.target or "").removeprefix("refs/heads/") == tree.target
    return Work(commit, tree.base if began_on_target else None)


def work_taken_from(parent: ParentWork, merge: "MergeBuilder") -> "Work":
    return work_of(parent.agent.resolved if parent.agent else None, parent.taken.commit, merge)


async def changed_since(parents: list[ParentWork], commit: str, merge: "MergeBuilder") -> list[tuple[ParentWork, str]]:
    """Returns the parents of whose unmerged work `commit` has an older version, each with the tip of its branch."""
    changed = []
    for parent in parents:
        taken, tree = parent.taken, parent.agent and parent.agent.resolved.tree
        tip = (tree and await merge.tip_of(tree)) or parent.won_with or taken.commit
        if not taken.pending:
            if tip == taken.commit or (await merge.descends(commit, tip) and await merge.descends(tip, taken.commit)):
                continue
            # A loser's commit is in the target's history once another dependant, which has undone it, is merged.
            may_be_a_losers = parent.won_with or (parent.agent and races.race_of(parent.agent))
            if await merge.has(taken.commit) and (not may_be_a_losers or await merge.descends(tip, taken.commit)):
                continue
        changed.append((parent, tip))
    return changed
