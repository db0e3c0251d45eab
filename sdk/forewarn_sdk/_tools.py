"""An agent's tools for its `start`: all or none, since a call outside the list is an alarm."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from forewarn_sdk import _encoding

_WRAPPERS = ("function", "custom")
_SCHEMAS = (
    "parameters",
    "input_schema",
    "inputSchema",
    "params_json_schema",
    "parameters_json_schema",
)
_LEANER = (("name", "description", "parameters"), ("name", "parameters"), ("name",))


def definitions(given: Iterable[object], room: int) -> list[dict[str, Any]]:
    """Within `room` bytes: without descriptions, then without schemas. It never raises."""
    try:
        tools = [] if isinstance(given, str | bytes | Mapping) else list(map(_definition, given))
    except Exception:
        return []
    for fields in _LEANER:
        kept = [{field: tool[field] for field in fields if tool[field]} for tool in tools]
        if len(msgspec.json.encode(kept)) <= room:
            return kept
    return []


def _definition(tool: object) -> dict[str, Any]:
    if isinstance(tool, str):
        tool = {"name": tool}
    elif inspect.isroutine(tool):
        tool = {"name": tool.__name__, "description": inspect.getdoc(tool)}
    tool = _mapping_in(tool, _WRAPPERS) or tool
    name, description = _field(tool, "name"), _field(tool, "description")
    if not (isinstance(name, str) and name) or _field(tool, "tools") is not None:
        raise ValueError("it does not name one tool")
    return {
        "name": _encoding.name(name),
        "description": _encoding.whole_copy(description) if isinstance(description, str) else None,
        "parameters": _encoding.whole_copy(_mapping_in(tool, _SCHEMAS)),
    }


def _field(tool: object, name: str) -> object:
    return tool.get(name) if isinstance(tool, Mapping) else getattr(tool, name, None)


def _mapping_in(tool: object, names: Iterable[str]) -> dict[str, Any] | None:
    values = (_field(tool, name) for name in names)
    return next((dict(value) for value in values if isinstance(value, Mapping)), None)
