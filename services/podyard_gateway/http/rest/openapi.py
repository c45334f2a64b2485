"""The routes as an OpenAPI 3.1 document, whose schemas are the bus's own."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from podyard import __version__
from podyard.messages.replies import Refusal
from podyard_gateway.http.rest.route import PREFIX, Route

_JSON = "application/json"
_ORG = {
    "name": "org",
    "in": "query",
    "description": "The org that the operator acts for. A user may name only their own.",
    "schema": {"type": "string"},
}

_Schema = dict[str, Any]


def openapi_document(routes: Sequence[Route]) -> dict[str, Any]:
    used = (kind for route in routes for kind in (route.request, route.reply))
    kinds = list(dict.fromkeys([Refusal, *(kind for kind in used if not isinstance(kind, str))]))
    found, components = msgspec.json.schema_components(
        kinds, ref_template="#/components/schemas/{name}"
    )
    schemas: dict[object, _Schema] = {**dict(zip(kinds, found, strict=True)), bytes: {}}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation = _operation(route, schemas, components)
        paths.setdefault(PREFIX + route.path, {})[route.method.lower()] = operation
    token = {"type": "http", "scheme": "bearer", "description": "What `podyard token` prints."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "Podyard", "version": __version__},
        "security": [{"token": []}],
        "paths": paths,
        "components": {"schemas": components, "securitySchemes": {"token": token}},
    }


def _operation(
    route: Route, schemas: dict[object, _Schema], components: dict[str, _Schema]
) -> dict[str, Any]:
    def as_json(kind: object) -> dict[str, Any]:
        return {_JSON: {"schema": schemas[kind]}}

    content = {route.reply: {}} if isinstance(route.reply, str) else as_json(route.reply)
    operation: dict[str, Any] = {
        "operationId": route.name,
        "summary": route.summary,
        "parameters": [_ORG],
        "responses": {
            "200": {"description": "Done.", "content": content},
            "default": {"description": "Refused.", "content": as_json(Refusal)},
        },
    }
    if route.has_body:
        operation["requestBody"] = {"required": True, "content": as_json(route.request)}
    else:
        request = components[schemas[route.request]["$ref"].rpartition("/")[2]]
        operation["parameters"][:0] = _parameters(route.path, request)
    return operation


def _parameters(path: str, request: _Schema) -> Iterator[dict[str, Any]]:
    for name, schema in request["properties"].items():
        if name == _ORG["name"]:  # Every route has it already.
            continue
        yield {
            "name": name,
            "in": "path" if f"{{{name}}}" in path else "query",
            "required": name in request["required"],
            "schema": schema,
            **({"style": "deepObject", "explode": True} if schema.get("type") == "object" else {}),
        }
