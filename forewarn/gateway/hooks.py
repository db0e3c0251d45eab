"""The route for coding agents' hooks. It does for a session what the SDK does for its agent."""

import asyncio
import contextlib
import time
from collections.abc import Iterable, Sequence
from typing import Any, Literal

import msgspec
from aiohttp import web
from msgspec.structs import replace

from forewarn.gateway.acting import FAULTS, WAIT_SECONDS, Acting, named_fleet, seconds_to_wait
from forewarn.gateway.http import Refused, json_response, read_body
from forewarn.gateway.route import FLEET, OBJECT, TEXT, Body, Route, seconds_up_to
from forewarn.gateway.throttle import Throttle, Throttled
from forewarn.hooks.agents import AGENTS, LONGEST_WAIT_SECONDS, POLL_SECONDS, Agent
from forewarn.hooks.reading import event_of, read_hook
from forewarn.schemas import limits
from forewarn.schemas.cuts import cut_to
from forewarn.schemas.events import End, Enforcement, Event, Start, Step
from forewarn.schemas.fields import Action
from forewarn.schemas.gate import GateAnswer
from forewarn.schemas.payloads import Malformed, TooLarge
from forewarn.streams import metrics
from forewarn.streams.ingest import Ingest
from forewarn.streams.kafka.broker import BrokerUnavailable
from forewarn.streams.replies import Replies

_RECORD_SECONDS = 3
_RETRY_SECONDS = 0.5
_REASON_BYTES = 8_000
_BLANKS = b" " * 64
"""Enough for `curl` to count the connection as alive."""
_HEADERS = {"Content-Type": "application/json", "X-Accel-Buffering": "no"}


class Hooks:
    def __init__(
        self, acting: Acting, ingest: Ingest, replies: Replies, throttle: Throttle
    ) -> None:
        self.acting, self.replies = acting, replies
        self._ingest, self._throttle = ingest, throttle

    def routes(self) -> list[Route]:
        needed = {"session_id": TEXT, "hook_event_name": TEXT}
        hook = {"type": "object", "properties": needed, "required": [*needed]}
        wait = seconds_up_to(LONGEST_WAIT_SECONDS)
        route = Route(
            "POST",
            "/v1/hooks/{agent}",
            self._post,
            ("ingest",),
            throttled=True,
            operation="postHook",
            summary="Take a coding agent's hook. A pause holds it for up to `wait` seconds.",
            parameters={"agent": {"enum": [*AGENTS]}, **FLEET, "wait": wait},
            request=Body("That agent's own hook input.", [hook]),
            responses={
                200: Body("That agent's own answer. It is empty if all is well.", [OBJECT]),
                404: Body("There are no hooks for that agent."),
                413: Body("The request is too large."),
                **FAULTS,
            },
        )
        return [route]

    async def publish(self, events: Sequence[Event]) -> None:
        await self._ingest.publish(events, awaited=True)
        metrics.ACCEPTED.inc(len(events))

    async def _post(self, request: web.Request) -> web.StreamResponse:
        if (agent := AGENTS.get(request.match_info["agent"])) is None:
            raise Refused(404, f"there are hooks for {', '.join(AGENTS)}")
        fleet = named_fleet(request)
        ends = time.monotonic() + seconds_to_wait(request, agent.usual_wait, LONGEST_WAIT_SECONDS)
        body = await read_body(request)
        if len(body) < limits.EVENT_BYTES:
            hook, event = _read(body, agent, fleet)
        else:
            hook, event = await asyncio.to_thread(_read, body, agent, fleet)
        if isinstance(event, Step) and event.tool:
            call = _Call(self, request, agent, hook, event, len(body))
            return await (call.before(ends) if event.phase == "pending" else call.after())
        if event is not None:
            release = self._throttle.admit({fleet: 1}, len(body))
            try:
                await self.publish([event])
            finally:
                release()
        return json_response({})


def _read(body: bytes, agent: Agent, fleet: str) -> tuple[str, Start | Step | End | None]:
    try:
        hook = read_hook(body)
        return hook.hook_event_name, event_of(hook, agent, fleet)
    except Malformed as cause:
        raise Refused(413 if isinstance(cause, TooLarge) else 400, str(cause)) from None


