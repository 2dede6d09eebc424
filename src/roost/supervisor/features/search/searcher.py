"""Keeps the index in step with the log, and answers from it. Everything here blocks, and runs on one thread.

Each job opens the files anew, so an idle supervisor holds nothing, and an index is checked whenever it is used.
"""

import errno
import logging
import os
import sqlite3
from collections.abc import Callable, Collection, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import TypeVar

from roost.core import events as e
from roost.core import limits
from roost.core.views import Found, Hit
from roost.home.layout import Home, file_error
from roost.store import database
from roost.store.queries import Queries
from roost.store.search.index import IN_MEMORY, Document, Index, IndexQuery, LastIndexed, discard, is_unusable
from roost.store.search.log import FoundEvent, SearchedLog
from roost.store.search.words import EXCERPT_CHARS, Terms
from roost.supervisor.features.search import contents

T = TypeVar("T")
_HitFinder = Callable[[SearchedLog, Iterator[FoundEvent], IndexQuery], Iterator[Hit]]

_BATCH_EVENTS = 5000
_BACKLOG_EVENTS = 20_000  # a search waits for up to so many to be indexed
_SPARE_BYTES = 64 * limits.MIB  # of the disk, which the index leaves to the log
_RECALLED_HITS = 15
_RECALLED_CHARS = 800  # of each
_FAILURES = (sqlite3.Error, OSError)

log = logging.getLogger(__name__)


