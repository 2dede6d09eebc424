"""Finds the files that decide whether a check passes: its scripts and recipes, the tests, and their config."""

import json
import posixpath
import re
import tomllib
from collections.abc import Awaitable, Callable, Collection, Iterator
from fnmatch import fnmatchcase
from typing import Any

_TEST = re.compile(
    r"(^|/)(tests?|__tests__|specs?|testdata|e2e|__snapshots__)/|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$"
    r"|[._-](test|spec)s?\.\w+$|(Tests?|Spec)\.(java|kt|cs|php|swift|scala)$|\.bats$"
)
_TEST_CONFIG = (
    *("pytest.ini", ".pytest.ini", "pytest.toml", "tox.ini", "setup.cfg", ".coveragerc"),
    *("jest.config.*", "jest.setup.*"),
    *("vitest.*", ".mocharc*", "playwright.config.*", "cypress.config.*", "karma.conf.*", "phpunit.xml*", ".rspec"),
)
# The recipe or config files that each program reads.
_RECIPES = {
    **dict.fromkeys(("make", "gmake"), ("Makefile", "makefile", "GNUmakefile", "*.mk")),
    **dict.fromkeys(("npm", "yarn", "pnpm", "bun"), ("package.json",)),
    "just": ("justfile", "Justfile", ".justfile"),
    "task": ("Taskfile.y*ml",),
    "rake": ("Rakefile",),
    "tox": ("tox.ini", "tox.toml"),
    "nox": ("noxfile.py",),
    "pre-commit": (".pre-commit-config.yaml",),
    "ruff": ("ruff.toml", ".ruff.toml"),
    "mypy": ("mypy.ini", ".mypy.ini"),
    "flake8": (".flake8",),
    "eslint": ("eslint.config.*", ".eslintrc*", ".eslintignore"),
    "tsc": ("tsconfig*.json",),
}
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "source", "."}
_INTERPRETER = re.compile(r"python[\d.]*|node|deno|tsx|ts-node|ruby|perl|php|lua|Rscript|pwsh")
_WRAPPERS = {
    *("env", "exec", "command", "time", "timeout", "nice", "sudo", "xvfb-run", "npx", "bunx", "uvx", "coverage"),
    *("uv", "poetry", "pipenv", "hatch", "pdm", "bundle", "run", "if", "then", "else", "elif", "do", "while", "!", "{"),
}
# Programs that only read files, and run no tests.
_INSPECTORS = {
    *("grep", "rg", "test", "[", "[[", "diff", "cmp", "cat", "wc", "ls", "find", "head", "tail", "sed", "awk", "jq"),
    *("true", "false", ":", "echo", "printf", "cd", "set", "exit", "touch", "sleep", "fi", "done", "}", "git"),
    *("ruff", "black", "mypy", "pyright", "flake8", "eslint", "prettier", "tsc", "gofmt", "shellcheck"),
}
_SEPARATOR = re.compile(r"(\|\||&&|[;|\n]|(?<![<>])&(?!>))")
_EXPANSION = re.compile(r"\$\([^()]*\)|\$\{[^{}]*\}|`[^`]*`|\$\w+")
_OPTION = re.compile(r"-|\w+=|\d[\d.]*[smh]?$")
_SCRIPT = re.compile(r"\.(sh|bash|py|[cm]?[jt]s|rb|pl|php|lua)$")
_RULE = re.compile(r"(?m)^@?([^\s:#=][^:#=\n]*)::?(?!=)(.*)((?:\n[ \t].*)*)")
_MAX_SCRIPTS = 50

Read = Callable[[str], Awaitable[str]]


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


