"""Runs calls of the web tools."""

import asyncio
import contextlib
import os

from roost.builtin.web.client import Client, WebError
from roost.builtin.web.pages import Pages, WebPage
from roost.builtin.web.search import Throttle, search
from roost.config.web import WebConfig
from roost.core import limits
from roost.core.hosts import HostList
from roost.core.jobs import Result, output_file
from roost.core.spec import Spec
from roost.core.text import one_line
from roost.core.tools import WebFetch, WebTool
from roost.credentials.keys import Keyring
from roost.worker.output import Output


class WebToolRunner:
    """Runs a fetch or a search, then masks and stores its output."""

    def __init__(self, keyring: Keyring) -> None:
        self._keyring = keyring
        self._client = Client()
        self._pages = Pages()
        self._throttle = Throttle()
        self._slots = asyncio.Semaphore(limits.WEB_CALLS_AT_ONCE)

    def close(self) -> None:
        self._client.close()

    async def run(self, tool: WebTool, config: WebConfig, spec: Spec, call_id: str, outputs: str) -> Result:
        hosts = HostList(spec.allow_hosts if spec.isolated else ())
        async with self._slots:
            try:
                if isinstance(tool, WebFetch):
                    response = await self._client.fetch(tool.url, config, hosts)
                    # PDFium is native code, so an isolated agent must not choose what it parses on the host.
                    page = await self._pages.read(response, config.timeout, converts_pdf=not spec.isolated)
                else:
                    page = WebPage(True, await search(tool, config, self._keyring, self._client, self._throttle))
            except WebError as error:
                return Result(call_id, False, one_line(self._keyring.redactor.mask(str(error)), 2000))
            return await asyncio.to_thread(self._result, page, call_id, outputs)

    def _result(self, page: WebPage, call_id: str, outputs: str) -> Result:
        with contextlib.suppress(OSError):  # the result will say that the rest could not be saved
            os.makedirs(outputs, exist_ok=True)
        with contextlib.closing(Output(output_file(outputs, call_id))) as output:
            masked = self._keyring.redactor.mask(page.text)  # first, since a cut could split a key
            output.add(masked.encode(errors="replace"))
            return Result(call_id, page.ok, output.finish(), output.stored, page.images)