class Searcher:
    """The jobs that use the index."""

    def __init__(self, home: Home, mask: Callable[[str], str]) -> None:
        self._home = home
        self._mask = mask

    def advance(self, lag: int) -> bool:
        """Index a batch of events, unless fewer than `lag` are waiting. Returns whether to go on."""

        def advance(events: SearchedLog, index: Index) -> bool:
            mark = index.mark()
            if events.last_seq() - mark.seq < lag or (end := events.ahead(mark, _BATCH_EVENTS)) == mark:
                return False
            self._store(events, index, end)
            return events.last_seq() - end.seq >= lag

        try:
            return self._with_index(advance)
        except _FAILURES as error:
            log.warning("the search index has to wait: %s", error)
            return False

    def erase(self, agent_id: str) -> None:
        self._take_out(lambda events, index: index.erase(agent_id, events.without(index.mark(), agent_id)))

    def scrub(self) -> None:
        """Leave nothing of the erased agents in the index's file."""
        self._take_out(lambda _, index: index.scrub())

    def _take_out(self, job: Callable[[SearchedLog, Index], None]) -> None:
        """Run a job that takes text out of the index. If the file cannot be written, it is deleted."""
        try:
            if os.path.exists(self._home.search_index):
                self._with_index(job)
                return
        except _FAILURES as error:
            log.warning("the search index is deleted, and will be built again: %s", error)
        try:
            discard(self._home.search_index)
        except OSError as error:
            raise file_error(error, f"delete {self._home.search_index}", "delete it by hand") from None

    def find(self, text: str, file: str | None, agent_id: str | None, limit: int, for_a_caller: bool) -> Found:
        query = IndexQuery(Terms(text), contents.spellings_of(file) if file else (), agent_id, for_a_caller)
        return self._find(query, limit, self._hits)

    def recall(self, text: str, agent_id: str, chats: Collection[str], besides: str | None) -> Found:
        def hits(events: SearchedLog, found: Iterator[FoundEvent], query: IndexQuery) -> Iterator[Hit]:
            theirs = (event for event in found if event.chat in chats and event.message_id != besides)
            spoken = (event for event in theirs if contents.is_conversation(event.data))
            return (hit for hit in self._hits(events, spoken, query, _RECALLED_CHARS) if not hit.undone)

        return self._find(IndexQuery(Terms(text), (), agent_id, for_a_caller=True), _RECALLED_HITS, hits)

    def _find(self, query: IndexQuery, limit: int, hits_among: _HitFinder) -> Found:
        if not (query.terms or query.paths):
            return Found([])

        def find(events: SearchedLog, index: Index) -> Found:
            mark = index.mark()
            end = events.ahead(mark, _BACKLOG_EVENTS)
            is_behind = events.ahead(end, 1) != end
            with closing(Index(IN_MEMORY)) as unsaved:
                try:
                    if end != mark and not is_behind:
                        self._store(events, index, end)
                except _FAILURES as error:
                    if is_unusable(error):
                        raise
                    unsaved.add(self._documents(events, mark, end), end)  # the disk is full, for instance
                found = map(events.found, chain(unsaved.find(query), index.find(query)))
                hits = list(islice(hits_among(events, filter(None, found), query), limit + 1))
            # The history that a fork or a snapshot brings is logged late, with its original times.
            newest_first = sorted(hits[:limit], key=lambda hit: hit.time, reverse=True)
            return Found(newest_first, more=len(hits) > limit, indexing=is_behind)

        try:
            try:
                return self._with_index(find)
            except _FAILURES:  # the file cannot even be made or read
                return self._run(find, IN_MEMORY)
        except sqlite3.Error as error:
            raise database.translate(error, self._home.database) from None

    def _with_index(self, job: Callable[[SearchedLog, Index], T]) -> T:
        """Run a job, with a new index if the one that is there turns out to be of no use."""
        path = self._home.search_index
        try:
            return self._run(job, path)
        except sqlite3.Error as error:
            if not is_unusable(error):
                raise
            log.info("the search index is built again: %s", error)
        discard(path)
        return self._run(job, path)

    def _run(self, job: Callable[[SearchedLog, Index], T], path: str) -> T:
        with closing(database.open_for_reading(self._home.database)) as db, closing(Index(path)) as index:
            db.execute("BEGIN")  # one snapshot for the whole job
            if not (events := SearchedLog(Queries(db))).has(index.mark()):
                raise sqlite3.DatabaseError("it belongs to another log")
            return job(events, index)

    def _store(self, events: SearchedLog, index: Index, end: LastIndexed) -> None:
        disk = os.statvfs(self._home.path)
        if disk.f_bavail * disk.f_frsize < _SPARE_BYTES:
            raise OSError(errno.ENOSPC, "the disk is almost full")
        index.add(self._documents(events, index.mark(), end), end)

    def _documents(self, events: SearchedLog, after: LastIndexed, until: LastIndexed) -> Iterator[Document]:
        for seq, agent_id, data in events.between(after, until):
            if said := contents.said_in(data):
                shown = said.for_a_caller
                yield Document(seq, agent_id, shown, "" if said.text == shown else said.text, ())
            elif isinstance(data, e.CheckpointSaved) and data.when == "after" and data.paths:
                tops = self._tops(events, agent_id, data.root)
                yield Document(seq, agent_id, "", "", {n for path in data.paths for n in contents.names_of(path, tops)})

    def _tops(self, events: SearchedLog, agent_id: str, root: str) -> list[str]:
        owner_id = root.removeprefix(self._home.agent_dir("")).partition("/")[0]  # a child may work in its parent's
        return contents.tops_of(root, events.tree_of(agent_id) or events.tree_of(owner_id))

    def _hits(
        self, events: SearchedLog, found: Iterator[FoundEvent], query: IndexQuery, chars: int = EXCERPT_CHARS
    ) -> Iterator[Hit]:
        """Yield a hit for each event that may be shown, except for one that repeats another of the same message."""
        seen: set[tuple[str, str, int]] = set()
        for event in found:
            if query.for_a_caller and not _is_in_a_transcript(event):
                continue
            said = contents.said_in(event.data) or contents.Said("file", "")
            if (key := (event.message_id or event.agent_id, said.kind, hash(said.text))) in seen:
                continue
            seen.add(key)
            said = said._replace(text=self._mask(said.text or self._changed(events, event, query)))
            yield Hit(
                agent=event.agent,
                turn=event.turn,
                kind=said.kind,
                excerpt=query.terms.excerpt(said.for_a_caller if query.for_a_caller else said.text, chars),
                time=event.time,
                message=event.message_id,
                chat=event.chat,
                in_trash=bool(event.in_trash),
                undone=events.is_undone(event),
            )

    def _changed(self, events: SearchedLog, event: FoundEvent, query: IndexQuery) -> str:
        """List the paths of a checkpoint that were asked for."""
        if not isinstance(saved := event.data, e.CheckpointSaved):
            return ""
        tops, wanted = self._tops(events, event.agent_id, saved.root), set(query.paths)
        return ", ".join(path for path in saved.paths if not wanted.isdisjoint(contents.names_of(path, tops)))


def _is_in_a_transcript(event: FoundEvent) -> bool:
    """Whether a caller of MCP could read it with `get_messages`."""
    return bool(event.message_id) and not (event.in_trash or event.never_ran)
