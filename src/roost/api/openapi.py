"""The OpenAPI document, generated from the routes' types."""

import re
from functools import cache
from typing import Any

import msgspec

from roost import __version__
from roost.api.routes.shapes import EventPages
from roost.api.routing import ROUTES, Route, WithSpec
from roost.core.spec import Spec
from roost.core.views import Event, Failed

Json = dict[str, Any]

_REFERENCE = "#/components/schemas/{name}"


@cache
def document() -> Json:
    schemas: Json = {}
    paths: dict[str, Json] = {}
    for route in ROUTES:
        paths.setdefault(route.path, {})[route.method.lower()] = _operation(route, schemas)
    info = {"title": "Roost", "version": __version__}
    return {"openapi": "3.1.0", "info": info, "paths": paths, "components": {"schemas": schemas}}


def _operation(route: Route, schemas: Json) -> Json:
    def content(shape: Any, media_type: str = "application/json") -> Json:
        (schema,), components = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
        schemas.update(components)
        return {"content": {media_type: {"schema": schema}}}

    returns = route.handler.__annotations__["return"]
    answer = (
        content(Event, "text/event-stream")
        if returns == EventPages
        else {}
        if route.status == 101
        else content(returns)
    )
    in_path = [(name, "path", {"type": "string"}) for name in re.findall(r"{(\w+)}", route.path)]
    in_query = (
        [(name, "query", schema) for name, schema in _inline(route.query, schemas)["properties"].items()]
        if route.query
        else []
    )
    operation: Json = {
        "operationId": route.handler.__name__,
        "summary": route.handler.__doc__,
        "parameters": [
            {"name": name, "in": place, "required": place == "path", "schema": schema}
            for name, place, schema in in_path + in_query
        ],
        "responses": {
            str(route.status): {"description": "Success", **answer},
            "default": {"description": "A refusal or a failure", **content(Failed)},
        },
    }
    if route.body:
        schema = _inline(route.body, schemas)
        operation["requestBody"] = {
            "required": bool(schema["required"]),
            "content": {"application/json": {"schema": schema}},
        }
    return operation


def _inline(shape: type[msgspec.Struct], schemas: Json) -> Json:
    _, components = msgspec.json.schema_components([shape], ref_template=_REFERENCE)
    schema: Json = components.pop(shape.__name__) | {"additionalProperties": False}
    schemas.update(components)
    if issubclass(shape, WithSpec):
        del schema["properties"]["spec"]
        schema["properties"] |= _inline(Spec, schemas)["properties"]
    return schema
