"""The front matter of a skill. PyYAML is the judge."""

import yaml
from hypothesis import given
from hypothesis import strategies as st

from roost.config import skill_file
from strategies import has_controls, made_of, some


@some
@given(
    made_of("a", "é", ": ", " #", "'", '"', "- ", "---", "[", "*", "\n", "1.10", "null"),
    st.sampled_from([None, "|", '"']),
)
def test_front_matter_that_yaml_wrote_is_read_back(words, style):
    written = yaml.safe_dump({"name": "n", "description": f"{words} x"}, default_style=style, allow_unicode=True)
    assert skill_file.describe(f"---\n{written}---\nBody") == ("n", " ".join(f"{words} x".split()))


@some
@given(made_of("description: ", "name: ", "a", "\n", "  ", "\t", ": ", "'", '"', "[", "&a ", "*a", "!x ", "\\U9", "\0"))
def test_any_front_matter_is_read_or_refused_by_its_line(source):
    try:
        name, description = skill_file.describe(f"---\n{source}\n---\n")
    except ValueError as refusal:
        assert 1 <= int(str(refusal).removeprefix("line ").partition(":")[0]) <= source.count("\n") + 3
    else:
        assert description and not has_controls(name + description)
