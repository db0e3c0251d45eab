"""A route is declared once. The router, the check of tokens and OpenAPI all read that."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from forewarn.access.grants import Denied, Scope
from forewarn.gateway.messages import Problem
from forewarn.schemas.fields import DEFAULT_FLEET

JSON = "application/json"
TEXT = {"type": "string"}
OBJECT = {"type": "object"}
FLEET = {"fleet": TEXT | {"default": DEFAULT_FLEET}}

Refuse = Callable[[web.Request, Denied], Awaitable[web.Response]]


class Body(NamedTuple):
    """What a request or a response holds."""

    meaning: str
    forms: Sequence[Any] = (Problem,)
    """Any of these types or JSON Schemas."""
    media: Sequence[str] = (JSON,)
    """The forms are those of the first."""
    required: bool = True


@dataclass(frozen=True, eq=False)
class Route:
    method: Literal["GET", "POST"]
    path: str
    handler: Handler
    scopes: tuple[Scope, ...]
    """A token needs one of them. With none, the route needs no token."""
    _: KW_ONLY
    all_fleets: bool = False
    throttled: bool = False
    refuse: Refuse | None = None
    """For a route whose refusals are not JSON."""
    operation: str = ""
    """Its id in OpenAPI. The console's pages have none, and are left out."""
    summary: str = ""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """JSON Schemas by name. One in the path need not be listed if it is text."""
    request: Body | None = None
    responses: Mapping[int, Body] = field(default_factory=dict)


def seconds_up_to(most: float) -> dict[str, Any]:
    return {"type": "number", "exclusiveMinimum": 0, "maximum": most}