class CheckFiles:
    """The files that a check depends on, found by following its command through the base commit's scripts."""

    def __init__(self, files: Collection[str], read: Read) -> None:
        self._files = files
        self._read = read
        self._scripts: set[str] = set()
        self._opened: set[tuple[str, ...]] = set()
        self._programs: set[str] = set()
        self._runs_tests = False

    async def follow(self, script: str, folder: str) -> None:
        """Records what a shell script runs. `folder` is its working directory, relative to the checkout."""
        for program, *arguments in _commands(script):
            if program == "cd" and arguments:
                folder = posixpath.normpath(posixpath.join(folder, arguments[-1]))
            else:
                await self._follow_command(program, arguments, folder)

    async def _follow_command(self, program: str, arguments: list[str], folder: str) -> None:
        name, operands = posixpath.basename(program), [word for word in arguments if not word.startswith("-")]
        is_interpreter = program == "$" or _INTERPRETER.fullmatch(name)
        if name in _SHELLS and "-c" in arguments:
            await self.follow(" ".join(arguments[arguments.index("-c") + 1 :]), folder)
        elif is_interpreter and "-m" in arguments[:-1]:
            await self.follow(" ".join(arguments[arguments.index("-m") + 1 :]), folder)
        elif name in _SHELLS or is_interpreter:
            scripts = (word for word in operands if program != "$" or _SCRIPT.search(word))
            await self._follow_script(
                next((word for word in scripts if self._find(word, folder)), ""), folder, name in _SHELLS
            )
        elif "/" in program and self._find(program, folder):
            await self._follow_script(program, folder, False)
        else:
            await self._follow_program(name, operands, folder)
            if name in _INSPECTORS or name in _RECIPES:
                return
            # The program may be an unknown wrapper, or the value of a wrapper's option.
            for index, word in enumerate(arguments):
                is_a_program = word in _SHELLS - {"."} or word in _RECIPES or _INTERPRETER.fullmatch(word)
                if is_a_program or (word.startswith("./") and (_SCRIPT.search(word) or "." not in word[2:])):
                    await self._follow_command(word, arguments[index + 1 :], folder)
                    break

    def counts(self, path: str) -> bool:
        """Whether the file can affect the result of the check."""
        name = posixpath.basename(path)
        patterns = [pattern for program in self._programs for pattern in _RECIPES.get(program, ())]
        if self._runs_tests:
            patterns += _TEST_CONFIG
        is_config = name == "pyproject.toml" or (name == "package.json" and self._runs_tests)
        is_config = is_config or any(fnmatchcase(name, pattern) for pattern in patterns)
        return path in self._scripts or is_config or (self._runs_tests and is_test(path))

    def restored(self, path: str, old: str, new: str) -> str | None:
        """Returns the manifest with the base's check settings put back, or None if those are unchanged."""
        try:
            if path.endswith("package.json"):
                before, after = json.loads(old), json.loads(new)
                mixed = after | {key: before[key] for key in ("jest", "mocha", "ava") if key in before}
                mixed["scripts"] = after.get("scripts", {}) | before.get("scripts", {})
                return None if mixed == {"scripts": {}} | after else json.dumps(mixed, indent=2) + "\n"
            return None if self._settings(old) == self._settings(new) else old
        except (ValueError, TypeError, AttributeError, RecursionError):
            return old

    def _settings(self, pyproject: str) -> list[Any]:
        tools = tomllib.loads(pyproject).get("tool", {})
        used = self._programs | ({"pytest", "coverage"} if self._runs_tests else set())
        return [tools.get(name) for name in sorted(used)]

    async def _follow_script(self, word: str, folder: str, is_shell: bool) -> None:
        found = self._find(word, folder)
        self._runs_tests |= not found
        for path in found:
            if (text := await self._read_once(path)) is None:
                continue
            if is_shell or re.match(r"#!.*\b(ba|da|z|k)?sh\b", text) or path.endswith(".sh"):
                await self.follow(text, folder)
            else:
                self._runs_tests = True

    async def _follow_program(self, program: str, operands: list[str], folder: str) -> None:
        self._programs.add(program)
        self._runs_tests |= program not in _INSPECTORS
        if program in _INSPECTORS or program not in _RECIPES:
            return
        # An operand may be the recipe, as with `make -f`, or its folder, as with `make -C`.
        candidates = [posixpath.join(word, name) for word in ("", *operands) for name in _RECIPES[program]]
        for word in (*candidates, *(operands if program == "make" else ())):
            path = posixpath.normpath(posixpath.join(folder, word))
            if path in self._files and (text := await self._read_once(path, *operands)):
                await self.follow(_commands_of(path, text, operands), posixpath.dirname(path))

    async def _read_once(self, path: str, *targets: str) -> str | None:
        if (path, *targets) in self._opened or len(self._opened) >= _MAX_SCRIPTS:
            return None
        self._opened.add((path, *targets))
        self._scripts.add(path)
        return await self._read(path)

    def _find(self, word: str, folder: str) -> list[str]:
        """Returns the files that a word may name. A path that begins with a variable may be anywhere."""
        if "$" in word:
            tail = re.sub(r"^(\.*/)*", "", word.rpartition("$")[2])
            return [path for path in self._files if tail and f"/{path}".endswith(f"/{tail}")]
        path = posixpath.normpath(posixpath.join(folder, word))
        return [path] if path in self._files else []


def _commands(script: str) -> Iterator[list[str]]:
    """Yields the words of each command whose exit status may matter. One that only feeds a pipe does not."""
    text = _EXPANSION.sub("$", re.sub(r"(?m)(^|\s)#.*", "", script).replace("\\\n", " ").replace("$(MAKE)", "make"))
    pieces = [*_SEPARATOR.split(re.sub(r"""["'()]""", "", text)), ""]
    for command, separator in zip(pieces[::2], pieces[1::2], strict=False):
        words = command.lstrip("\t @+-").split()
        while words and (words[0] in _WRAPPERS or _OPTION.match(words[0])):
            del words[0]
        if words and (separator != "|" or "pipefail" in script or re.search("test|check", command)):
            yield words


def _commands_of(path: str, recipe: str, operands: list[str]) -> str:
    """Returns the commands of the named targets, or else of the first target, and of their prerequisites."""
    if path.endswith("package.json"):
        try:
            scripts = json.loads(recipe)["scripts"]
            return "\n".join(scripts.get(when + name, "") for name in operands for when in ("pre", "", "post"))
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            return ""
    rules = [(names.split(), needs.split(), lines) for names, needs, lines in _RULE.findall(recipe)]
    targets = [name for names, _, _ in rules for name in names if not name.startswith(".")]
    wanted, commands = [name for name in operands if name in targets] or targets[:1], []
    for target in wanted:  # the list grows during the loop
        for names, needs, lines in rules:
            if target in names:
                wanted += [need for need in dict.fromkeys(needs) if need not in wanted]
                commands.append(lines)
    return "\n".join(commands)
