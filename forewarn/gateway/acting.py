"""The routes that act: the gate, and what people say about an alarm or a run."""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
from aiohttp import web

from forewarn.access.intake import vet_events
from forewarn.gateway.auth import GRANT
from forewarn.gateway.http import Refused, json_response, parsed, read_body
from forewarn.gateway.messages import Accepted, Choice, Judgement, Stopping
from forewarn.gateway.pacing import SLICE_EVENTS, Pacer
from forewarn.gateway.route import FLEET, JSON, TEXT, Body, Route, seconds_up_to
from forewarn.gateway.throttle import Throttle, Way
from forewarn.schemas.events import Decision, Event, Feedback, Step
from forewarn.schemas.fields import DEFAULT_FLEET, Fleet
from forewarn.schemas.gate import GateAnswer
from forewarn.schemas.ids import alarm_origin
from forewarn.schemas.payloads import Malformed, TooLarge, read_events, to_event
from forewarn.streams import metrics
from forewarn.streams.asks import LONGEST_WAIT_SECONDS, Reply
from forewarn.streams.ingest import Ingest
from forewarn.streams.kafka.broker import BrokerUnavailable
from forewarn.streams.replies import Replies

WAIT_SECONDS = 10
# Long enough for another worker to take over from one that has died.
DECISION_SECONDS = 30
CARRIED_EVENTS = 16
"""A gate call with more counts against its fleet's events, and not against its gate calls."""
EVENTS = Body(
    "One event, an array of events, or one event a line.",
    [Event, list[Event]],
    [JSON, "application/x-ndjson"],
)
FAULTS = {
    400: Body("The request is wrong, and nothing of it was taken."),
    503: Body("Kafka or the run's worker gave no answer in time."),
}
_NO_ALARM = {404: Body("That is not the id of an alarm.")}


class Acting:
    def __init__(self, ingest: Ingest, replies: Replies, throttle: Throttle, pacer: Pacer) -> None:
        self._throttle, self._pacer = throttle, pacer
        self._ingest = ingest
        self._replies = replies

    def routes(self) -> list[Route]:
        wait = seconds_up_to(LONGEST_WAIT_SECONDS) | {"default": WAIT_SECONDS}
        gate = Route(
            "POST",
            "/v1/gate",
            self._post_gate,
            ("ingest",),
            throttled=True,
            operation="postGate",
            summary="Check a step before it happens: the last of the events.",
            parameters={"wait": wait, "paused_by": TEXT},
            request=EVENTS,
            responses={
                200: Body("What the agent is to do.", [GateAnswer]),
                413: Body("An event or the request is too large."),
                **FAULTS,
            },
        )
        decision = Route(
            "POST",
            "/v1/alarms/{id}/decision",
            self._post_decision,
            ("decide",),
            operation="postDecision",
            summary="Answer an alarm or its pause.",
            request=Body("The decision.", [Choice]),
            responses={
                200: Body("It stands.", [Accepted]),
                409: Body("Another decision stands, or the run is forgotten."),
                **FAULTS,
                **_NO_ALARM,
            },
        )
        feedback = Route(
            "POST",
            "/v1/alarms/{id}/feedback",
            self._post_feedback,
            ("decide",),
            operation="postFeedback",
            summary="Mark an alarm right or wrong, or withdraw a mark.",
            request=Body("The mark.", [Judgement]),
            responses={202: Body("Kafka has it.", [Accepted]), **FAULTS, **_NO_ALARM},
        )
        stop = Route(
            "POST",
            "/v1/runs/{run_id:(?s:.+)}/stop",
            self._post_stop,
            ("decide",),
            operation="postStop",
            summary="Stop an open run, with or without an alarm.",
            parameters=FLEET,
            request=Body("Who and why.", [Stopping], required=False),
            responses={
                200: Body("It stands, and its intervention has this `alarm_id`.", [Accepted]),
                404: Body("No worker knows the run."),
                409: Body("The run has ended, or is stopped already."),
                **FAULTS,
            },
        )
        return [gate, decision, feedback, stop]

    async def _post_gate(self, request: web.Request) -> web.Response:
        seconds = seconds_to_wait(request, WAIT_SECONDS, LONGEST_WAIT_SECONDS)
        if len((paused_by := request.query.get("paused_by")) or "") > 8_192:
            raise Refused(400, "`paused_by` is no alarm's id")
        events = _gated(body := await read_body(request))
        for denial in vet_events(request[GRANT], events).values():
            raise denial
        return json_response((await self.ask(events, len(body), seconds, paused_by)).answer)

    async def ask(
        self, events: Sequence[Event], size: int, seconds: float, paused_by: str | None = None
    ) -> Reply:
        """About the last event, a step. The reply has an answer. `size` is the request's."""
        began = time.monotonic()
        way: Way = "gate" if len(events) <= CARRIED_EVENTS else "events"
        counts, asked = Counter(event.fleet for event in events), events
        release = self._throttle.admit(counts, size, way, calls=1)
        try:
            if len(events) > SLICE_EVENTS:
                carried, asked, send = events[:-1], events[-1:], self._ingest.publish
                await self._pacer.publish(carried, counts, size, send, gated=True)
            reply = await self._replies.ask(asked, seconds, paused_by)
            if reply.answer is None:
                raise BrokerUnavailable("the worker gave no answer about the step")
        except BrokerUnavailable:
            metrics.GATE_CALLS.labels("unanswered").inc()
            raise
        finally:
            release()
        metrics.ACCEPTED.inc(len(events))
        metrics.GATE_CALLS.labels(reply.answer.action).inc()
        if paused_by is None:
            metrics.GATE_SECONDS.observe(time.monotonic() - began)
        return reply

    async def _post_decision(self, request: web.Request) -> web.Response:
        about, choice = _about(request), parsed(await read_body(request), Choice)
        by = request[GRANT].signed(choice.by)
        decision = Decision(**about, action=choice.action, by=by, reason=choice.reason)
        return json_response(Accepted(about["alarm_id"], (await self._decide(decision)).pauses))

    async def _post_stop(self, request: web.Request) -> web.Response:
        run, body = _run(request), await read_body(request)
        asked = parsed(body, Stopping) if body.strip() else Stopping()
        by = request[GRANT].signed(asked.by)
        reply = await self._decide(Decision(**run, action="stop", by=by, reason=asked.reason))
        if reply.alarm_id is None:
            raise BrokerUnavailable("the worker did not say that the run is stopped: upgrade it")
        return json_response(Accepted(reply.alarm_id))

    async def _decide(self, decision: Decision) -> Reply:
        """Returns if it stands."""
        try:
            reply = await self._replies.ask([decision], DECISION_SECONDS)
        except BrokerUnavailable as error:
            raise BrokerUnavailable(f"{error}. The decision may yet take effect") from None
        if reply.refusal:
            raise Refused(
                404 if reply.unknown_run and not decision.alarm_id else 409, reply.refusal
            )
        return reply

    async def _post_feedback(self, request: web.Request) -> web.Response:
        about, judgement = _about(request), parsed(await read_body(request), Judgement)
        by = request[GRANT].signed(judgement.by)
        await self._ingest.publish([Feedback(**about, correct=judgement.correct, by=by)])
        return json_response(Accepted(about["alarm_id"]), 202)