class _Call:
    """One hook about a tool call.

    An agent does not say that it obeyed. So an order is `enforced` when its hook is there to take
    the answer, and `failed` when a result shows that a call ran all the same.
    """

    def __init__(
        self, hooks: Hooks, request: web.Request, agent: Agent, hook: str, step: Step, size: int
    ) -> None:
        self._hooks, self._request, self._agent = hooks, request, agent
        self._hook, self._step, self._size = hook, step, size
        self._pauses: list[str] = []

    async def before(self, ends: float) -> web.StreamResponse:
        """The answer begins as soon as the run is paused, and ends in a blank while it is held.

        So a hook can tell a wait that broke off from a gateway that is down, and not fail open.
        """
        answer = await self._ask(WAIT_SECONDS)
        if answer.action != "pause":
            return web.Response(body=await self._conclude(answer), headers=_HEADERS)
        response = web.StreamResponse(headers=_HEADERS)
        with contextlib.suppress(ConnectionError):
            await response.prepare(self._request)
            while answer.action == "pause" and not self._hooks.replies.is_closing:
                await response.write(_BLANKS)
                if (left := ends - time.monotonic()) <= 0:
                    break
                answer = await self._hold(answer, min(left, POLL_SECONDS))
        body = await self._conclude(answer)
        with contextlib.suppress(ConnectionError):
            await response.write(body)
        return response

    async def after(self) -> web.Response:
        reply = await self._hooks.acting.ask([self._step], self._size, WAIT_SECONDS)
        answer = reply.answer
        assert answer is not None
        if reply.unchecked and answer.action in ("pause", "stop"):
            told = "a call ran although the gate had not let it through"
            await self._record(self._reports(answer.action, answer.alarm_ids, told, "failed"))
        said, events = self._warn(answer) if self._is_waiting() else ({}, [])
        await self._record(events)
        return json_response(said)

    async def _ask(self, seconds: float, paused_by: str | None = None) -> GateAnswer:
        reply = await self._hooks.acting.ask([self._step], self._size, seconds, paused_by)
        assert reply.answer is not None
        return reply.answer

    async def _hold(self, pause: GateAnswer, seconds: float) -> GateAnswer:
        """With no word from the worker, the pause stands."""
        new = [name for name in pause.alarm_ids if name not in self._pauses]
        self._pauses += new
        await self._record(self._reports("pause", new, "its hook holds the call"))
        try:
            return await self._ask(seconds, pause.alarm_id)
        except (BrokerUnavailable, Throttled):
            await asyncio.sleep(_RETRY_SECONDS)
            return pause

    async def _conclude(self, answer: GateAnswer) -> bytes:
        if not self._is_waiting():
            await self._record([self._unfinished("The hook ended before it had its answer")])
            return b""
        if answer.action in ("continue", "warn"):
            said, events = self._warn(answer)
            events += self._reports("resume", self._pauses, "its hook let the call go on")
            await self._record(events)
            return msgspec.json.encode(said)
        why, events = cut_to(answer.reason or "An alarm was raised", _REASON_BYTES), []
        if answer.action == "pause":
            told = (
                "Forewarn has paused this session, and nobody has answered yet, so this call did "
                "not run. Do not try it another way: ask the user to have the pause answered."
            )
        elif answer.action == "stop":
            told = "Forewarn has stopped this session. Neither this call nor a later one will run."
            events = self._reports("stop", answer.alarm_ids, "its hook was given a denial")
        else:
            told = (
                "Forewarn ordered a rollback, which a hook cannot do. Nothing was undone, and "
                "neither this call nor a later one will run."
            )
            cause = "a hook cannot roll its session back, so the call was denied"
            events = self._reports("rollback", answer.alarm_ids, cause, "failed")
        await self._record([*events, self._unfinished(f"Not run: {why}")])
        denial = self._agent.denial(self._hook, f"{told} {why}", ends=answer.action != "pause")
        return msgspec.json.encode(denial) + b" "

    def _warn(self, answer: GateAnswer) -> tuple[dict[str, Any], list[Event]]:
        """A warning that is not reported comes again with the call's result."""
        if answer.action == "warn":
            said = self._agent.warning(self._hook, f"Forewarn warns: {answer.reason}")
            if said is not None:
                return said, self._reports("warn", answer.alarm_ids, "its hook was given the text")
        return {}, []

    def _is_waiting(self) -> bool:
        return (transport := self._request.transport) is not None and not transport.is_closing()

    def _unfinished(self, error: str) -> Step:
        return replace(self._step, phase="done", error=error, time=time.time())

    def _reports(
        self,
        action: Action,
        alarm_ids: Iterable[str],
        reason: str,
        state: Literal["enforced", "failed"] = "enforced",
    ) -> list[Event]:
        run = Enforcement(fleet=self._step.fleet, run_id=self._step.run_id, action=action)
        return [replace(run, alarm_id=name, state=state, reason=reason) for name in alarm_ids]

    async def _record(self, events: Sequence[Event]) -> None:
        """The answer goes out even if Kafka does not take these."""
        if events:
            with contextlib.suppress(BrokerUnavailable, TimeoutError):
                await asyncio.wait_for(self._hooks.publish(events), _RECORD_SECONDS)
