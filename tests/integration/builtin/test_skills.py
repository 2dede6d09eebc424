"""Skills as the built-in agent is offered them and reads them."""

import json

import pytest

from roost import RoostError
from roost.testing import Reply, call


def write(folder, text, file="SKILL.md"):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / file).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / file


def skill(description, body="The body."):
    return f"---\ndescription: {description}\n---\n{body}\n"


def prompt(roost):
    return json.dumps(roost.model.requests[-1].body["messages"][0])


def warnings(roost):
    return [warning for event in roost.events("message.warned") for warning in event.data["warnings"]]


def test_skills_are_listed_by_description_and_read_on_demand(roost):
    real = roost.outside / "checkout" / "pdf tools"
    path = write(real, skill("Fill in forms", "Step one is secret."))
    notes = write(real / "references", "The notes.", "notes.md")
    beside = write(real.parent, "Not a skill's.", "beside.md")
    write(roost.home / "skills" / "deploy", skill("The global way"))
    (roost.home / "skills" / "pdf").symlink_to(real)
    write(roost.outside / "data" / "skills" / "deploy", skill("The way of this agent"))
    write(roost.outside / "named" / "review", skill("Look twice"))

    reads = Reply(calls=[call("read_file", path=str(file)) for file in (path, notes)])
    body, reference = roost.results(
        reads, approval="ask", data_dir=roost.outside / "data", skills=[roost.outside / "named"]
    )
    assert "Step one is secret." in body and "The notes." in reference
    for words in ("pdf", "Fill in forms", str(path), "The way of this agent", "Look twice"):
        assert words in prompt(roost)
    assert "Step one" not in json.dumps(roost.model.requests[0].body) and "The global way" not in prompt(roost)
    assert warnings(roost) == []

    assert roost.run(call("read_file", path=str(beside)), name="b", approval="ask").reason == "approval"
    assert "The global way" in prompt(roost) and "Look twice" not in prompt(roost)
    assert roost.run(call("write_file", path=str(path), content=""), name="c", approval="ask").reason == "approval"


def test_a_broken_skill_names_its_line_and_the_working_version_stays(roost):
    path = write(roost.outside / "good", skill("Works well"))
    assert roost.run("Done.", skills=[path.parent]).status == "ok"
    broken = write(roost.outside / "bad", '---\nname: bad\ndescription: "never closed\nmore: 1\n---\n')
    (roost.outside / "empty").mkdir()
    for place, words in [("bad", f"{broken}: line 3"), ("empty", "no SKILL.md"), ("absent", "No such file")]:
        with pytest.raises(RoostError) as refusal:
            roost.fleet.update("a", skills=[roost.outside / place])
        assert words in refusal.value.message

    path.write_text(broken.read_text())
    new = write(roost.home / "skills" / "new", "---\nname: new\n")
    roost.kill_supervisor()
    assert roost.wait(roost.fleet.send("a", "again").id).status == "ok"
    stays, left_out = warnings(roost)
    assert stays.startswith(f"{path}: line 3: ") and stays.endswith("its last working version is used")
    assert left_out.startswith(f"{new}: line 1: ") and left_out.endswith("it is left out")
    assert "Works well" in prompt(roost) and str(new) not in prompt(roost)

    path.write_text(skill("Works better"))
    roost.wait(roost.fleet.send("a", "once more").id)
    assert "Works better" in prompt(roost)


def test_an_isolated_agent_may_not_be_able_to_change_a_skill_in_a_group(roost):
    (group := roost.home / "skills" / ".group" / "inner").mkdir(parents=True)
    (group / "later").symlink_to(roost.work / "not yet there")
    with pytest.raises(RoostError, match=r"the agent could change .*/inner/later"):
        roost.fleet.create("a", dir=roost.work, runtime="sandbox")
