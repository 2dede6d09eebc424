"""The client that `roost mcp` uses."""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from roost.client.connection import key_or_new, url_of
from roost.client.fleet import AsyncFleet
from roost.core.views import Action, Dispatch, Found, Receipt


class CallersFleet(AsyncFleet):
    """An AsyncFleet with the operations that the supervisor limits to the rights of an MCP caller."""

    _offered: Sequence[str] = ()

    def offering(self, directories: Sequence[str]) -> Self:
        """Set the directories and files that the caller may name."""
        self._offered = [self._api.path(directory) for directory in directories]
        return self

    async def send_as_caller(self, name: str, text: str, key: str | None, fields: Mapping[str, Any]) -> Dispatch:
        return await self._dispatch(url_of("mcp/agents", name, "messages"), {"text": text}, key, fields)

    async def spawn_as_caller(
        self, name: str | None, text: str, key: str | None, fields: Mapping[str, Any]
    ) -> Dispatch:
        return await self._dispatch("/api/mcp/tasks", {"text": text, "name": name}, key, fields)

    async def act_as_caller(self, action: Action, target: str) -> list[Receipt]:
        body = {"action": action, "target": target, **self._caller()}
        return await self._call("POST", "/api/mcp/actions", list[Receipt], body, repeatable=action != "cancel")

    async def diff_as_caller(self, request_id: str) -> str:
        return (await self._call("GET", url_of("mcp/requests", request_id, "diff"), dict[str, str]))["diff"]

    async def search_as_caller(self, text: str, file: str | None) -> Found:
        return await self._call("POST", "/api/mcp/search", Found, {"text": text, "file": file}, repeatable=True)

    async def _dispatch(self, url: str, body: dict[str, Any], key: str | None, fields: Mapping[str, Any]) -> Dispatch:
        body |= {"key": key_or_new(key), "fields": self._located(fields), **self._caller()}
        return await self._call("POST", url, Dispatch, body, repeatable=True, long_running=True)

    def _caller(self) -> dict[str, Any]:
        return {"environ": self._environ, "offered": self._offered}
