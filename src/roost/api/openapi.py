"""The OpenAPI document, generated from the routes' types."""

import re
from functools import cache
from typing import Any

import msgspec

from roost import __version__
from roost.api import routes  # noqa: F401 (they register themselves)
from roost.api.http.paging import TOTAL_HEADER, PageQuery
from roost.api.http.routing import KEY_HEADER, ROUTES, EventPages, Key, Route, StateReport, Text, WithSpec
from roost.core.errors import HTTP_STATUS
from roost.core.spec import Spec
from roost.core.views import Event, Failed, FleetUpdate

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"
_TEXT, _NULL = {"type": "string"}, {"type": "null"}
_ABOUT = (
    "Paths are absolute and on the supervisor's machine. Times are seconds since 1970, and what is not known is null. "
    "Expect new fields, and new values in those that there are."
)
_TOKEN = {
    "type": "http",
    "scheme": "bearer",
    "description": "From `roost token add`. An operation's `x-scopes` may call it. The home's socket needs none.",
}
_STREAM = (
    "An `id` is an event's `seq`. An event named `error` holds an error and ends the stream. "
    "Asked for as a WebSocket, it sends arrays of the same items, and an empty one every 15 s."
)
_PAGE_HEADERS = {
    TOTAL_HEADER: {"description": "Of the whole listing.", "required": True, "schema": {"type": "integer"}},
    "Link": {"description": "The next page, if there is one.", "schema": _TEXT},
}


@cache
def document() -> Json:
    schemas: Json = {}
    paths: dict[str, Json] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            _simplify_tuple(field)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Roost", "version": __version__, "description": _ABOUT},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": schemas, "responses": _failures(schemas), "securitySchemes": {"token": _TOKEN}},
    }


def _operation(route: Route, schemas: Json) -> Json:
    failures = {str(status): {"$ref": f"#/components/responses/Error{status}"} for status in _codes()}
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "tags": [route.handler.__module__.rpartition(".")[2]],
        **({"security": []} if route.public else {"x-scopes": list(route.scopes)}),
        "parameters": _parameters(route, schemas),
        "responses": {str(route.status): {"description": "Success", **_success(route, schemas)}, **failures},
    }
    if route.body:
        schema = _inline(route.body, schemas)
        operation["requestBody"] = {
            "required": bool(schema["required"]),
            "content": {"application/json": {"schema": schema}},
        }
    return operation


def _parameters(route: Route, schemas: Json) -> list[Json]:
    found = [(name, "path", _TEXT) for name in re.findall(r"{(\w+)}", route.path)]
    shapes: list[type[msgspec.Struct] | None] = [route.query, PageQuery if route.is_listing else None]
    for shape in filter(None, shapes):
        found += [(name, "query", _never_null(field)) for name, field in _inline(shape, schemas)["properties"].items()]
    if route.takes_key:
        found.append((KEY_HEADER, "header", _schema(Key, schemas) | {"description": "The same as `key` in the body."}))
    if route.returns == EventPages:
        found.append(("Last-Event-ID", "header", _TEXT | {"description": "The same as `after`, which it beats."}))
    return [{"name": name, "in": place, "required": place == "path", "schema": schema} for name, place, schema in found]


def _success(route: Route, schemas: Json) -> Json:
    if route.status == 101:
        return {"description": "A WebSocket"}
    if route.returns is Text:
        return {"content": {"text/plain": {"schema": _TEXT}}}
    if route.is_stream:
        item = Event if route.returns == EventPages else FleetUpdate
        data = _TEXT | {"contentMediaType": "application/json", "contentSchema": _schema(item, schemas)}
        event = {"type": "object", "required": ["data"], "properties": {"id": _TEXT, "event": _TEXT, "data": data}}
        return {"description": _STREAM, "content": {"text/event-stream": {"schema": event}}}
    return _json(route.returns, schemas) | ({"headers": _PAGE_HEADERS} if route.is_listing else {})


def _codes() -> dict[int, list[str]]:
    statuses = sorted(set(HTTP_STATUS.values()))
    return {status: [code for code, code_status in HTTP_STATUS.items() if code_status == status] for status in statuses}


def _failures(schemas: Json) -> Json:
    return {
        f"Error{status}": {"description": f"With the code {', '.join(codes)}.", **_json(Failed, schemas)}
        for status, codes in _codes().items()
    }


def _json(shape: Any, schemas: Json) -> Json:
    return {"content": {"application/json": {"schema": _schema(shape, schemas)}}}


def _schema(shape: Any, schemas: Json) -> Json:
    (schema,), components = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    schemas.update(components)
    return schema


def _inline(shape: type[msgspec.Struct], schemas: Json) -> Json:
    _, components = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    schema: Json = components.pop(shape.__name__) | {"additionalProperties": shape is StateReport}
    schemas.update(components)
    if issubclass(shape, WithSpec):
        del schema["properties"]["spec"]
        schema["properties"] |= {name: _or_null(field) for name, field in _inline(Spec, schemas)["properties"].items()}
    return schema


def _simplify_tuple(field: Json) -> None:
    """Replace `prefixItems` with `items` if all are alike, since many tools cannot read the former."""
    if (items := field.get("prefixItems")) and all(item == items[0] for item in items):
        field["items"] = field.pop("prefixItems")[0]


def _or_null(field: Json) -> Json:
    """Let a spec field be null, which stands for its default, since the config may have changed that."""
    shape = {key: value for key, value in field.items() if key not in ("description", "default")}
    choices = [choice for choice in shape.get("anyOf", [shape]) if choice != _NULL]
    return {"description": field["description"], "anyOf": [*choices, _NULL]}


def _never_null(field: Json) -> Json:
    """Take null out of a query parameter's schema. A query can only leave the name out."""
    if _NULL not in field.get("anyOf", ()):
        return field
    (shape,) = (choice for choice in field["anyOf"] if choice != _NULL)
    return {**shape, **{key: value for key, value in field.items() if key not in ("anyOf", "default")}}
