"""The OpenAPI description, which derives from the routes and the types that they name."""

import re
from collections.abc import Iterable
from importlib.metadata import version
from typing import Any

import msgspec

from forewarn.gateway.route import TEXT, Body, Route
from forewarn.schemas.json_schema import for_senders

_IN_PATH = re.compile(r"\{(\w+)[^}]*\}")
_SCHEME = {
    "type": "http",
    "scheme": "bearer",
    "description": "A secret from `forewarn token create`. A gateway with no tokens needs none.",
}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds.", "schema": {"type": "integer"}}}


def description(routes: Iterable[Route]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    schemas: dict[str, Any] = {}
    for route in (route for route in routes if route.operation):
        methods = paths.setdefault(_IN_PATH.sub(r"{\1}", route.path), {})
        methods[route.method.lower()] = _operation(route, schemas)
    return {
        "openapi": "3.1.0",
        "info": {"title": "Forewarn", "version": version("forewarn")},
        "paths": paths,
        "components": {"schemas": for_senders(schemas), "securitySchemes": {"token": _SCHEME}},
    }


def _operation(route: Route, schemas: dict[str, Any]) -> dict[str, Any]:
    in_path = dict.fromkeys(_IN_PATH.findall(route.path), TEXT)
    operation: dict[str, Any] = {
        "summary": route.summary,
        "operationId": route.operation,
        "security": [{"token": [scope]} for scope in route.scopes],
        "parameters": [
            {"name": name, "schema": schema}
            | ({"in": "path", "required": True} if name in in_path else {"in": "query"})
            for name, schema in (in_path | dict(route.parameters)).items()
        ],
        "responses": {
            str(status): _body(body, schemas) | ({"headers": _RETRY_AFTER} if status == 429 else {})
            for status, body in sorted((_refusals(route) | dict(route.responses)).items())
        },
    }
    if body := route.request:
        operation["requestBody"] = _body(body, schemas) | {"required": body.required}
    return operation


def _refusals(route: Route) -> dict[int, Body]:
    """Each has the form in which the route tells of a bad request."""
    meanings = {}
    if route.scopes:
        lack = "is not for all fleets" if route.all_fleets else "a fleet"
        meanings[401] = "The token is missing, unknown or revoked."
        meanings[403] = f"The token lacks the scope, or {lack}."
    if route.throttled:
        meanings[429] = "A fleet is over its limit or its share. Nothing was taken."
    form = route.responses.get(400) or Body("")
    return {status: form._replace(meaning=meaning) for status, meaning in meanings.items()}


def _body(body: Body, schemas: dict[str, Any]) -> dict[str, Any]:
    forms = [form if isinstance(form, dict) else _schema(form, schemas) for form in body.forms]
    content: dict[str, Any] = {media: {} for media in body.media}
    content[body.media[0]] = {"schema": {"anyOf": forms} if forms[1:] else forms[0]}
    return {"description": body.meaning, "content": content}


def _schema(kind: Any, schemas: dict[str, Any]) -> dict[str, Any]:
    (own,), named = msgspec.json.schema_components(
        [kind], ref_template="#/components/schemas/{name}"
    )
    schemas |= named
    return own
