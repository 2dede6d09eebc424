"""Profiles, which describe a coding CLI as data: how to start it, read its screen and answer its dialogs."""

import re
import shlex
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from roost.core.errors import RoostError
from roost.core.logins import SETTINGS_FILES
from roost.core.parsing import parse
from roost.core.state import Reason

Words = tuple[str, ...]

SHELLS = ("sh", "bash", "zsh", "dash", "fish", "ksh")

# The modules in worker/terminal/dialects/, each with the profile fields that may name it.
DIALECTS = {
    "claude": ("hooks", "log"),
    "codex": ("hooks", "log"),
    "gemini": ("log",),
    "copilot": ("log",),
    "opencode": ("hooks",),
    "pi": ("hooks",),
    "qwen": ("hooks", "log"),
    "aider": ("hooks",),
}
_SECRET = re.compile(r"(KEY|TOKEN|PASSWORD|HEADERS)$|SECRET")


class Rule(msgspec.Struct, frozen=True, kw_only=True):
    """Recognises a state on the screen when all its patterns match.

    A group named `text` captures what a dialog asks.
    """

    state: Literal["idle", "working", "blocked"]
    reason: Reason | None = None
    detail: str | None = None
    title: str | None = None
    cursor: str | None = None  # searched in the cursor's line, with ‸ at the cursor
    bottom: str | None = None  # searched in the last `lines` lines that are not blank
    lines: Annotated[int, Meta(ge=1, le=200)] = 4
    request: bool = False  # whether the dialog may be answered from outside the terminal
    approve: Words = ()  # for a dialog that does not take the profile's keys
    dismiss: str | None = None  # the key that declines what is offered, and changes nothing


class Keys(msgspec.Struct, frozen=True, kw_only=True):
    """The keys that Roost presses to control a CLI."""

    interrupt: Words = ("ctrl-c",)
    approve: Words = ()
    deny: Words = ()
    clear: Words = ()  # empties the input box


class Login(msgspec.Struct, frozen=True, kw_only=True):
    """How `roost login` logs a CLI in. Paths are relative to the CLI's home."""

    args: Words = ()
    files: Words = ()  # what a login leaves; without the first, it has failed
    settings: dict[str, str] = {}  # by file: the JSON or TOML to add, which skips the first-run screens
    dies_with: str | None = None  # matches the last output of a CLI that has exited for lack of a login
    advice: str | None = None  # for a login that left no file


