"""`spawn --issue`: makes a task of an issue on the repository's forge."""

from roost.core import environ as variables
from roost.core.environ import Environ
from roost.core.errors import RoostError
from roost.forges.forge import login_of
from roost.supervisor.features.pulls import texts
from roost.supervisor.features.pulls.access import ForgeAccess
from roost.workspaces import places


async def task_from(access: ForgeAccess, number: int, directory: str, environ: Environ) -> tuple[str, list[str]]:
    """Return the task, and warnings. Of the comments, it has only those by people with write access."""
    for_git = variables.for_commands(environ)
    if not (location := await places.locate(directory, for_git)):
        raise RoostError("invalid_input", f"issue: {directory} is not in a git repository, so it has no forge")
    forge = (await access.find(places.at_repo(location.repo, for_git), None, environ)).forge
    try:
        issue, *comments = await forge.issue(number)
    except RoostError as error:
        if error.code != "not_found":
            raise
        raise RoostError(
            "not_found", f"{forge.repo.path} has no issue {number} that {forge.token.source} may read"
        ) from None
    if issue.pull_request:
        raise RoostError("invalid_input", f"{issue.html_url} is a pull request; give the number of an issue")
    heard = [comment for comment in comments if await forge.may_write(login_of(comment.user))]
    warnings = []
    if left_out := len(comments) - len(heard):
        warnings.append(f"{left_out} of its comments are left out, as their authors are not known to have write access")
    if not (is_trusted := bool(await forge.may_write(login_of(issue.user)))):
        warnings.append(f"the issue is a stranger's text, so read {issue.html_url} before you let the agent act on it")
    return texts.issue_task(number, issue, is_trusted, heard), warnings
