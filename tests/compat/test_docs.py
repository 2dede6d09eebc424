"""The manual names everything that the product has."""

import re
import textwrap
from typing import get_args

import click
import pytest

from paths import DOCS, ROOT
from roost import Fleet
from roost.cli import roost as cli
from roost.config.profiles import Keys
from roost.core import spec
from roost.core.errors import HTTP_STATUS, ReportCode
from roost.core.models import PROVIDERS
from roost.core.slash_commands import COMMANDS
from roost.core.tools import TOOLS
from roost.home.files import load_config
from roost.home.layout import Home
from roost.home.profiles import load_profiles
from scripts import references
from scripts.product import commands

README = ROOT / "README.md"
PAGES = [ROOT / "CONTRIBUTING.md", *DOCS.rglob("*.md")]
SOURCES = list((ROOT / "src").rglob("*.py"))


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("guides/models.md", PROVIDERS),
        ("guides/tools.md", TOOLS),
        ("reference/cli.md", COMMANDS),
        ("reference/http.md", HTTP_STATUS.keys() - get_args(ReportCode)),
        ("reference/profiles.md", [*get_args(ReportCode), *Keys.__struct_fields__]),
        ("reference/python.md", [name for name in vars(Fleet) if not name.startswith("_")]),
    ],
)
def test_a_page_names_everything_in_its_area(page, names):
    text = (DOCS / page).read_text()
    assert [name for name in names if f"`{name}" not in text] == []


def test_the_references_are_as_the_code_writes_them():
    stale = [path.name for path, text in references.pages().items() if path.read_text() != text]
    assert stale == [], "run `.venv/bin/python -m scripts.references`"


def test_every_link_leads_somewhere_and_the_readme_maps_every_page():
    def anchors(page):
        headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    broken = []
    for page in (README, ROOT / "CHANGELOG.md", *PAGES):
        for file, anchor in re.findall(r"]\((?!https?:)([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {file}#{anchor}")
    assert broken == []
    assert [page.name for page in PAGES if f"({page.relative_to(ROOT)})" not in README.read_text()] == []


def test_every_command_that_is_quoted_exists_with_its_flags():
    known = {context.command_path: context.command for context in commands()}
    wrong = []
    for page in (README, *PAGES, *SOURCES):
        quoted = r"(?:`|^)(roost [a-z][^`#|;\n]*)" if page.suffix == ".md" else r"`(roost [a-z][^`\n]*)`"
        for line in re.findall(quoted, page.read_text(), re.MULTILINE):
            words = re.sub(r"""(["']).*?\1""", "", line).split()
            command = known.get(" ".join(words[:3])) or known.get(" ".join(words[:2]))
            flags = {flag for each in command.params for flag in each.opts + each.secondary_opts} if command else ()
            if not command or any(word not in {*flags, "--help"} for word in words if re.fullmatch(r"--[\w-]+", word)):
                wrong.append(f"{page.name}: {line}")
    assert wrong == []


def test_the_messages_that_troubleshooting_quotes_are_in_the_source():
    page = (DOCS / "guides/troubleshooting.md").read_text()
    symptoms = " ".join(re.findall(r"^\| (.*?) \|", page, re.MULTILINE))
    phrases = [part.strip() for message in re.findall(r'"(.*?)"', symptoms) for part in message.split("…")]
    source = "".join(file.read_text() for file in SOURCES)
    assert phrases and [phrase for phrase in phrases if phrase not in source] == []


def test_the_files_that_the_internal_pages_name_exist():
    text = "".join((DOCS / f"internals/{page}.md").read_text() for page in ("architecture", "extending", "testing"))
    paths = re.findall(r"`([a-z_]+/[a-z_/]*(?:\.py|\.js|/))`", text)
    assert paths
    assert [path for path in paths if not any((top / path).exists() for top in (ROOT, ROOT / "src/roost"))] == []


def test_the_examples_of_a_runtime_and_a_spec_field_run():
    blocks = (DOCS / "internals/extending.md").read_text().split("```python")[1:]
    runtime, _, _, field = (textwrap.dedent(block.partition("```")[0]) for block in blocks)
    exec(runtime, defined := {})
    assert not defined["NiceRuntime"].__abstractmethods__
    exec(field, defined := {name: value for name, value in vars(spec).items() if name != "__annotations__"})
    assert defined["__annotations__"]["sign_off"].__metadata__[-1].needs == "builtin"


def test_the_example_config_loads(tmp_path):
    example = (DOCS / "reference/configuration.md").read_text().split("```toml")[1].split("```")[0]
    (tmp_path / "config.toml").write_text(example)
    assert load_config(Home(tmp_path)).providers["work"].api_key_env == "WORK_API_KEY"


def test_the_example_profile_loads(tmp_path):
    (tmp_path / "profiles").mkdir()
    example = (DOCS / "reference/profiles.md").read_text().split("```toml")[1].split("```")[0]
    (tmp_path / "profiles/mycli.toml").write_text(example)
    assert load_profiles(Home(tmp_path))["mycli"].keys.approve == ("y",)


def test_every_command_has_help(roost):
    listing = roost.cli("--help").stdout
    assert [name for name in cli.list_commands(click.Context(cli)) if f"\n  {name} " not in listing] == []
