"""The web_fetch and web_search tools. They run in the supervisor, which holds the search key."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from roost.config.web import WebConfig
from roost.core.jobs import Result
from roost.core.spec import Spec
from roost.core.tools import WebTool
from roost.credentials.keys import Keyring

if TYPE_CHECKING:
    from roost.builtin.web.runner import WebToolRunner


class Web:
    """Runs web tools, importing the rest of this package on first use."""

    def __init__(self, config: Callable[[], WebConfig], keyring: Keyring) -> None:
        self._config = config
        self._keyring = keyring
        self._runner: WebToolRunner | None = None

    async def close(self) -> None:
        if self._runner:
            self._runner.close()

    async def run(self, tool: WebTool, spec: Spec, call_id: str, outputs: str) -> Result:
        """Returns a failure as a result too. A long result is saved whole in the call's file, in `outputs`."""
        from roost.builtin.web.runner import WebToolRunner

        self._runner = self._runner or WebToolRunner(self._keyring)
        return await self._runner.run(tool, self._config(), spec, call_id, outputs)
