"""`init`: drafts and trusts a repository's roost.toml, checks the model, and runs the preflight."""

import asyncio
import os
from pathlib import Path

from roost.config.repo_config import parse_repo_config
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.core.names import new_id
from roost.core.spec import Spec
from roost.core.views import Finding, RepoSetup
from roost.credentials.redactor import Redactor
from roost.home.files import read_text
from roost.home.layout import file_error
from roost.supervisor.features.backlog.trials import Trials
from roost.supervisor.features.model_check import ModelCheck
from roost.supervisor.specs.defaults import A_PERSON
from roost.supervisor.specs.repo_configs import RepoConfigs
from roost.supervisor.specs.resolver import SpecResolver
from roost.supervisor.specs.rules import Fields
from roost.supervisor.work.preflight import failure_warning


class RepoInit:
    """Gets a repository ready for agents. Run again, it only repeats the checks."""

    def __init__(
        self, redactor: Redactor, repos: RepoConfigs, resolver: SpecResolver, model_check: ModelCheck, trials: Trials
    ) -> None:
        self._redactor = redactor
        self._repos = repos
        self._resolver = resolver
        self._model_check = model_check
        self._trials = trials

    async def run(self, directory: str, fields: Fields, environ: Environ | None) -> RepoSetup:
        if not (path := await asyncio.to_thread(self._repos.path_for, directory)):
            raise RoostError("invalid_input", f"{directory[:500]} is not in a git repository; run `git init` first")
        given = {name: value for name, value in fields.items() if value is not None}
        if is_new := not await asyncio.to_thread(os.path.lexists, path):
            await self._repos.current(directory)  # which refuses a file whose name is nearly right
            await asyncio.to_thread(self._write_draft, path, given)
            await self._repos.trust(directory)
        elif given:
            raise RoostError("conflict", f"{path} exists; put {min(given)} in it, and run `roost trust`")
        await self._repos.current(directory)
        findings = await self._findings({"dir": os.path.dirname(path), "worktree": True}, environ)
        return RepoSetup(file=path, text=await asyncio.to_thread(read_text, path), created=is_new, findings=findings)

    def _write_draft(self, path: str, given: Fields) -> None:
        from roost.supervisor.features.backlog.drafting import draft

        text = draft(os.path.dirname(path), given)
        parse_repo_config(path, text)
        if self._redactor.mask(text) != text:
            raise RoostError("invalid_input", "a flag holds a key or secret; leave it out, and use `roost secret`")
        try:
            Path(path).write_text(text, encoding="utf-8")
        except OSError as error:
            raise file_error(error, f"write {path}", "check its folder") from None

    async def _findings(self, fields: Fields, environ: Environ | None) -> list[Finding]:
        try:
            spec = (await self._resolver.new(new_id("a"), fields, environ, A_PERSON)).spec
        except RoostError as error:
            what = "model" if error.code == "unknown_model" else "settings"
            again = "it did not run; mend the problem above, and run `roost init` again"
            return [Finding(what, "problem", error.message), Finding("preflight", "warning", again)]
        if spec.kind_traits.runs_in_worker:
            findings = [Finding("model", "ok", f"not called, since {spec.program} chooses its own")]
        else:
            findings = await self._model_check.run(spec.model, environ)
        return [*findings, await self._preflight(fields, spec, environ)]

    async def _preflight(self, fields: Fields, spec: Spec, environ: Environ | None) -> Finding:
        try:
            results = await self._trials.run(fields, environ, A_PERSON, [spec.check] if spec.check else [])
        except RoostError as error:
            return Finding("preflight", "problem", error.message)
        if not spec.check:
            return Finding("preflight", "warning", "there is no check, so any work will count as ok; add one")
        if not (result := results[spec.check]).passed:
            return Finding("preflight", "warning", failure_warning(spec.check, result))
        return Finding("preflight", "ok", f"`{spec.check}` passes in a new worktree, in the {spec.runtime} runtime")
