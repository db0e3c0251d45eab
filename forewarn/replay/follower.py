"""Follows runs that were sent, until each is whole in history."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from forewarn.client import Client
from forewarn.replay.results import RunResult, read_alarms, read_erased, read_taken, read_tallies
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Outcome
from forewarn.schemas.ids import RunKey
from forewarn.schemas.records import Alarm
from forewarn.schemas.runs import Run, refuse

STALL_SECONDS = 90
_PAUSE_SECONDS = 0.25
_SETTLE_SECONDS = 1
_TAKEN = "history has a different run under the run_id {1!r} of the fleet {0!r}, "


class Summary(Struct):
    """Counts read back from history, over the runs that were sent."""

    runs: int = 0
    steps: int = 0
    verdicts: int = 0
    unaudited: int = 0
    alarms: int = 0
    interventions: int = 0
    failed: int = 0
    failed_with_alarm: int = 0
    succeeded: int = 0
    succeeded_with_alarm: int = 0
    already_in_history: int = 0
    erased: int = 0
    corrected: int = 0


class Display(Protocol):
    def progress(self, audited: int, sent: int) -> None: ...

    def alarm(self, alarm: Alarm) -> None: ...


class _Expected(NamedTuple):
    steps: int
    outcome: bool
    replaces: int | None = None
    """The time of the outcome that must go."""


class Follower:
    def __init__(
        self, client: Client, display: Display, on_bad_run: Callable[[str], None] = refuse
    ) -> None:
        self._client = client
        self._on_bad_run = on_bad_run
        self._display = display
        self._waiting: dict[RunKey, _Expected] = {}
        self._whole: dict[RunKey, _Expected] = {}
        self._latest: dict[RunKey, RunResult] = {}
        self._shown: dict[RunKey, set[str]] = {}
        self._steps = self._audited = 0
        self._summary = Summary()

    async def expect(
        self, runs: Sequence[Run], corrected: Collection[RunKey] = ()
    ) -> tuple[list[Run], list[Outcome]]:
        """Returns the runs that must be sent, and the outcomes of the `corrected` that need not.

        One that history has whole must not be: another bundle could raise an alarm that the
        verdicts which stand contradict.
        """
        tallies, new = await read_tallies(self._client, (run.key for run in runs)), []
        outcomes = []
        erased = await read_erased(self._client, runs)
        self._summary.erased += len(erased)
        taken = await read_taken(self._client, [run for run in runs if run.key in tallies])
        for key in sorted(taken):
            self._on_bad_run(_TAKEN.format(*key) + "so it was not sent. Give it a new run_id")
        for run in (run for run in runs if run.key not in erased and run.key not in taken):
            labelled = run.outcome is not None and run.outcome.success is not None
            expected = self._waiting[run.key] = _Expected(len(run.steps), labelled)
            self._steps += len(run.steps)
            if (tally := tallies.get(run.key)) and _is_whole(tally, expected):
                self._summary.already_in_history += 1
                if run.outcome is not None and run.key in corrected:
                    # As of now, whatever the recording's date, or it might not be the latest.
                    outcomes.append(replace(run.outcome, time=None))
                    self._waiting[run.key] = expected._replace(replaces=tally.labelled_at)
                    self._summary.corrected += 1
            else:
                new.append(run)
        return new, outcomes

    async def follow(self, sending: Awaitable[None]) -> Summary:
        """`sending` calls `expect` for each run, before it sends any of it."""
        await self._wait(sending, last_look=False)
        # No verdict announces the alarm of a rule or a check, which may be just behind it.
        await asyncio.sleep(_SETTLE_SECONDS if self._whole else 0)
        self._waiting = self._whole
        await self._wait(asyncio.sleep(0), last_look=True)
        return self._summary

    async def _wait(self, sending: Awaitable[None], last_look: bool) -> None:
        sender = asyncio.ensure_future(sending)
        try:
            moved_at = time.monotonic()
            while self._waiting or not sender.done():
                began = time.monotonic()
                if self._waiting and await self._look(last_look):
                    moved_at = time.monotonic()
                elif self._waiting and time.monotonic() - moved_at > STALL_SECONDS:
                    raise ForewarnError(
                        f"{len(self._waiting):,} runs made no progress in {STALL_SECONDS} s: "
                        "see /healthz for a worker, controller or recorder that is missing. "
                        "A run that was erased is never recorded"
                    )
                if sender.done():
                    sender.result()
                # Looking must not take the cores from the pipeline that is looked at.
                share = 1 if sender.done() else 4
                if self._waiting or not sender.done():
                    await asyncio.sleep(max(_PAUSE_SECONDS, share * (time.monotonic() - began)))
            sender.result()
        finally:
            sender.cancel()

    async def _look(self, last_look: bool) -> bool:
        """Says whether anything has changed."""
        tallies = await read_tallies(self._client, self._waiting)
        changed = {key: tally for key, tally in tallies.items() if tally != self._latest.get(key)}
        self._latest |= changed
        unseen = [k for k, tally in changed.items() if tally.alarms > len(self._shown.get(k, ()))]
        for alarm in await read_alarms(self._client, unseen):
            shown = self._shown.setdefault((alarm.fleet, alarm.run_id, alarm.attempt), set())
            if alarm.id not in shown:
                shown.add(alarm.id)
                self._display.alarm(alarm)
        for key, tally in changed.items():
            if _is_whole(tally, self._waiting[key]) and last_look:
                self._count(tally)
            elif _is_whole(tally, self._waiting[key]):
                self._whole[key] = self._waiting[key]
                self._audited += tally.verdicts
            elif tally.reused:
                self._on_bad_run(_TAKEN.format(*key) + "so see `forewarn dead-letters list`")
            else:
                continue
            del self._waiting[key], self._latest[key]
        if not last_look:
            audited = self._audited + sum(tally.verdicts for tally in self._latest.values())
            self._display.progress(audited, self._steps)
        return bool(changed)

    def _count(self, tally: RunResult) -> None:
        summary, alarmed = self._summary, tally.alarms > 0
        summary.runs += 1
        summary.steps += tally.steps
        summary.verdicts += tally.verdicts
        summary.unaudited += tally.unaudited
        summary.alarms += tally.alarms
        summary.interventions += tally.interventions
        summary.failed += tally.success is False
        summary.failed_with_alarm += tally.success is False and alarmed
        summary.succeeded += tally.success is True
        summary.succeeded_with_alarm += tally.success is True and alarmed


def _is_whole(tally: RunResult, expected: _Expected) -> bool:
    return (
        min(tally.steps, tally.verdicts) >= expected.steps
        and bool(tally.has_ended)
        and (tally.success is not None or not expected.outcome)
        and tally.labelled_at != expected.replaces
        and tally.answered >= tally.alarms >= min(tally.alarming, 1)
    )