def seconds_to_wait(request: web.Request, usual: float, longest: float) -> float:
    try:
        seconds = float(request.query.get("wait", usual))
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= longest:
        raise Refused(400, f"`wait` is seconds, above 0 and at most {longest:g}")
    return seconds


def _gated(body: bytes) -> list[Event]:
    """The events of a gate call. The last is the step, which may leave out its `type`."""
    events, refusals = read_events(body, last_is_step=True)
    if refusals:
        too_large = all(isinstance(r.cause, TooLarge) for r in refusals)
        raise Refused(413 if too_large else 400, str(refusals[0]))
    if not isinstance(step := events[-1], Step):
        raise Refused(400, "the last event must be the step to check")
    step.phase = "pending"
    return events


def named_fleet(request: web.Request) -> str:
    fleet = request.query.get("fleet") or DEFAULT_FLEET
    request[GRANT].need_fleet(fleet)
    try:
        msgspec.convert(fleet, Fleet)
    except msgspec.ValidationError as cause:
        raise Refused(400, f"no fleet can have that name: {cause}") from None
    return fleet


def _run(request: web.Request) -> dict[str, Any]:
    fleet = named_fleet(request)
    try:
        named = to_event({"type": "end", "fleet": fleet, "run_id": request.match_info["run_id"]})
    except Malformed as cause:
        raise Refused(400, f"no run can have that name: {cause}") from None
    return {"fleet": named.fleet, "run_id": named.run_id}


def _about(request: web.Request) -> dict[str, Any]:
    """An alarm's id names its run, so nothing is looked up."""
    alarm = request.match_info["id"]
    origin = alarm_origin(alarm)
    try:
        if origin is None:
            raise Malformed
        about = {"fleet": origin.fleet, "run_id": origin.run_id, "attempt": origin.attempt}
        to_event({"type": "feedback", **about, "alarm_id": alarm})
    except Malformed:
        raise Refused(404, "that is not the id of an alarm") from None
    request[GRANT].need_fleet(origin.fleet)
    return about | {"alarm_id": alarm}
