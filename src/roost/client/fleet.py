"""AsyncFleet, where every operation is written once. `Fleet` runs the same coroutines over a blocking transport."""

import os
from collections.abc import AsyncGenerator, Mapping, Sequence
from typing import Any, Literal, Self

from roost.client.connect import connect
from roost.client.connection import key_or_new, url_of
from roost.client.files import Paths, Registries, Source, locate, read_backlog, read_uploads
from roost.client.transport import Transport
from roost.core import limits
from roost.core.assistant import ASSISTANT
from roost.core.blueprints import BlueprintInfo, Param
from roost.core.environ import encodable
from roost.core.errors import RoostError
from roost.core.mcp_logins import McpLogin, StartedMcpLogin
from roost.core.names import MAIN_CHAT, split_turn
from roost.core.outlet_setup import OutletNeeds, Pairing
from roost.core.public_id import PublicId
from roost.core.secrets import Secret
from roost.core.spec import with_paths
from roost.core.trees import Diff
from roost.core.views import (
    AgentInfo,
    BacklogPlan,
    Cost,
    Emptied,
    Entry,
    Event,
    Finding,
    Found,
    Imported,
    Merge,
    NewToken,
    Outgoing,
    Outlet,
    ProviderInfo,
    Pruned,
    Push,
    Receipt,
    RepoSetup,
    Request,
    Restored,
    Rewind,
    Schedule,
    Screen,
    SignInCode,
    Snapshot,
    Status,
    TaskReview,
    Token,
    Trashed,
    TrustedFile,
    TurnInfo,
    Why,
)

Age = str | float | None
Targets = str | Sequence[str]


