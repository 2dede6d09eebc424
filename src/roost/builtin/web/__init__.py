"""web_fetch and web_search. They run in the supervisor, where the search key is."""

from collections.abc import Callable

from roost.core.jobs import Result
from roost.core.tools import WebTool
from roost.core.web import WebConfig
from roost.providers.keys import Keyring


class Web:
    def __init__(self, config: Callable[[], WebConfig], keyring: Keyring) -> None:
        self._config = config
        self._keyring = keyring

    async def close(self) -> None:
        pass

    async def run(self, tool: WebTool, call_id: str, outputs: str) -> Result:
        """A failure is a result too. The whole of a long one goes in the call's file, in `outputs`."""
        raise NotImplementedError
