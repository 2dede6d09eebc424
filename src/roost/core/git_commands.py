"""Recognises git commands that only read the repository that they run in."""

import re
import shlex

_FORMS = r"""
    --oneline --graph --decorate(=\w+)? --no-decorate --all --reverse --first-parent --(no-)?merges --follow
    --abbrev-commit --date=\S+ --(format|pretty)=(?!.*%G).* --(since|until|after|before|author|grep)=.* --max-count=\d+
    -\d+ -n\d* --skip=\d+ --count --stat(=[\d,]+)? --numstat --shortstat --summary --name-only --name-status --patch -p
    --no-patch -s --cached --staged --check --word-diff -w -U\d+ --unified=\d+ -M --find-renames --diff-filter=\w+
    --merge-base --no-color --color(=\w+)? --no-ext-diff -[SG].+ --"""
# Options are listed, since others write files (--output), run programs (--ext-diff) or read outside (--no-index).
_OPTIONS = {
    **dict.fromkeys(("log", "show", "diff", "rev-list"), _FORMS),
    "status": r"-[sb]+ --short --branch --porcelain(=\w+)? -u\w* --untracked-files(=\w+)? --ignored --",
    "blame": r"-L[\d,+]* -[wsle] --",
    "grep": r"-[nilwcEFIvh]+ -[ABC]\d* -e --line-number --ignore-case --cached --untracked --",
    "ls-files": r"-[cdmos]+ --cached --deleted --modified --others --exclude-standard --",
    "ls-tree": r"-[rdlt]+ --name-only --",
    "rev-parse": r"--abbrev-ref --short --verify --show-toplevel --is-inside-work-tree",
    "merge-base": r"--is-ancestor --all",
    "branch": r"-[arv]+ --all --remotes --list --show-current",
}
_QUOTED = re.compile(r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.""")


def only_reads(command: str) -> bool:
    """Whether one simple command, as `simple_commands` gives it, is a git command that changes nothing."""
    if re.search(r"[*?\[]", _QUOTED.sub("", command)):  # the shell could turn it into any option or path
        return False
    match [word for position, word in enumerate(shlex.split(command)) if (position, word) != (1, "--no-pager")]:
        case ["git", name, *words] if name in _OPTIONS:
            options = "|".join(_OPTIONS[name].split())
            return all(
                re.fullmatch(options, word) if word.startswith("-") else _stays_inside(name, word) for word in words
            )
    return False


def _stays_inside(name: str, word: str) -> bool:
    """Whether an argument is a revision, or a path below the current directory. For `branch`, it would make one."""
    return name != "branch" and not word.startswith(("/", "~")) and ".." not in word.split("/")
