"""Backlog files, drafts of roost.toml, and the URLs of remotes, as plain functions."""

import pytest

from roost import RoostError
from roost.config.backlog import parse_backlog
from roost.config.repo_config import parse_repo_config
from roost.forges.remotes import repo_of
from roost.supervisor.features.backlog.drafting import draft


def test_defaults_stand_at_the_top_or_in_a_table_and_paths_are_the_files_own():
    text = 'check = "x"\n[defaults]\nskills = ["s"]\n[tasks."v1.2"]\ntask = """\nGo.\n"""\ndir = "../shop"\n'
    backlog = parse_backlog("/plans/night.toml", text)
    assert (backlog.group, backlog.defaults) == ("night", {"check": "x", "skills": ["/plans/s"]})
    assert backlog.tasks == [("v1.2", "Go.", (), {"dir": "/plans/../shop"})]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "n.toml: it has no task"),
        ('[[tasks]]\ntask = "x"', "n.toml:1: tasks must be a table"),
        ('[task.a]\ntask = "x"', "n.toml:1: unknown key 'task'; did you mean 'tasks'?"),
        ('[tasks.v1.2]\ntask = "x"', 'needs quotes: [tasks."v1.2"]'),
        ("[tasks.a]\ncheck = 'x'", "n.toml:1: a needs task"),
        ('[tasks.a]\ntask = "x"\nafter = "a"', "n.toml:3: the tasks form a cycle (a after a)"),
        ('[tasks.a]\ntask = "x"\nterminal = "claude"', 'n.toml:3: terminal is a kind; write kind = "terminal"'),
        (
            '[tasks.a]\ntask = """\n[tasks.b]\nx = 1\n"""\n# [tasks.b]\n[tasks.b]\ntask = "a, x = 2"\nx = 1',
            "n.toml:9: unknown",
        ),
        ('[tasks]\na = { task = "x" }\nb = { task = "x", max_steps = 0 }', "n.toml:3: max_steps"),
        ('run_budget_usd = "1,50"\n[tasks.a]\ntask = "x"', "n.toml:1: run_budget_usd"),
    ],
)
def test_a_mistake_is_placed(text, said):
    with pytest.raises(RoostError) as refusal:
        parse_backlog("/n.toml", text)
    assert said in refusal.value.message


@pytest.mark.parametrize(
    ("files", "setup", "check"),
    [
        ({}, None, None),
        ({"pyproject.toml": "pytest", "uv.lock": ""}, "uv sync --frozen --all-extras", "uv run --frozen pytest"),
        (
            {"requirements.txt": "pytest", "Makefile": "test:"},
            "python3 -m venv .venv && .venv/bin/pip install -q -r requirements.txt pytest",
            ".venv/bin/python -m pytest",
        ),
        ({"package.json": '{"scripts": {"test": "jest"}}', "package-lock.json": ""}, "npm ci", "npm test"),
        ({"package.json": '{"test": "x"}', "pnpm-lock.yaml": ""}, "pnpm install --frozen-lockfile", "pnpm test"),
        ({"package.json": '{"test": "echo \\"Error: no test specified"}'}, "npm install --no-package-lock", None),
        ({"Cargo.toml": "", "go.mod": ""}, "cargo fetch && go mod download", "cargo test && go test ./..."),
        ({"go.mod": "", "Makefile": "test := 1\ncheck: build\n"}, "go mod download", "make check"),
    ],
)
def test_a_draft_follows_what_the_repository_has(tmp_path, files, setup, check):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    fields = parse_repo_config("/roost.toml", draft(str(tmp_path), {"env": {"A": '"\n'}})).fields
    assert (fields.get("setup"), fields.get("check"), fields["env"]) == (setup, check, {"A": '"\n'})


@pytest.mark.parametrize(
    ("url", "api"),
    [
        ("git@github.com:me/shop.git", "https://api.github.com"),
        ("ssh://git@ssh.github.com:443/me/shop", "https://api.github.com"),
        ("https://me:secret@GitHub.com/me/shop/", "https://api.github.com"),
        ("https://git.example:3000/forge/me/shop.git", "https://git.example:3000/forge/api/v1"),
        ("ssh://git@git.example:2222/me/shop.git", "https://git.example:3000/forge/api/v1"),
        *(
            (url, None)
            for url in ("https://git.example/forge/me/shop", "https://github.com.example/me/shop", "/srv/shop")
        ),
        *((url, None) for url in ("https://github.com/me/../x", "https://github.com:x/me/shop", "git@github.com:shop")),
    ],
)
def test_the_forge_comes_from_the_remote(url, api):
    environ = {"GITEA_URL": "https://git.example:3000/forge/"}
    if api:
        assert ((repo := repo_of("origin", [url], environ)).api, repo.path) == (api, "me/shop")
    else:
        with pytest.raises(RoostError, match="GITEA_URL"):
            repo_of("origin", [url], environ)