class Profile(msgspec.Struct, frozen=True, kw_only=True):
    """The description of one coding CLI, as read from its TOML file."""

    programs: Words = ()  # its process names; the first is its command
    prose: bool = True  # false for a program that would run what is typed, such as a database's prompt
    args: Words = ()
    default_args: Words = ()  # left out when the user gives the same first flag
    session_args: Words = ()  # for a CLI that lets its caller choose the {session} id
    resume_args: Words = ()
    model_args: Words = ()
    bare_prompt: bool = False  # a word that belongs to no option is a prompt, which a resume leaves out
    first_only: Words = ()  # options that a resume leaves out, with their values
    switches: Words = ()  # options that take no value
    list_options: Words = ()  # options that take several
    team_args: Words = ()  # give it an MCP server, whose command stands in {server_json} or {server_toml}
    env: Words = ()  # variables that it inherits from its creator; * is a wildcard
    secrets: Words = ()  # those among them that hold a credential, though their names do not say so
    aliases: dict[str, str] = {}  # its own names for the variables that hold a provider's key or base URL
    hosts: Words = ()  # what it has to reach when `allow_hosts` narrows its network
    quiet_args: Words = ()  # these two then turn off its update checks and the like, which would each be refused
    quiet_env: dict[str, str] = {}
    hooks: str | None = None  # the dialect that installs its hooks
    log: str | None = None  # the dialect that reads its log
    empty_input: str | None = None  # matches the cursor's line when nothing has been typed
    own_answer: str | None = None  # matches the option of a question that takes free text
    keys: Keys = Keys()
    login: Login = Login()
    rules: tuple[Rule, ...] = ()
    acp: Words = ()  # the command that speaks ACP
    acp_env: dict[str, str] = {}
    acp_mode: str | None = None
    acp_auth: str | None = None  # the id of the way to authenticate, or empty for none; by default by API key

    @property
    def reads_prose(self) -> bool:
        return self.prose and not any(program in SHELLS for program in self.programs)

    def granted(self, environ: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
        """Return the variables in `environ` that the CLI inherits: first the plain ones, then the secret ones."""
        mine = {name: value for name, value in environ.items() if any(fnmatchcase(name, p) for p in self.env)}
        secret = {name for name, value in mine.items() if _is_secret(name, value) or name in self.secrets}
        plain = {name: value for name, value in mine.items() if name not in secret}
        return plain, {name: mine[name] for name in secret if mine[name]}


def _is_secret(name: str, value: str) -> bool:
    return bool(_SECRET.search(name) or re.search(r"://[^/]*@", value))


def scope_of(plain: Mapping[str, str]) -> str:
    """Return the server URLs that a CLI's secrets came with. Only agents with the same scope get those secrets."""
    return " ".join(f"{name}={value}" for name, value in sorted(plain.items()) if name.endswith("_URL"))


def parse_profile(name: str, table: Mapping[str, Any], base: Profile | None) -> Profile:
    """Build a profile by laying `table` over `base`. Its rules come before base's, and its `env` adds to base's."""
    from roost.core.hosts import HostList
    from roost.core.terminal import check_key_names

    base = base or Profile(programs=(name,))
    fields = {**msgspec.to_builtins(base), **table}
    if isinstance(table.get("keys"), dict):
        fields["keys"] = parse(msgspec.to_builtins(base.keys) | table["keys"], Keys)
    if isinstance(table.get("login"), dict):
        fields["login"] = parse(msgspec.to_builtins(base.login) | table["login"], Login)
    if isinstance(rules := table.get("rules"), list) and all(isinstance(rule, dict) for rule in rules):
        fields["rules"] = [*(parse(rule, Rule) for rule in rules), *base.rules]
    if isinstance(table.get("env"), list):
        fields["env"] = [*base.env, *table["env"]]
    profile = parse(msgspec.to_builtins(fields), Profile)
    if not profile.programs:
        raise RoostError("invalid_input", "programs: name at least one")
    HostList(profile.hosts)
    for field, dialect in (("hooks", profile.hooks), ("log", profile.log)):
        known = [each for each, supported in DIALECTS.items() if field in supported]
        if dialect is not None and dialect not in known:
            raise RoostError("invalid_input", f"{field}: {dialect[:80]!r} is not one of {', '.join(known)}")
    for keys in (*msgspec.structs.astuple(profile.keys), *(rule.approve for rule in profile.rules)):
        check_key_names(keys)
    check_key_names([rule.dismiss for rule in profile.rules if rule.dismiss])
    for path in (*profile.login.files, *profile.login.settings):
        if "\0" in path or {"", ".."} & set(path.split("/")):
            raise RoostError("invalid_input", f"login: {path[:80]!r} is not a relative path inside the CLI's home")
        if path in profile.login.settings and not path.endswith(SETTINGS_FILES):
            raise RoostError(
                "invalid_input", f"login: settings can go only in .json and .toml files, not {path[:80]!r}"
            )
    for number, rule in enumerate(profile.rules, 1):
        if not (rule.title or rule.cursor or rule.bottom):
            raise RoostError("invalid_input", f"rule {number} needs a title, cursor or bottom pattern")
        if (rule.reason or rule.request) and rule.state != "blocked":
            raise RoostError("invalid_input", f"rule {number} may have a reason or request only if it is blocked")
    return profile


def check_patterns(profile: Profile) -> None:
    """Raise RoostError if one of the profile's patterns is not a valid regular expression."""
    in_rules = (pattern for rule in profile.rules for pattern in (rule.title, rule.cursor, rule.bottom))
    for pattern in (profile.empty_input, profile.own_answer, profile.login.dies_with, *in_rules):
        try:
            re.compile(pattern or "")
        except re.error as error:
            raise RoostError("invalid_input", f"{pattern!r} is not a regular expression: {error}") from None


def profile_of(program: str, profiles: Mapping[str, Profile]) -> str | None:
    """Return the name of the profile for a process name, preferring a profile that is named after it."""
    name = program.rpartition("/")[2].lower()
    known = [key for key, profile in profiles.items() if name in map(str.lower, profile.programs)]
    return name if name in known else next(iter(known), None)


def command_for(program: str, kind: str, profiles: Mapping[str, Profile]) -> tuple[list[str], str | None]:
    """Return the command line and profile name that `--terminal X` or `--acp X` stands for."""
    from roost.core.shell import simple_commands

    try:
        words = shlex.split(program)
    except ValueError as error:
        raise RoostError("invalid_input", f"program: {str(error).lower()} in {program[:80]!r}") from None
    if not words or "\0" in program:
        raise RoostError("invalid_input", "program: give a profile's name or a command line")
    unquoted = re.sub(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""", "_", program)
    if simple_commands(program) != [program.strip(" \t")] or "=" in words[0] or re.search(r"[*?~[]", unquoted):
        if words[0] in profiles:
            raise RoostError(
                "invalid_input",
                f"program: a shell would have to run this, and {words[0]} would lose its profile; "
                "write paths in full, and use --env and --dir",
            )
        return ["/bin/sh", "-c", program], None
    if words[0].lower() in profiles and not profile_of(words[0], profiles):  # as its file is spelled, MyCli.toml
        words[0] = words[0].lower()
    if words[0] in profiles:
        profile = profiles[words[0]]
        if kind == "acp" and not profile.acp:
            raise RoostError(
                "invalid_input", f"the profile {words[0]} has no `acp` command; add one, or give it in full"
            )
        return [*(profile.acp if kind == "acp" else profile.programs[:1]), *words[1:]], words[0]
    if kind == "acp":
        command = words[0].rpartition("/")[2]
        return words, next((name for name, profile in profiles.items() if profile.acp[:1] == (command,)), None)
    return words, profile_of(words[0], profiles)
