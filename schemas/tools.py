"""An agent's tools. A list of them is complete or empty, since a call outside it is an alarm."""

from typing import Any

import msgspec
from msgspec import Struct

from forewarn.schemas import limits
from forewarn.schemas.fields import Name

_WRAPPERS = ("function", "custom")
_SCHEMAS = ("parameters", "input_schema", "inputSchema")


# An unknown field may be the schema under a provider's name for it, which `read_tools` finds.
class Tool(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """One that the agent may call. `parameters` is a JSON Schema of its arguments."""

    name: Name
    description: str = ""
    parameters: dict[str, Any] | None = None


def read_tools(value: Any) -> list[Tool]:
    """From bare names, or definitions as OpenAI, Anthropic and MCP write them."""
    tools = [_tool(item) for item in value] if isinstance(value, list) else []
    return [] if None in tools else [tool for tool in tools if tool]


def fitted(tools: list[Tool], room: int) -> list[Tool]:
    """Within so many bytes of JSON: without descriptions, then without schemas, and else none."""
    for kept in (
        tools,
        [Tool(tool.name, parameters=tool.parameters) for tool in tools],
        [Tool(tool.name) for tool in tools],
    ):
        if len(msgspec.json.encode(kept)) <= room:
            return kept
    return []


def _tool(item: Any) -> Tool | None:
    fields = item if isinstance(item, dict) else {"name": item}
    fields = _object_in(fields, _WRAPPERS) or fields
    name, description = fields.get("name"), fields.get("description")
    is_group = "tools" in fields  # whose name no step would carry
    if is_group or not isinstance(name, str) or not 0 < len(name) <= limits.NAME_CHARACTERS:
        return None
    description = description if isinstance(description, str) else ""
    return Tool(name, description, _object_in(fields, _SCHEMAS))


def _object_in(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any] | None:
    return next((fields[name] for name in names if isinstance(fields.get(name), dict)), None)
