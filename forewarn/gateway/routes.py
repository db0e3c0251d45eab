"""The routes. Every role serves health, metrics and its bundles, and the gateway the rest."""

import asyncio
import functools
import itertools
from collections.abc import Callable, Collection
from typing import Any

import prometheus_client
from aiohttp import web
from msgspec.structs import replace

from forewarn.access.grants import Denied, Grant
from forewarn.access.intake import AGENTS_EVENTS, vet_events
from forewarn.access.keyring import Keyring
from forewarn.gateway import lists, otlp
from forewarn.gateway.acting import EVENTS, Acting
from forewarn.gateway.admin import Admin
from forewarn.gateway.auth import DENIED, GRANT, ROUTES, add_routes, authenticate, challenge
from forewarn.gateway.hooks import Hooks
from forewarn.gateway.http import errors_as_json, json_response, read_body
from forewarn.gateway.messages import Bundles, Health, Problem, Receipt, RefusedEvent
from forewarn.gateway.openapi import description
from forewarn.gateway.origins import confine, guard
from forewarn.gateway.pacing import Pacer
from forewarn.gateway.queries import Queries
from forewarn.gateway.reading import Lanes
from forewarn.gateway.route import FLEET, OBJECT, TEXT, Body, Route
from forewarn.gateway.sessions import Sessions
from forewarn.gateway.throttle import Throttle
from forewarn.history.run_report import RunReport, run_report
from forewarn.history.store import QUERY_SECONDS, History
from forewarn.schemas import limits
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.payloads import Malformed, Refusal, TooLarge, read_events
from forewarn.streams import metrics
from forewarn.streams.ingest import Ingest
from forewarn.streams.replies import Replies

REFUSALS_LISTED = 100
_INLINE_BYTES = 2**20
_UNTOLD = "only a token that reads all fleets is told the cause"


class Gateway:
    def __init__(
        self,
        ingest: Ingest,
        replies: Replies,
        history: History | None,
        query_seconds: float = QUERY_SECONDS,
        keyring: Keyring | None = None,
        throttle: Throttle | None = None,
        has_workers: Callable[[], bool] = lambda: True,
    ) -> None:
        self._throttle = throttle or Throttle()
        self._pacer = Pacer(replies, self._throttle, has_workers)
        self._acting = Acting(ingest, replies, self._throttle, self._pacer)
        self._hooks = Hooks(self._acting, ingest, replies, self._throttle)
        self.otlp = otlp.Otlp(ingest, keyring, self._throttle, self._pacer)
        self.ingest = ingest
        self.lanes = Lanes(history)
        self.sessions = Sessions(keyring or Keyring(), ingest, self.lanes.sessions)
        self._queries = Queries(history, query_seconds)

    def routes(self) -> list[Route]:
        either = Receipt, Problem
        events = Route(
            "POST",
            "/v1/events",
            self._post_events,
            ("ingest", "decide"),  # and each event by its type
            throttled=True,
            operation="postEvents",
            summary="Take events. Sending one again is harmless.",
            request=EVENTS,
            responses={
                202: Body("Kafka has every event.", [Receipt]),
                400: Body("Some were refused. Kafka has the others.", either),
                403: Body("The token may not send some. Kafka has the others.", either),
                408: Body("The body came too slowly."),
                413: Body("An event or the request is too large.", either),
                503: Body("Kafka did not take them all. Send the request again."),
            },
        )
        run = Route(
            "GET",
            "/v1/runs/{run_id:(?s:.+)}",
            self._get_run,
            ("read",),
            operation="getRun",
            summary="All that history holds about a run.",
            parameters=FLEET,
            responses={
                200: Body("The run.", [RunReport]),
                404: Body("History has no such run."),
                503: Body("History cannot be reached."),
            },
        )
        described = Route(
            "GET",
            "/openapi.json",
            _get_description,
            (),
            operation="getDescription",
            summary="This description.",
            responses={200: Body("OpenAPI 3.1.", [OBJECT])},
        )
        return [
            events,
            *self.otlp.routes(),
            *self._acting.routes(),
            *self._hooks.routes(),
            run,
            *lists.routes(self.lanes),
            *self._queries.routes(),
            *Admin(self.ingest, self.lanes).routes(),
            described,
        ]

    def close(self) -> None:
        self.lanes.close()
        self._queries.close()

    async def _post_events(self, request: web.Request) -> web.Response:
        grant = request[GRANT]
        if (fleet := grant.only_fleet) and "decide" not in grant.scopes:
            self._throttle.check(fleet)
        body = await read_body(request)
        events, refusals = (
            read_events(body)
            if len(body) < _INLINE_BYTES
            else await asyncio.to_thread(read_events, body)
        )
        if denials := vet_events(grant, events):
            DENIED.labels(403).inc()
            events = [event for place, event in enumerate(events) if place not in denials]
            refusals = _with_denials(refusals, denials)
        counts: dict[str, int] = {}
        for event in events:
            if type(event) in AGENTS_EVENTS:  # what people say is never held back
                counts[event.fleet] = counts.get(event.fleet, 0) + 1
        release = self._throttle.admit(counts, len(body))
        try:
            await self._pacer.publish(events, counts, len(body), self.ingest.publish)
        finally:
            release()
        metrics.ACCEPTED.inc(len(events))
        if not refusals:
            return json_response(Receipt(len(events)), 202)
        metrics.EVENTS.labels("refused").inc(len(refusals))
        more = f", and {len(refusals) - 1:,} more were refused" if refusals[1:] else ""
        listed = [RefusedEvent(r.position, str(r.cause)) for r in refusals[:REFUSALS_LISTED]]
        status = 413 if all(isinstance(r.cause, TooLarge) for r in refusals) else 400
        receipt = Receipt(len(events), f"{refusals[0]}{more}", listed)
        return json_response(receipt, 403 if denials else status)

    async def _get_run(self, request: web.Request) -> web.Response:
        fleet, run_id = request.query.get("fleet") or DEFAULT_FLEET, request.match_info["run_id"]
        request[GRANT].need_fleet(fleet)
        lane = self.lanes.runs.within(request[GRANT].fleets)
        report = await lane.look_up(lambda h: run_report(h, fleet, run_id))
        if report is None:
            return json_response(
                Problem(f"history has no run {run_id!r} in the fleet {fleet!r}"), 404
            )
        return json_response(report)


