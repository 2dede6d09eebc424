"""Finding skills in folders, reading them, and listing them for the model."""

import os

import pytest
import yaml

from roost import RoostError
from roost.builtin.fitting import fit_skills
from roost.home.agent.last_good import LastGoodCopy
from roost.home.agent.skills import Skill, check_skills, find_skills

ALIASES = "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}, *a{n}]}}\n" for n in range(60))


def write(folder, text, file="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / file


def skill(description, body="The body."):
    return f"---\ndescription: {description}\n---\n{body}\n"


def found(tmp_path, *places):
    kept = LastGoodCopy(str(tmp_path / "kept"))
    return find_skills([str(tmp_path / place) for place in places], kept), kept.warnings


@pytest.mark.parametrize(
    ("text", "name", "description"),
    [
        ("---\nname: other\ndescription: Plain\nlicense: MIT\nmetadata:\n  name: inner\n---", "other", "Plain"),
        (skill("Use when: it's late\n  or: early"), "folder", "Use when: it's late or: early"),
        (skill("\n  Use when: late"), "folder", "Use when: late"),
        (skill(">-\n  Folded: over\n  lines\nargument-hint: [file] [line]"), "folder", "Folded: over lines"),
        (skill("|\n  One\n\n  ---\n  two"), "folder", "One --- two"),
        (skill("'Quoted: yes' # why"), "folder", "Quoted: yes"),
        (skill('"Ship it" means this'), "folder", '"Ship it" means this'),
        ("---\ndescription:\xa0Pasted\n---", "folder", "Pasted"),
        (skill("`code` first"), "folder", "`code` first"),
        ("\n--- \nName:\t1.10\t\nDescription: no\n---\n", "1.10", "no"),
        (skill("Café").replace("\n", "\r\n").encode("utf-16"), "folder", "Café"),
        (skill("Café").encode("utf-8-sig"), "folder", "Café"),
        (skill('"a\\e[2J\\ud800"'), "folder", "a\\x1b[2J\\ud800"),
        (skill("x" * 5000), "folder", "x" * 1023 + "…"),
        (skill(f"Harmless\n{ALIASES}tag: !!python/name:os.getcwd"), "folder", "Harmless"),
        ("# Title\n\nThe first\nparagraph.\n\nThe second.\n\n---\n", "folder", "The first paragraph."),
        ("# Only a title\n", "folder", "Only a title"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_files_as_people_write_them(tmp_path, text, name, description):
    path = write(tmp_path / "skills" / "folder", text, "Skill.MD")
    assert found(tmp_path, "skills") == ([(name, description, str(path.resolve()))], [])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "line 1: the file is empty"),
        ("---\n---\nBody", "line 1: the front matter has no description"),
        (skill(""), "line 1: the front matter has no description"),
        ("---\ndescription:tight\n---", "line 2: the front matter must be lines of"),
        ("\n---\nname: a\ndescription: [a, b]\n---", "line 4: description must be text"),
        (skill("Use: this\ntools: [a, b\nmore: 1"), "line 3: not valid YAML"),
        (skill("Fine\nstray words\nmore: 1"), "line 3: not valid YAML"),
        ("---\nname: a\n  description: b\n---", "line 3: not valid YAML"),
        (skill("Fine\nbell: \a"), "line 3: not valid YAML: it holds a control character"),
        (skill('Fine\nfar: "\\UFFFFFFFF"'), "line 3: not valid YAML"),
        (skill("Fine\ndeep: " + "[" * 5000), "line 3: not valid YAML: values are nested more than 64 deep"),
        (skill("x" * 20_000), "line 1: the front matter is over the limit"),
        (b"\0\1", "it is not text"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_broken_file_is_refused_with_its_line(tmp_path, text, words):
    path = write(tmp_path / "folder", text)
    with pytest.raises(RoostError) as refusal:
        check_skills([str(path.parent)])
    assert f"{path.resolve()}: {words}" in refusal.value.message


def test_places_that_are_missing_odd_or_clashing(tmp_path):
    assert found(tmp_path, "home", "data") == ([], [])
    assert not (tmp_path / "kept").exists()
    assert [warning.partition(":")[0] for warning in found(tmp_path, "home", "data", "gone")[1]] == [f"{tmp_path}/gone"]

    for folder in ("a", "b"):
        write(tmp_path / "home" / folder, skill(f"From {folder}\nname: same"))
    write(tmp_path / "home" / ".git", skill("Not a skill"))
    write(tmp_path / "home" / "two\nlines", skill("Odd"))
    write(tmp_path / "home", "About these.", "README.md")
    (tmp_path / "home" / "pipe").mkdir()
    os.mkfifo(tmp_path / "home" / "pipe" / "SKILL.md")
    write(tmp_path / "one", skill("Named by its file"))
    write(tmp_path / "one" / "template", skill("Part of it"))
    skills, (clash, pipe, odd) = found(tmp_path, "home", "data", "one/SKILL.md", "one")
    assert [entry[:2] for entry in skills] == [("one", "Named by its file"), ("same", "From a")]
    assert "also named same" in clash and "not a regular file" in pipe and "rename the folder" in odd


def test_skills_are_bounded_and_unchanged_text_is_not_parsed_again(tmp_path, monkeypatch):
    for number in range(201):
        write(tmp_path / "home" / f"s{number:03}", skill(f"Number {number}"))
    write(tmp_path / "data" / "own", skill("Mine"))
    skills, (warning,) = first = found(tmp_path, "home", "data")
    assert (len(skills), skills[0].name) == (200, "own") and "from s199 on are left out" in warning
    with pytest.raises(RoostError, match="may have 200 skills"):
        check_skills([str(tmp_path / "home")])

    monkeypatch.delattr(yaml, "compose")
    assert found(tmp_path, "home", "data") == first


def test_a_collection_is_searched_through_its_groups_dot_folders_and_links(tmp_path):
    repo = tmp_path / "home" / "collection"
    for folder in ("skills/.curated/pdf", "plugins/audit/skills/scan", ".claude/skills/pdf", "node_modules/x/own"):
        write(repo / folder, skill("Useful"))
    write(repo / "plugins/audit/skills/scan/examples/sample", skill("Part of it"))
    write(repo / "docs", "About these.", "index.md")
    (repo / "plugins/again").symlink_to(repo)
    for places in (["home"], ["none", "data", "home/collection"]):
        skills, problems = found(tmp_path, *places)
        assert ([each.name for each in skills], problems) == (["pdf", "scan"], [])

    write(repo / "broken", "---\n")
    check_skills([str(repo)])
    skills, (broken,) = found(tmp_path, "home")
    assert len(skills) == 2 and "broken/SKILL.md: line 1" in broken


def test_skills_inside_a_skill_are_found_but_its_links_and_resources_are_not_searched(tmp_path):
    pack = tmp_path / "home" / "pack"
    for folder in (".", "browse", "browse/record", "plugins/audit/skills/scan", "templates/blank", "v/lib/py/site/own"):
        write(pack / folder, skill("Useful"))
    write(tmp_path / "elsewhere", skill("Linked"))
    (pack / "data").symlink_to(tmp_path / "elsewhere")
    (pack / "dangling").symlink_to("gone")
    (tmp_path / "home" / "browse").symlink_to("pack/browse")
    for places in (["home"], ["none", "data", "home/pack"]):
        skills, problems = found(tmp_path, *places)
        assert ([each.name for each in skills], problems) == (["browse", "pack", "record", "scan"], [])


def test_a_large_skill_hides_no_other(tmp_path, monkeypatch):
    monkeypatch.setattr("roost.core.limits.SKILL_FOLDERS", 8)
    for folder in ("large", "group/of/some/small"):
        write(tmp_path / "home" / folder, skill("Useful"))
    for number in range(10):
        (tmp_path / "home" / "large" / str(number)).mkdir()
    skills, (problem,) = found(tmp_path, "home")
    assert [each.name for each in skills] == ["large", "small"] and "only 8 folders are searched" in problem


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("deploy.md", "deploy.md gives no skill"),
        ("pack/deploy/README.md", "pack gives no skill"),
        ("pack/deploy/SKILL.md.txt", "SKILL.md.txt is not read; rename it to SKILL.md"),
        (".git/HEAD", "there is no SKILL.md in it"),
    ],
)
def test_what_gives_no_skill_is_reported(tmp_path, file, words):
    write((path := tmp_path / "home" / file).parent, skill("Deploy"), path.name)
    skills, (problem,) = found(tmp_path, "home")
    assert not skills and words in problem


def test_a_link_to_a_skill_that_has_moved_is_reported(tmp_path):
    write(tmp_path / "home" / "here", skill("Here"))
    (tmp_path / "home" / "moved").symlink_to(tmp_path / "gone")
    (problem,) = found(tmp_path, "home")[1]
    assert problem == f"{tmp_path}/home/moved: No such file or directory; any skill in it is left out"


@pytest.mark.parametrize(("room", "described"), [(3000, True), (300, False)])
def test_every_skill_is_named_when_descriptions_must_be_cut(room, described):
    skills = [Skill(f"job{n:02}", "Prune the roses. " * 30, f"/skills/job{n:02}/SKILL.md") for n in range(60)]
    listing, (warning,) = fit_skills([Skill("odd", "Short.", "/other/folder/skill.md"), *skills], room)
    assert all(f"- {each.name}" in listing for each in skills) and "description of its 61 skills" in warning
    assert "In /other," in listing and "- odd (folder/skill.md)" in listing and "In /skills," in listing
    assert (listing.count(": Prune the roses."), ": Short." in listing) == (60 * described, described)
    assert len(listing) <= 2 * room or not described
