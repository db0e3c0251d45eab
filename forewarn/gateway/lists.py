"""The paged lists of runs, alarms and dead letters."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, get_args

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from forewarn.gateway.auth import GRANT
from forewarn.gateway.http import Refused, json_response
from forewarn.gateway.reading import Lanes
from forewarn.gateway.route import JSON, Body, Route
from forewarn.history.alarm_list import AlarmFilter, ListedAlarm, list_alarms
from forewarn.history.dead_letter_list import ListedDeadLetter, list_dead_letters
from forewarn.history.paging import BadFilter, Page, Paging
from forewarn.history.pauses import MOST_PAUSES, Pause, open_pauses
from forewarn.history.results import Result, encode
from forewarn.history.run_list import ListedRun, RunFilter, list_runs
from forewarn.history.store import History
from forewarn.schemas.allowed import allowed

_T = TypeVar("_T")

_FILES = {"csv": "text/csv; charset=utf-8", "parquet": "application/vnd.apache.parquet"}
_FORMATS = ["json", *_FILES]


class Listing(NamedTuple):
    path: str
    operation: str
    summary: str
    asked: type[Paging]
    page: Any
    read: Callable[[History, Any], Page[Any]]
    all_fleets: bool = False


LISTS = (
    Listing("/v1/runs", "listRuns", "Attempts", RunFilter, Page[ListedRun], list_runs),
    Listing("/v1/alarms", "listAlarms", "Alarms", AlarmFilter, Page[ListedAlarm], list_alarms),
    Listing(
        "/v1/dead-letters",
        "listDeadLetters",
        "Refused records",
        Paging,
        Page[ListedDeadLetter],
        list_dead_letters,
        all_fleets=True,
    ),
)


def routes(lanes: Lanes) -> list[Route]:
    async def get(listing: Listing, request: web.Request) -> web.Response:
        form = request.query.get("format") or "json"
        if form not in _FORMATS:
            raise Refused(400, f"bad parameter: `format` must be one of {', '.join(_FORMATS)}")
        asked = parameters(request.query, listing.asked, "format")

        def read(history: History) -> web.Response:
            page = listing.read(history, asked)
            if form == "json":
                return json_response(page)
            (kind,) = get_args(listing.page)
            name = f"{listing.path.rpartition('/')[2]}.{form}"
            headers = {
                "Content-Type": _FILES[form],
                "Content-Disposition": f'attachment; filename="{name}"',
            }
            if page.next:
                following = request.rel_url.update_query(cursor=page.next)
                headers["Link"] = f'<{following}>; rel="next"'
            return web.Response(body=encode(Result.of(kind, page.items), form), headers=headers)

        return await lanes.searches.within(request[GRANT].fleets).look_up(read)

    async def get_pauses(request: web.Request) -> web.Response:
        return json_response(await lanes.pages.within(request[GRANT].fleets).look_up(open_pauses))

    pauses = Route(
        "GET",
        "/v1/pauses",
        get_pauses,
        ("read",),
        operation="listPauses",
        summary=f"The {MOST_PAUSES:,} newest pauses that wait for a decision.",
        responses={
            200: Body("The pauses.", [list[Pause]]),
            503: Body("History cannot be reached."),
        },
    )
    return [*(_route(listing, functools.partial(get, listing)) for listing in LISTS), pauses]


def parameters(query: Mapping[str, str], kind: type[_T], *beside: str) -> _T:
    """Empty ones are left out, as forms send them, and so are those named `beside`."""
    fields = {field.name: field for field in msgspec.structs.fields(kind)}  # type: ignore[arg-type]
    given = {}
    for name, text in query.items():
        if not text or name in beside:
            continue
        if name not in fields:
            raise BadFilter(f"there is no filter `{name[:60]}`: choose from {', '.join(fields)}")
        try:
            given[name] = msgspec.convert(text, fields[name].type, strict=False)
        except ValueError:
            raise BadFilter(f"`{name}` must be {allowed(fields[name].type)}") from None
    for name in (name for name, field in fields.items() if field.required and name not in given):
        raise BadFilter(f"`{name}` is missing")
    return kind(**given)


def _route(listing: Listing, handler: Handler) -> Route:
    (fields,) = msgspec.json.schema_components([listing.asked])[1].values()
    found = "A page. Pass its `next` as `cursor` for the one after, or follow a file's `Link`."
    return Route(
        "GET",
        listing.path,
        handler,
        ("read",),
        all_fleets=listing.all_fleets,
        operation=listing.operation,
        summary=f"{listing.summary}, newest first.",
        parameters=fields["properties"] | {"format": {"enum": _FORMATS, "default": "json"}},
        responses={
            200: Body(found, [listing.page], [JSON, *_FILES.values()]),
            400: Body("A parameter is wrong."),
            503: Body("History cannot be reached."),
        },
    )
