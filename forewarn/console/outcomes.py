"""Saves the outcome form of a run's page, unless someone else has saved since it was drawn."""

import time
from datetime import UTC, datetime
from typing import NamedTuple

from aiohttp import web
from msgspec import Struct

from forewarn.gateway.auth import GRANT
from forewarn.gateway.http import Refused, json_response, parsed, read_body
from forewarn.gateway.reading import Lane
from forewarn.gateway.route import Route
from forewarn.history.run_report import StoredOutcome
from forewarn.history.run_window import outcome_basis
from forewarn.schemas.events import Outcome
from forewarn.schemas.fields import AttemptNumber, Fleet, Label, Name, Reason, StepNumber
from forewarn.schemas.ids import RunKey
from forewarn.streams.ingest import Ingest

REMEMBERED = 10_000
REMEMBERED_SECONDS = 600


class Form(Struct, kw_only=True):
    fleet: Fleet
    run_id: Name
    attempt: AttemptNumber
    replaces: Label
    """The `revision` of the outcome that the form showed."""
    success: bool | None = None
    step: StepNumber | None = None
    agent: Label | None = None
    reason: Reason | None = None
    by: Label | None = None


class _Sent(NamedTuple):
    revisions: list[str]
    """That of history's outcome, and then of each that was saved over it."""
    by: str | None
    time: float


def revision(outcome: StoredOutcome | Outcome | None) -> str:
    if outcome is None or not isinstance(outcome.time, datetime):
        return ""
    return f"{outcome.time.timestamp():.6f} {outcome.success} {outcome.step}"


class Outcomes:
    """History is a moment behind Kafka, so this remembers what it has sent."""

    def __init__(self, ingest: Ingest, lane: Lane) -> None:
        self._ingest, self._lane = ingest, lane
        self._sent: dict[RunKey, _Sent] = {}

    def route(self) -> Route:
        return Route("POST", "/outcome", self._save, ("decide",))

    async def _save(self, request: web.Request) -> web.Response:
        grant, form = request[GRANT], parsed(await read_body(request), Form)
        grant.need_fleet(form.fleet)
        key = form.fleet, form.run_id, form.attempt
        basis = await self._lane.look_up(lambda history: outcome_basis(history, key, form.step))
        if basis is None:
            raise Refused(404, "history no longer has this run")
        # Only a failure is blamed, but a program may have named an agent with no verdict.
        was = basis.outcome.success if basis.outcome else False
        blames = form.success is False or (form.success is None and was is None)
        if (step := form.step if blames else None) is not None and step >= basis.steps:
            last = f"its last is {basis.steps - 1}" if basis.steps else "it has none"
            raise Refused(400, f"the run has no step {step}: {last}")
        revisions, author = [revision(basis.outcome)], basis.outcome and basis.outcome.source
        earlier = self._sent.get(key)
        if earlier and time.monotonic() < earlier.time and revisions[0] in earlier.revisions:
            revisions, author = earlier.revisions, earlier.by
        if form.replaces != revisions[-1]:
            raise Refused(409, f"{author or 'someone'} has changed the outcome meanwhile")
        outcome = Outcome(
            fleet=form.fleet,
            run_id=form.run_id,
            attempt=form.attempt,
            time=datetime.now(UTC),
            success=form.success,
            step=step,
            agent=(form.agent or basis.agent) if blames else None,
            reason=form.reason or None,
            source=grant.signed(form.by),
        )
        ends = time.monotonic() + REMEMBERED_SECONDS
        self._sent.pop(key, None)
        self._sent[key] = _Sent([*revisions[-100:], revision(outcome)], outcome.source, ends)
        if len(self._sent) > REMEMBERED:
            del self._sent[next(iter(self._sent))]
        try:
            await self._ingest.publish([outcome])
        except BaseException:
            self._sent.pop(key, None)
            self._sent |= {key: earlier} if earlier else {}
            raise
        return json_response({"revision": revision(outcome), "agent": outcome.agent})
