"""Schemas as tools' authors write them, and arguments as models do."""

import pytest
from jsonschema import Draft202012Validator

from roost.core.tool_schemas import as_declared, safe_schema

NUMBER, TEXT = {"type": "number"}, {"type": "string"}


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ({"enum": ["a", "b"]}, {"enum": ["a", "b"], "type": "string"}),
        ({"enum": [1, "b", None]}, {"enum": [1, "b", None], "type": ["integer", "string", "null"]}),
        ({"const": True}, {"const": True, "type": "boolean"}),
        ({"type": "array", "items": [NUMBER, TEXT]}, {"type": "array", "prefixItems": [NUMBER, TEXT], "items": {}}),
        (
            {"type": "array", "items": [TEXT], "additionalItems": NUMBER},
            {"type": "array", "prefixItems": [TEXT], "items": NUMBER},
        ),
        ({"type": "float", "minimum": 0, "exclusiveMinimum": True}, {"type": "number", "exclusiveMinimum": 0}),
        ({"type": "INTEGER", "maximum": 9, "exclusiveMaximum": False}, {"type": "integer", "maximum": 9}),
        ({"type": "any", "description": None, "required": True}, {}),
        ({"type": "list"}, {"type": "array", "items": {}}),
        ({"not": {"enum": [1]}}, {"not": {"enum": [1], "type": "integer"}}),
        ({"type": "object", "properties": {"type": TEXT, "enum": TEXT}}, None),
        ({"type": "object", "default": {"type": "mine", "items": [1]}}, None),
    ],
)
def test_a_schema_is_sent_as_the_current_draft(written, sent):
    schema, _ = safe_schema({"properties": {"x": written}})
    assert schema["properties"]["x"] == (written if sent is None else sent)
    Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("given", "schema", "taken"),
    [
        ("2", {"type": "integer"}, 2),
        ("2.5", NUMBER, 2.5),
        ("2.5", {"type": "integer"}, "2.5"),
        ("two", NUMBER, "two"),
        ("1", {"type": "boolean"}, "1"),
        ("False", {"type": "boolean"}, False),
        ("007", TEXT, "007"),
        ("2", {"type": ["string", "integer"]}, "2"),
        ("2", {"anyOf": [NUMBER, {"type": "null"}]}, 2),
        ("2", {"anyOf": [NUMBER, {"$ref": "#/$defs/Name"}]}, "2"),
        ("2", {}, "2"),
        ('["1", 2]', {"type": "array", "items": NUMBER}, [1, 2]),
        ({"n": "1", "other": "1"}, {"type": "object", "properties": {"n": NUMBER}}, {"n": 1, "other": "1"}),
    ],
)
def test_text_becomes_a_value_only_where_text_is_not_allowed(given, schema, taken):
    assert repr(as_declared(given, schema)) == repr(taken)
