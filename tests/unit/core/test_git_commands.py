"""Which git commands need no approval."""

import pytest

from roost.core.approval import Places, judge
from roost.core.tools import Exec


def verdict(command, *allow):
    return judge(Exec(command), mode="ask", allow=allow, places=Places("/work", "/home"))


@pytest.mark.parametrize(
    "command",
    [
        "git status -sb",
        "git --no-pager log --oneline -n 5 main..HEAD -- src/",
        "git diff --stat HEAD~2 && git show HEAD:README.md 2>&1",
        "git log --format='%h %s' -S'a b'",
        "git grep -n -e 'def .*' -- '*.py'",
        "git branch --show-current; git rev-parse --abbrev-ref HEAD",
    ],
)
def test_reading_needs_no_approval(command):
    assert verdict(command) == "allow"


@pytest.mark.parametrize(
    "command",
    [
        *("git", "git push", "git commit -m x", "git branch new", "git branch -D main", "git stash", "./git status"),
        *("git diff --output=x", "git diff --outp x", "git log --ext-diff", "git grep -Orm x", "git log --format=%GK"),
        *("git -c core.pager=rm log", "git -C /other log", "GIT_DIR=/other git log", "git diff *", "git diff .*/x y"),
        *("git diff /etc/passwd x", "git diff ../x y", "git diff ~/x y", "git diff --no-index x y", "git grep -f x"),
        *("git blame --contents x y", "git status > x", "git status; rm x", "git log $(rm x)", "git log | sh"),
    ],
)
def test_anything_more_does(command):
    assert verdict(command) == "ask"


def test_it_combines_with_what_is_allowed():
    assert verdict("git log | head -3", "exec(head *)") == "allow"
    assert verdict("git log | cut -f1 -d\\  | sort", "exec(cut *)", "exec(sort)") == "allow"