class AsyncFleet:
    """A client for the agents of one home. Calls start the supervisor if need be, and raise RoostError on failure.

    `environ`, by default the process's own, supplies ROOST_HOME, provider keys, base URLs and the PATH of new agents.
    With `url` and `token`, or ROOST_URL and ROOST_TOKEN, the agents are another machine's, and `environ` stays here.
    `**spec` takes the fields that docs/reference/config.md lists.
    """

    def __init__(
        self,
        home: str | os.PathLike[str] | None = None,
        *,
        environ: Mapping[str, str] | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        self._api = connect(home, encodable(os.environ if environ is None else environ), url, token, self._transport())
        self._environ = self._api.environ
        self._call = self._api.call

    def _transport(self) -> Transport:
        from roost.client.async_transport import AsyncTransport

        return AsyncTransport()

    async def __aenter__(self) -> Self:
        await self.up()
        return self

    async def __aexit__(self, *_: object) -> None:
        """Do nothing: the supervisor and its agents keep running."""

    async def run(
        self,
        /,
        task: str,
        *,
        name: str | None = None,
        key: str | None = None,
        attach: Paths = (),
        after: Targets = (),
        **spec: Any,
    ) -> Receipt:
        """Spawn an agent, and wait until its task has ended or needs a person."""
        queued = await self.spawn(task, name=name, key=key, attach=attach, after=after, **spec)
        (receipt,) = await self.wait(queued.id)
        return receipt

    async def spawn(
        self,
        /,
        task: str = "",
        *,
        name: str | None = None,
        key: str | None = None,
        attach: Paths = (),
        after: Targets = (),
        issue: int | None = None,
        **spec: Any,
    ) -> Receipt:
        """Create an agent, queue `task` and return its receipt. With no `dir`, the agent gets a directory of its own.

        `after` names agents or messages that have to end ok first. `attach` names files to send with the task.
        `key` makes a retry safe: the same key and text return the first receipt again.
        `issue` takes the task from that issue on the forge of `dir`, and `task` is then added to it.
        """
        body = {**self._with_caller(spec), **await self._message(task, key, attach, after, issue), "name": name}
        return await self._call("POST", "/api/tasks", Receipt, body, repeatable=True, long_running=True)

    async def create(self, /, name: str, *, stopped: bool = False, **spec: Any) -> AgentInfo:
        """Create an agent with nothing to do yet. If it is `stopped`, its program waits for `start` or `send`."""
        body = {**self._with_caller(spec), "name": name, "stopped": stopped}
        return await self._call("POST", "/api/agents", AgentInfo, body, long_running=True)

    async def update(self, /, name: str, **spec: Any) -> AgentInfo:
        """Change an agent's spec fields, from its next turn on. None resets a field to its default."""
        return await self._call(
            "PATCH", url_of("agents", name), AgentInfo, self._with_caller(spec), repeatable=True, long_running=True
        )

    async def send(
        self,
        name: str,
        text: str,
        *,
        key: str | None = None,
        chat: str = MAIN_CHAT,
        create: Mapping[str, Any] | None = None,
        attach: Paths = (),
        steer: bool = False,
        after: Targets = (),
    ) -> Receipt:
        """Queue a message and return its receipt. With `create`, a missing agent is made from those spec fields.

        With `steer`, it reaches the chat's running turn at its next step, and ends when that turn's message does.
        `key`, `attach` and `after` are as for `spawn`.
        """
        body = {**await self._message(text, key, attach, after), "chat": chat, "steer": steer}
        if create is not None:
            body |= {"create": self._located(create), "environ": self._environ}
        return await self._call(
            "POST", url_of("agents", name, "messages"), Receipt, body, repeatable=True, long_running=bool(create)
        )

    async def wait(
        self,
        *targets: str,
        any: bool = False,
        finished: bool = False,
        timeout: float | None = None,
        outages: bool = False,
    ) -> list[Receipt]:
        """Wait until all of these messages and agents, or `any`, have ended or (unless `finished`) need a person.

        Returns a receipt for each, as it is then or after `timeout` seconds. An agent with no messages has none.
        With `outages`, it also returns as soon as one waits for a model's service; its receipt then has a `cause`.
        """
        return await self._api.wait({"targets": targets, "any": any, "finished": finished, "outages": outages}, timeout)

    async def result(self, message_id: str) -> Receipt:
        """Return a message's current receipt, without waiting."""
        return await self._call("GET", url_of("messages", message_id), Receipt)

    async def cancel(self, target: str, *, queued: bool = False) -> list[Receipt]:
        """Cancel a message, or an agent's current one in each chat; with `queued`, those behind it too."""
        if target.startswith("m_"):
            try:
                return [await self._call("POST", url_of("messages", target, "cancel"), Receipt, repeatable=True)]
            except RoostError as error:
                if error.code != "not_found":
                    raise
        return await self._call("POST", url_of("agents", target, "cancel"), list[Receipt], {"queued": queued})

    async def retry(self, *targets: str, group: str | None = None) -> list[Receipt]:
        """Run again what has failed, with the dependants that it cancelled, and try at once what waits for a service.

        Returns the receipts of the messages that will run. An ended message keeps its status; a new one replaces it.
        """
        return await self._call(
            "POST", "/api/retry", list[Receipt], {"targets": targets, "group": group}, repeatable=True
        )

    async def agents(self, *, group: str | None = None, limit: int | None = None, offset: int = 0) -> list[AgentInfo]:
        """List all agents, or those of one group, oldest first. `limit` and `offset` pick a page."""
        query = {"group": group, "limit": limit, "offset": offset or None}
        return await self._call("GET", "/api/agents", list[AgentInfo], query)

    async def agent(self, name: str, *, prefix: bool = False) -> AgentInfo:
        """Return one agent. With `prefix`, a unique beginning of its name is enough."""
        return await self._call("GET", url_of("agents", name), AgentInfo, {"prefix": prefix})

    async def why(self, name: str) -> Why:
        """Return the reports that an agent's state was decided from."""
        return await self._call("GET", url_of("agents", name, "why"), Why)

    async def messages(
        self, name: str, *, last: int | None = None, chat: str | None = None, tools: bool = False, peek: bool = False
    ) -> list[Entry]:
        """Return an agent's conversation, or its `last` entries, and mark it read unless you `peek`.

        `chat` picks one chat, and `tools` includes tool calls and their results.
        """
        query = {"last": last, "chat": chat, "tools": tools, "peek": peek}
        return await self._call("GET", url_of("agents", name, "messages"), list[Entry], query)

    def events(
        self,
        agent: str | None = None,
        *,
        message: str | None = None,
        after: int = 0,
        follow: bool = False,
        deltas: bool = False,
    ) -> AsyncGenerator[Event, None]:
        """Iterate over the event log of the fleet, an agent or a message, from the sequence number `after`.

        `follow` keeps waiting for new events, and `deltas` adds the model's text as it is written.
        """
        return self._api.events({"agent": agent, "message": message, "follow": follow, "deltas": deltas}, after)

    async def requests(self) -> list[Request]:
        """List what waits for a person, oldest first: approvals, questions, and actions such as a login."""
        return await self._call("GET", "/api/requests", list[Request])

    async def request(self, target: str) -> Request:
        """Return a request. Here and below, an open one may also be named by its agent or the beginning of its id."""
        return await self._call("GET", url_of("requests", target), Request)

    async def approve(self, request_id: str, *, always: bool = False) -> Request:
        """Let a tool call run. With `always`, the agent may make the same call in future too."""
        return await self._decide(request_id, "approve", {"always": always})

    async def deny(self, request_id: str, reason: str | None = None) -> Request:
        """Refuse a tool call, or decline a question. The agent is given the `reason`, and goes on."""
        return await self._decide(request_id, "deny", {"reason": reason})

    async def answer(self, request_id: str, text: str) -> Request:
        """Answer a question."""
        return await self._decide(request_id, "answer", {"text": text})

    async def init(self, /, repo: str | os.PathLike[str] = ".", **spec: Any) -> RepoSetup:
        """Draft and trust a repository's roost.toml, with these fields in it; check the model; run the preflight."""
        body = {**self._with_caller(spec), "repo": self._api.path(repo)}
        return await self._call("POST", "/api/repos/init", RepoSetup, body, long_running=True)

    async def trust(self, repo: str | os.PathLike[str] = ".") -> TrustedFile:
        """Accept a repository's roost.toml as it is now."""
        return await self._call(
            "POST", "/api/repos/trust", TrustedFile, {"repo": self._api.path(repo)}, repeatable=True
        )

    async def apply(
        self, file: str | os.PathLike[str], *, dir: str | os.PathLike[str] | None = None, dry_run: bool = False
    ) -> BacklogPlan:
        """Add a backlog file's new tasks and update its queued ones, all or none. By default they work in `dir`."""
        path, text = await self._api.transport.blocking(lambda: read_backlog(file))
        body: dict[str, Any] = {"file": path, "text": text, "dir": dir and self._api.path(dir), "dry_run": dry_run}
        body["environ"] = self._environ
        return await self._call("POST", "/api/backlogs", BacklogPlan, body, repeatable=True, long_running=True)

    async def race(
        self, /, task: str, *, name: str, attempts: int | Sequence[Mapping[str, Any]], **spec: Any
    ) -> list[Receipt]:
        """Give one task to several agents, NAME-1, NAME-2 and so on, from one base. Returns their receipts.

        `attempts` is a number, or for each attempt the spec fields that win over `**spec`. The `budget_usd` in
        `**spec` is for all of them together. `review(name)` ranks them, and merging one removes the others.
        """
        each = attempts if isinstance(attempts, int) else [self._located(fields) for fields in attempts]
        body = {**self._with_caller(spec), "text": task, "name": name, "attempts": each}
        return await self._call("POST", "/api/races", list[Receipt], body, repeatable=True, long_running=True)

    async def search(
        self, text: str = "", *, file: str | None = None, agent: str | None = None, limit: int = 50
    ) -> Found:
        """Find messages, replies and commands that have `text`, or the turns that changed `file`, newest first."""
        query = {"text": text, "file": file, "agent": agent, "limit": limit}
        return await self._call("POST", "/api/search", Found, query, repeatable=True, long_running=True)

    async def review(self, group: str | None = None) -> list[TaskReview]:
        """Return a row for each task, or for each of a group, with the next command to run."""
        return await self._call("GET", "/api/review", list[TaskReview], {"group": group}, long_running=True)

    async def check(self, name: str) -> Receipt:
        """Run an agent's check again, without a turn. A pass clears a failure that was only the check's."""
        return await self._call("POST", url_of("agents", name, "check"), Receipt, repeatable=True, long_running=True)

    async def diff(
        self,
        name: str,
        *,
        patch: bool = True,
        into: str | None = None,
        paths: Sequence[str] = (),
        since_review: bool = False,
        mark: bool = False,
        turn: int | None = None,
    ) -> Diff:
        """Return an agent's committed, uncommitted and untracked work; with `turn` or NAME@TURN, one turn's changes.

        Without `patch`, only the files and counts. `into` is the branch to compare with, by default the one that the
        agent was spawned from. `paths` are files, folders or globs, from the top of the repository. `mark` counts a
        whole diff as reviewed, and `since_review` gives only what has changed since then.
        """
        name, turn = split_turn(name, turn)
        query: dict[str, Any] = {"patch": patch, "turn": turn, "into": into, "path": list(_listed(paths))}
        query |= {"since_review": since_review or None, "mark": mark or None}
        return await self._call("GET", url_of("agents", name, "diff"), Diff, query)

    async def turns(self, name: str) -> list[TurnInfo]:
        """List an agent's numbered turns, with what each changed and cost, and whether it is undone."""
        return await self._call("GET", url_of("agents", name, "turns"), list[TurnInfo], long_running=True)

    async def rewind(
        self,
        name: str,
        to: int | None = None,
        *,
        only: Literal["files", "conversation"] | None = None,
        chat: str | None = None,
    ) -> Rewind:
        """Undo an agent's last turn, or the last one of `chat`: its changes to files, its conversation and its outcome.

        With `to` or NAME@TURN, go to the end of that turn instead, which also undoes a rewind. 0 is before the first.
        """
        name, to = split_turn(name, to)
        body = {"to": to, "only": only, "chat": chat, "key": key_or_new(None)}
        return await self._call(
            "POST", url_of("agents", name, "rewind"), Rewind, body, repeatable=True, long_running=True
        )

    async def fork(self, source: str, /, at: int | None = None, *, name: str | None = None, **spec: Any) -> AgentInfo:
        """Make a new agent from the end of a turn of another: `at`, NAME@TURN, or else its last.

        It has that turn's files in a worktree of its own, its conversation, and the source's spec with `spec` on top.
        """
        source, at = split_turn(source, at)
        body = {**self._with_caller(spec), "at": at, "name": name}
        return await self._call("POST", url_of("agents", source, "fork"), AgentInfo, body, long_running=True)

    async def merge(
        self,
        name: str,
        *,
        into: str | None = None,
        squash: bool | None = None,
        message: str | None = None,
        fix: bool | None = None,
        anyway: bool = False,
    ) -> Merge:
        """Merge an agent's work, if the result passes its check. With `fix`, a problem goes back and is not waited for.

        The unmerged work of those that it came after lands first. A failure, or work that has weakened its check, is
        merged only with `anyway`.
        """
        body: dict[str, Any] = {"into": into, "squash": squash, "message": message, "fix": fix, "anyway": anyway}
        body |= {"environ": self._environ}
        return await self._call(
            "POST", url_of("agents", name, "merge"), Merge, body, repeatable=True, long_running=True
        )

    async def merge_all(
        self,
        *names: str,
        group: str | None = None,
        into: str | None = None,
        squash: bool | None = None,
        message: str | None = None,
        fix: bool | None = None,
        anyway: bool = False,
        rm: bool | None = None,
        dry_run: bool = False,
        key: str | None = None,
        timeout: float | None = None,
    ) -> list[Merge]:
        """Merge agents in a queue, parents first. With `fix`, it waits for each problem to be fixed and tries again.

        Returns a row for each once all have ended, one needs a person, or `timeout` has passed. The queue goes on
        regardless, and a call with the same `key` returns its rows again. `rm` removes each agent that is merged.
        """
        body: dict[str, Any] = {"names": names, "group": group, "into": into, "squash": squash, "message": message}
        body |= {"fix": fix, "anyway": anyway, "rm": rm, "dry_run": dry_run, "key": key_or_new(key), "timeout": timeout}
        return await self._api.persist("/api/merges", list[Merge], {**body, "environ": self._environ})

    async def pr(
        self,
        *names: str,
        group: str | None = None,
        anyway: bool = False,
        fix: bool = False,
        rounds: int | None = None,
        budget_usd: float | str | None = None,
    ) -> list[Push]:
        """Push agents' branches, open or update their pull requests, and pass any news on to them.

        `rounds` and `budget_usd` cap what feedback may cost. `anyway` is for the named ones only.
        """
        body: dict[str, Any] = {"names": names, "group": group, "anyway": anyway, "fix": fix, "rounds": rounds}
        body |= {"budget_usd": budget_usd, "environ": self._environ}
        return await self._call("POST", "/api/pulls", list[Push], body, repeatable=True, long_running=True)

    async def costs(
        self, by: str = "agent", *, group: str | None = None, agent: str | None = None, since: str | None = None
    ) -> list[Cost]:
        """Return tokens and cost, totalled `by` agent, group, day or message. `since` is an age or a date."""
        return await self._call(
            "GET", "/api/costs", list[Cost], {"by": by, "group": group, "agent": agent, "since": since}
        )

    async def schedule(
        self,
        name: str,
        text: str,
        *,
        cron: str | None = None,
        every: str | float | None = None,
        at: str | None = None,
        tz: str | None = None,
        chat: str = MAIN_CHAT,
        quiet: bool = False,
    ) -> Schedule:
        """Send an agent `text` by a `cron` expression, at `every` interval, or once `at` a time.

        The reply to a `quiet` one is posted only if the agent has something to report.
        """
        body = {"text": text, "cron": cron, "every": every, "at": at, "tz": tz, "chat": chat, "quiet": quiet}
        return await self._call("POST", url_of("agents", name, "schedules"), Schedule, body)

    async def schedules(self, name: str | None = None) -> list[Schedule]:
        """List the schedules of one agent, or of all."""
        return await self._call("GET", "/api/schedules", list[Schedule], {"agent": name})

    async def unschedule(self, schedule_id: str) -> Schedule:
        """Remove a schedule."""
        return await self._call("DELETE", url_of("schedules", schedule_id), Schedule)

    async def pause_schedule(self, schedule_id: str) -> Schedule:
        """Keep a schedule from running."""
        return await self._call("POST", url_of("schedules", schedule_id, "pause"), Schedule, repeatable=True)

    async def resume_schedule(self, schedule_id: str) -> Schedule:
        """Let a paused schedule go on from its next due time."""
        return await self._call("POST", url_of("schedules", schedule_id, "resume"), Schedule, repeatable=True)

    async def run_schedule(self, schedule_id: str) -> Receipt:
        """Queue a schedule's message now, unless its last run is still open."""
        return await self._call("POST", url_of("schedules", schedule_id, "run"), Receipt)

    async def outlets(self) -> list[Outlet]:
        """List the config's notification targets and chat channels, with the state of each."""
        return await self._call("GET", "/api/outlets", list[Outlet])

    async def test_outlets(self, name: str | None = None) -> list[Outlet]:
        """Send a test to one target or to all, and check the tokens of channels."""
        return await self._call("POST", "/api/outlets/test", list[Outlet], {"name": name}, long_running=True)

    async def outlet_needs(self, kind: str, *, name: str | None = None, base_url: str | None = None) -> OutletNeeds:
        """Say whether a kind is a channel or a target, which tokens it needs, and which of them Roost has."""
        return await self._call("GET", url_of("outlet-kinds", kind), OutletNeeds, {"name": name, "base_url": base_url})

    async def add_target(
        self,
        kind: str,
        *,
        name: str | None = None,
        tokens: Mapping[str, str] | None = None,
        on: Sequence[str] | None = None,
        password: str | None = None,
    ) -> Outlet:
        """Send a test to an `apprise` or `desktop` target, then store its `tokens`, by variable, and add it."""
        body = {"kind": kind, "name": name, "tokens": tokens or {}, "on": on, "password": password}
        return await self._call("POST", "/api/targets", Outlet, {**body, "environ": self._environ}, long_running=True)

    async def add_channel(
        self,
        kind: str,
        *,
        name: str | None = None,
        tokens: Mapping[str, str] | None = None,
        base_url: str | None = None,
        agent: str | bool | None = None,
        owner: bool | None = None,
        on: Sequence[str] | None = None,
        password: str | None = None,
    ) -> Pairing:
        """Check and store a channel's `tokens`, by variable, and return a code. Whoever sends it to the bot is let in.

        A new channel is bound to the assistant, unless `agent` names another or is False.
        """
        body: dict[str, Any] = {"kind": kind, "name": name, "tokens": tokens or {}, "base_url": base_url, "on": on}
        body |= {"agent": agent, "owner": owner, "password": password, "environ": self._environ}
        return await self._call("POST", "/api/pairings", Pairing, body, repeatable=True, long_running=True)

    async def wait_for_pairing(self, id: str) -> Pairing:
        """Wait until someone is paired, or the pairing has ended in another way."""
        return await self._api.persist(url_of("pairings", id, "wait"), Pairing, {})

    async def cancel_pairing(self, id: str) -> Pairing:
        """Make a code worthless, unless it has been used. Returns the pairing as it has ended."""
        return await self._call("DELETE", url_of("pairings", id), Pairing, repeatable=True)

    async def outbox(self, *, last: int = 20) -> list[Outgoing]:
        """List the newest posts to targets and chats, with what became of each."""
        return await self._call("GET", "/api/outbox", list[Outgoing], {"last": last})

    async def screen(self, name: str, *, scrollback: bool = False, styled: bool = False) -> Screen:
        """Return a terminal agent's screen as text. `styled` adds `lines`, which have its colours."""
        query = {"scrollback": scrollback, "styled": styled or None}
        return await self._call("GET", url_of("agents", name, "screen"), Screen, query)

    async def keys(self, name: str, *keys: str, literal: bool = False) -> Screen:
        """Type into a terminal agent, which starts if need be: names of keys, such as `enter`, and text."""
        return await self._call("POST", url_of("agents", name, "keys"), Screen, {"keys": keys, "literal": literal})

    async def report(self, report: Mapping[str, Any]) -> Why:
        """Report the state of a program in an agent's terminal. The report's `target` field names the agent."""
        return await self._call("POST", "/api/agent-reports", Why, report)

    async def stop(self, name: str) -> AgentInfo:
        """Cancel what an agent is doing and end its processes. Its queue waits for `start` or `send`."""
        return await self._call("POST", url_of("agents", name, "stop"), AgentInfo, repeatable=True)

    async def start(self, name: str) -> AgentInfo:
        """Let a stopped agent go on."""
        return await self._call("POST", url_of("agents", name, "start"), AgentInfo, repeatable=True)

    async def apply_login(self, profile: str) -> list[AgentInfo]:
        """Let the isolated agents that wait for a CLI's login go on. `roost login` calls this once it has saved one."""
        return await self._call("POST", url_of("logins", profile, "apply"), list[AgentInfo], repeatable=True)

    async def remove(self, name: str) -> AgentInfo:
        """Cancel an agent's messages and move it to the trash."""
        return await self._call("DELETE", url_of("agents", name), AgentInfo)

    async def batch(self, action: Literal["start", "stop", "remove"], names: Sequence[str]) -> list[AgentInfo]:
        """Start, stop or remove many agents, in one commit."""
        body = {"action": action, "names": names}
        return await self._call(
            "POST", "/api/batch", list[AgentInfo], body, repeatable=action != "remove", long_running=True
        )

    async def stop_group(self, group: str) -> list[AgentInfo]:
        """Stop every agent of a group at once."""
        return await self._call("POST", url_of("groups", group, "stop"), list[AgentInfo], repeatable=True)

    async def remove_group(self, group: str) -> list[AgentInfo]:
        """Move every agent of a group to the trash at once."""
        return await self._call("DELETE", url_of("groups", group), list[AgentInfo])

    async def trash(self) -> list[Trashed]:
        """List the removed agents."""
        return await self._call("GET", "/api/trash", list[Trashed])

    async def untrash(self, which: str, *, name: str | None = None) -> AgentInfo:
        """Bring a removed agent back, by name or id, under a new `name` if its own is taken."""
        return await self._call("POST", url_of("trash", which, "restore"), AgentInfo, {"name": name})

    async def purge(self, which: str) -> Trashed:
        """Erase a removed agent for good, with the `only_copies` that `trash` lists for it."""
        return await self._call("DELETE", url_of("trash", which), Trashed)

    async def empty_trash(self) -> Emptied:
        """Erase the removed agents for good, except those that hold the only copy of something."""
        return await self._call("DELETE", "/api/trash", Emptied, long_running=True)

    async def prune(
        self, *, agents: Age = None, trash: Age = None, outputs: Age = None, dry_run: bool = False
    ) -> Pruned:
        """Clear away finished agents and old outputs. The ages, such as "30d", default to those of [retention]."""
        body = {"agents": agents, "trash": trash, "outputs": outputs, "dry_run": dry_run}
        return await self._call("POST", "/api/prune", Pruned, body, repeatable=dry_run, long_running=True)

    async def secrets(self) -> list[Secret]:
        """List the stored secrets, without their values."""
        return await self._call("GET", "/api/secrets", list[Secret])

    async def set_secret(self, name: str, value: str, *, password: str | None = None) -> Secret:
        """Store a secret. Where there is no OS keyring, it takes a `password`, or ROOST_PASSWORD."""
        body = {"value": value, "password": password, "environ": self._environ}
        return await self._call("PUT", url_of("secrets", name), Secret, body, repeatable=True)

    async def remove_secret(self, name: str, *, password: str | None = None) -> Secret:
        """Delete a secret."""
        return await self._call("DELETE", url_of("secrets", name), Secret, {"password": password})

    async def unlock(self, password: str) -> list[Secret]:
        """Open the encrypted file of secrets."""
        return await self._call("POST", "/api/unlock", list[Secret], {"password": password}, repeatable=True)

    async def start_mcp_login(
        self, server: str, *, port: int, agent: str | None = None, password: str | None = None
    ) -> StartedMcpLogin:
        """Start an OAuth login to a remote MCP server. A person opens its `url`, and is sent to `port` on loopback."""
        body = {"server": server, "port": port, "agent": agent, "password": password, "environ": self._environ}
        return await self._call("POST", "/api/mcp-logins/start", StartedMcpLogin, body, long_running=True)

    async def finish_mcp_login(self, redirected_to: str) -> McpLogin:
        """Finish a login with the whole address that the browser was sent to, and store it as a secret."""
        body = {"redirected_to": redirected_to}
        return await self._call("POST", "/api/mcp-logins/finish", McpLogin, body, long_running=True)

    async def remove_mcp_login(self, server: str, *, agent: str | None = None, password: str | None = None) -> McpLogin:
        """Delete the login to a remote MCP server, and ask the server to revoke it."""
        body = {"server": server, "agent": agent, "password": password, "environ": self._environ}
        return await self._call("DELETE", "/api/mcp-logins", McpLogin, body, long_running=True)

    async def snapshot(self, name: str, file: str | os.PathLike[str]) -> Snapshot:
        """Write an agent, with its history, memory and workspace but no secrets, to one archive."""
        return await self._call(
            "POST", url_of("agents", name, "snapshot"), Snapshot, {"file": self._api.path(file)}, long_running=True
        )

    async def restore(self, /, file: str | os.PathLike[str], *, name: str | None = None, **spec: Any) -> Restored:
        """Make a stopped agent from an archive. `**spec` replaces fields of the archived spec."""
        body = {**self._with_caller(spec), "file": self._api.path(file), "name": name}
        return await self._call("POST", "/api/restore", Restored, body, long_running=True)

    async def import_nanobot(
        self, dir: str | os.PathLike[str], *, name: str = ASSISTANT, dry_run: bool = False, password: str | None = None
    ) -> Imported:
        """Bring a nanobot's files, memory, schedules and MCP servers to an assistant, from its home or workspace.

        The agent is created if need be. Nothing in `dir` changes, and a second run adds only what is new.
        """
        body: dict[str, object] = {"dir": self._api.path(dir), "name": name, "dry_run": dry_run}
        body |= {"password": password, "environ": self._environ}
        return await self._call("POST", "/api/imports/nanobot", Imported, body, repeatable=True, long_running=True)

    async def add_blueprint(
        self,
        source: Source,
        *,
        local: bool = False,
        remote: bool = False,
        restore: bool = False,
        registries: Registries = (),
    ) -> BlueprintInfo:
        """Store a blueprint with its components, from a folder, a git URL, or an id that a registry has.

        `local` and `remote` search only folders or only git. `restore` prefers the files that a removal kept.
        """
        body = {**await self._source(source, registries), "local": local, "remote": remote, "restore": restore}
        return await self._call("POST", "/api/blueprints", BlueprintInfo, body, repeatable=True, long_running=True)

    async def check_blueprint(
        self, source: Source, *, local: bool = False, remote: bool = False, registries: Registries = ()
    ) -> BlueprintInfo:
        """Fetch and check a blueprint as `add_blueprint` does, and store nothing."""
        body = {**await self._source(source, registries), "local": local, "remote": remote}
        return await self._call(
            "POST", "/api/blueprint-checks", BlueprintInfo, body, repeatable=True, long_running=True
        )

    async def blueprints(self) -> list[BlueprintInfo]:
        """List the blueprints that were added, their components, and those that ship with Roost."""
        return await self._call("GET", "/api/blueprints", list[BlueprintInfo])

    async def blueprint(self, id: str | PublicId) -> BlueprintInfo:
        """Return one blueprint. With no version, or `latest`, it is the highest version in this home."""
        return await self._call("GET", _blueprint_url(id), BlueprintInfo)

    async def trust_blueprint(self, id: str | PublicId) -> BlueprintInfo:
        """Consent to what a blueprint `asks` for.

        Until then, one that came from git or a snapshot gets no automatic approval and no secret.
        """
        return await self._call("POST", f"{_blueprint_url(id)}/trust", BlueprintInfo, {}, repeatable=True)

    async def remove_blueprint(self, id: str | PublicId, *, keep_files: bool = False) -> BlueprintInfo:
        """Remove a blueprint that has no agents, and the components that only it needed.

        With `keep_files`, `add_blueprint(restore=True)` can bring it back.
        """
        return await self._call("DELETE", _blueprint_url(id), BlueprintInfo, {"keep_files": keep_files})

    async def overridables(self, agent_name: str) -> list[Param]:
        """List the params of an agent and of its components, with their types, defaults and values."""
        return await self._call("GET", url_of("agents", agent_name, "params"), list[Param])

    async def tokens(self) -> list[Token]:
        """List the API's tokens, without their secrets."""
        return await self._call("GET", "/api/tokens", list[Token])

    async def add_token(self, name: str, scope: str) -> NewToken:
        """Make a token with the scope full, read, send or mcp. Its secret, `token`, cannot be fetched again."""
        return await self._call("POST", "/api/tokens", NewToken, {"name": name, "scope": scope})

    async def remove_token(self, name: str) -> Token:
        """Revoke a token, and end what it has open."""
        return await self._call("DELETE", url_of("tokens", name), Token)

    async def whoami(self) -> Token:
        """Return the name and scope of the token in use. With no token, the name is None and the scope is full."""
        return await self._call("GET", "/api/token", Token)

    async def web(self, *, port: int | None = None, url: str | None = None) -> str:
        """Turn the dashboard on, and return a link that signs one browser in.

        With `url`, or from another machine, no port is opened: the link leads to the listener that is there.
        """
        if not (base := url or self._api.url):
            settings = {"port": port, "environ": self._environ}
            base = (await self._call("POST", "/api/web", Status, settings, repeatable=True)).web_url
        elif port is not None:
            raise RoostError("invalid_input", f"a port is for this machine's loopback, not for {base}; leave it out")
        elif not base.startswith(("http://", "https://")):
            raise RoostError("invalid_input", f"{base[:80]!r} is not an address; write https://HOST:PORT")
        elif not (await self.up()).url:
            raise RoostError("conflict", "nothing listens there; set `listen` under [api] in config.toml, and restart")
        sign_in = await self._call("POST", "/api/sign-in-codes", SignInCode, repeatable=True)
        return f"{str(base).rstrip('/')}/#/sign-in/{sign_in.code}"

    async def close_web(self) -> Status:
        """Close the dashboard's port, and sign every browser out."""
        return await self._call("DELETE", "/api/web", Status, repeatable=True)

    async def up(self) -> Status:
        """Make sure that the supervisor is running and has this environment's keys."""
        return await self._call("GET", "/api/status", Status)

    async def status(self) -> Status | None:
        """Return the supervisor's status, or None if it is not running. This does not start it."""
        return await self._api.status()

    async def check_model(self, model: str | None = None) -> list[Finding]:
        """Make one small real call with a tool, and report on the key, TLS, model, price and context size."""
        body = {"model": model, "environ": self._environ}
        return await self._call("POST", "/api/model-check", list[Finding], body, long_running=True)

    async def providers(self) -> list[ProviderInfo]:
        """List the providers that `set_default_model` takes."""
        body = {"environ": self._environ}
        return await self._call("POST", "/api/providers", list[ProviderInfo], body, repeatable=True)

    async def set_default_model(
        self, model: str, *, key: str | None = None, base_url: str | None = None, password: str | None = None
    ) -> list[Finding]:
        """Check a model as `check_model` does. If it works, store `key` as a secret and the model in config.toml."""
        body = {"model": model, "key": key, "base_url": base_url, "password": password, "environ": self._environ}
        return await self._call("PUT", "/api/default-model", list[Finding], body, long_running=True)

    async def restart(self) -> Status:
        """Replace the supervisor. It keeps its keys, and workers go on."""
        if await self.status():
            await self._call("POST", "/api/restart", Status, {"environ": self._environ}, repeatable=True)
        return await self.up()

    async def down(self) -> Status | None:
        """Stop the supervisor and all workers.

        Open messages go on at the next start. Returns the supervisor's last status, or None if it was not running.
        """
        return await self._api.down()

    async def _decide(self, request_id: str, action: str, body: Mapping[str, Any]) -> Request:
        request_id = (await self.request(request_id)).id  # or a repeat could decide the agent's next request
        return await self._call("POST", url_of("requests", request_id, action), Request, body, repeatable=True)

    async def _message(
        self, text: str, key: str | None, attach: Paths, after: Targets, issue: int | None = None
    ) -> dict[str, Any]:
        if text or issue is None:
            limits.check_message(text)
        uploads = await self._api.transport.blocking(lambda: read_uploads(attach)) if attach else []
        body = {"text": text, "key": key_or_new(key), "attachments": uploads, "after": _listed(after)}
        return body if issue is None else {**body, "issue": issue}

    async def _source(self, source: Source, registries: Registries) -> dict[str, Any]:
        located = await self._api.transport.blocking(lambda: locate(source, registries, self._api.path))
        return {**located, "environ": self._environ}

    def _located(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        """Return spec fields with their paths and blueprint id in the form that the supervisor needs."""
        fields = with_paths(spec, self._api.path)
        if isinstance(spec.get("blueprint"), PublicId):
            fields["blueprint"] = str(spec["blueprint"])
        return fields

    def _with_caller(self, spec: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._located(spec), "environ": self._environ}


def _blueprint_url(id: str | PublicId) -> str:
    return url_of("blueprints", str(PublicId.from_str(str(id))))


def _listed(one_or_more: Targets) -> Sequence[str]:
    return [one_or_more] if isinstance(one_or_more, str) else one_or_more