def application(
    faults: Callable[[], dict[str, str]],
    bundles: Callable[[], Bundles],
    gateway: Gateway | None,
    origins: Collection[str] = (),
    keyring: Keyring | None = None,
) -> web.Application:
    """`faults` says, by role, what keeps events from being audited and recorded."""

    async def get_health(request: web.Request) -> web.Response:
        found = faults_for(request[GRANT], faults())
        return (
            json_response(Health("unavailable", found), 503)
            if found
            else json_response(Health("ok", {}))
        )

    async def get_bundles(request: web.Request) -> web.Response:
        told, grant = bundles(), request[GRANT]
        if not grant.reads_all:
            own = told.fleets and {n: u for n, u in told.fleets.items() if grant.covers(n)}
            told = replace(told, fleets=own, fault=told.fault and _UNTOLD)
        return json_response(told)

    keyring = keyring or Keyring()
    checks = (
        guard(origins, any_host=not keyring.is_open),
        authenticate(keyring, gateway.sessions if gateway else None),
    )
    app = web.Application(
        middlewares=[errors_as_json, *checks], client_max_size=limits.REQUEST_BYTES
    )
    app.on_response_prepare.extend([confine, challenge])
    own = [
        Route(
            "GET",
            "/healthz",
            get_health,
            (),
            operation="getHealth",
            summary="Whether events are being audited.",
            responses={200: Body("They are.", [Health]), 503: Body("They are not.", [Health])},
        ),
        Route(
            "GET",
            "/livez",
            _get_life,
            (),
            operation="getLife",
            summary="Whether this process serves.",
            responses={200: Body("It does.", [Health])},
        ),
        Route(
            "GET",
            "/metrics",
            _get_metrics,
            ("read",),
            all_fleets=True,
            operation="getMetrics",
            summary="This process's metrics.",
            responses={200: Body("Prometheus text.", [TEXT], ["text/plain"])},
        ),
        Route(
            "GET",
            "/v1/bundles",
            get_bundles,
            ("read",),
            operation="getBundles",
            summary="Where this process takes bundles from, and what its worker has taken up.",
            responses={200: Body("Its bundles.", [Bundles])},
        ),
    ]
    add_routes(app, [*own, *(gateway.routes() if gateway else ())])
    return app


def faults_for(grant: Grant, faults: dict[str, str]) -> dict[str, str]:
    """A fault's text may name any fleet, or an address of ours."""
    return faults if grant.reads_all else dict.fromkeys(faults, _UNTOLD)


def _with_denials(refusals: list[Refusal], denials: dict[int, Denied]) -> list[Refusal]:
    """A denial's place counts only the events that could be read."""
    unread = {refusal.position for refusal in refusals}
    read = (position for position in itertools.count() if position not in unread)
    positions = list(itertools.islice(read, max(denials) + 1))
    denied = [Refusal(positions[at], Malformed(str(cause))) for at, cause in denials.items()]
    return denied + refusals


async def _get_life(_: web.Request) -> web.Response:
    return json_response(Health("ok", {}))


async def _get_metrics(_: web.Request) -> web.Response:
    headers = {"Content-Type": prometheus_client.CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=prometheus_client.generate_latest(), headers=headers)


async def _get_description(request: web.Request) -> web.Response:
    return json_response(_described(request.app))


@functools.lru_cache(1)
def _described(app: web.Application) -> dict[str, Any]:
    return description(app[ROUTES].values())
