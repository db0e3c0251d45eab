"""The conversation with the gate about one step.

It is a generator that yields what to wait for, so that blocking and async callers share it. The
caller does the waiting, so its deadline holds whatever becomes of the link's thread.
"""

import asyncio
import contextlib
import itertools
import logging
import time
from collections.abc import Generator
from concurrent.futures import CancelledError, Future
from typing import Any
from urllib.parse import urlencode

import msgspec

from forewarn_sdk._answers import Answer
from forewarn_sdk._attempt import Attempt
from forewarn_sdk._encoding import text

log = logging.getLogger("forewarn_sdk")

TIMEOUT_SECONDS = 2.0
TRIES = 3
# Before a denial that the owner did not choose, a restart of the server is waited out.
RESTART_SECONDS = 30.0
# A question may be lost with the worker that had it, so one try does not take all of that time.
TRY_SECONDS = 10.0
LONGEST_RETRY = 0.5
RETRY_SECONDS = 0.05
POLL_SECONDS = 25.0
LONGEST_BACK_OFF = 2.0
# The server ends a pause itself. This is how much longer its word on that may take.
MARGIN_SECONDS = 15.0
UNSTATED_EXPIRY = 86_400.0

Wait = tuple[Future[Any], float]
Waits = Generator[Wait, None, None]


class Check:
    def __init__(self, attempt: Attempt, pending: bytes) -> None:
        self._attempt, self._settings, self._pending = attempt, attempt.settings, pending
        self._carry = True
        self._fault = ""
        self._not_before = 0.0
        """When the gateway has said to ask again."""

    def waits(self) -> Generator[Wait, None, Answer | None]:
        """Returns when the call may run, with its warning if it has one. Raises RunStopped."""
        attempt = self._attempt
        known = list(attempt.pauses)
        answer = yield from self._ask_in_time()
        # A run that is known to be paused does not fail open, whichever call learned of it.
        if (answer.action == "pause") if answer else attempt.pauses:
            answer, known = yield from self._sit_out(answer)
        if answer is None:
            self._fail()
        elif answer.action == "stop":
            attempt.stop(answer)
        elif answer.action == "rollback":
            attempt.roll_back(answer)
        with attempt.outbox.lock:
            attempt.raise_if_halted()
            # An answer says nothing of a pause that began after its question was sent.
            attempt.report("resume", [a for a in known if answer and attempt.pauses.pop(a, None)])
        return answer if answer and answer.action == "warn" else None

    def _ask_in_time(self) -> Generator[Wait, None, Answer | None]:
        settings, began = self._settings, time.monotonic()
        for tried in itertools.count():
            # Asked anew each time, since a parallel call may learn of the mode or of a pause.
            persist = settings.fleet_denies and not (self._attempt.pauses or settings.outbox.closed)
            deadline = began + (
                settings.timeout or (RESTART_SECONDS if persist else TIMEOUT_SECONDS)
            )
            if self._not_before >= deadline or (tried >= TRIES and not persist):
                break
            if tried:
                rest = min(tried * RETRY_SECONDS, LONGEST_RETRY) if persist else RETRY_SECONDS
                seconds = max(rest, self._not_before - time.monotonic())
                yield from self._wait(Future(), min(seconds, deadline - time.monotonic()))
            if (left := deadline - time.monotonic()) <= 0:
                break
            left = min(left, TRY_SECONDS) if persist else left
            if answer := (yield from self._ask({"wait": f"{min(left, 60):.3f}"}, left)):
                return answer
        return None

    def _sit_out(self, answer: Answer | None) -> Generator[Wait, None, tuple[Answer, list[str]]]:
        """The first answer that is not `pause`, and the pauses known when it was asked for."""
        attempt = self._attempt
        owners_limit = time.monotonic() + self._settings.max_pause
        expiry = time.monotonic() + MARGIN_SECONDS  # if a parallel call has just seen the pause end
        paused_by, back_off = None, RETRY_SECONDS
        while True:
            with attempt.outbox.lock:
                if answer:
                    self._note_pause(answer)
                    paused_by, back_off = answer.alarm_id, RETRY_SECONDS
                known = list(attempt.pauses)
                expiry = max(attempt.pauses.values(), default=expiry)
            asked = time.monotonic()
            if (left := min(expiry, owners_limit) - asked) <= 0:
                cause = "max_pause" if owners_limit <= expiry else "its expiry"
                reason = f"the pause outlasted {cause} with no decision from the gateway"
                return Answer("stop", None, reason, known), known
            query = {"wait": f"{min(left, POLL_SECONDS):.3f}"}
            query |= {"paused_by": paused_by} if paused_by else {}
            longest = POLL_SECONDS + (self._settings.timeout or TIMEOUT_SECONDS)
            answer = yield from self._ask(query, min(left, longest))
            if answer and answer.action != "pause":
                return answer, known
            # A gateway that answers at once, well or badly, must not be asked in a tight loop.
            rest = max(back_off, self._not_before - asked)
            yield from self._wait(Future(), asked + min(rest, left) - time.monotonic())
            back_off = min(2 * back_off, LONGEST_BACK_OFF)

    def _note_pause(self, answer: Answer) -> None:
        seconds = UNSTATED_EXPIRY if answer.expires_in is None else max(answer.expires_in, 0)
        expiry = time.monotonic() + seconds + MARGIN_SECONDS
        pauses = self._attempt.pauses
        for alarm_id in answer.alarm_ids:
            pauses[alarm_id] = min(pauses.get(alarm_id, expiry), expiry)
        self._attempt.report("pause", answer.alarm_ids, answer.reason)

    def _ask(self, query: dict[str, str], seconds: float) -> Generator[Wait, None, Answer | None]:
        outbox = self._attempt.outbox
        carried = outbox.unacknowledged(self._attempt.run_id) if self._carry else {}
        lines = [*carried.values(), self._pending]
        request = outbox.request(f"/v1/gate?{urlencode(query)}", lines, seconds)
        yield from self._wait(request, seconds)
        try:
            reply = request.result(0)
            if reply.status == 429 and not carried:
                self._not_before = time.monotonic() + reply.retry_after
            if reply.status in (400, 413, 429):
                self._carry = False  # earlier events must not cost this step its check
            if reply.status != 200:
                raise ConnectionError(reply.fault)
            answer = msgspec.json.decode(reply.body, type=Answer)
        except (CancelledError, TimeoutError):
            self._fault = "no answer in time"
            return None
        except Exception as error:
            self._fault = text(error)
            return None
        outbox.acknowledge(carried)
        self._settings.mode = answer.mode
        return answer

    def _wait(self, future: Future[Any], seconds: float) -> Waits:
        """Ends early when a parallel call halts the attempt."""
        attempt = self._attempt
        try:
            attempt.waits.add(future)
            attempt.raise_if_halted()
            if seconds > 0:
                yield future, seconds
            if future.cancelled():
                attempt.raise_if_halted()
        finally:
            attempt.waits.discard(future)
            future.cancel()

    def _fail(self) -> None:
        settings = self._settings
        with settings.outbox.lock:
            settings.faults += 1
            faults = settings.faults
        if settings.on_fault == "stop":
            self._attempt.stop(Answer("stop", None, f"the gate did not answer: {self._fault}"))
        elif settings.fleet_denies:
            reason = (
                f"the gate did not answer, and the fleet is in {settings.mode} mode, so the call"
            )
            self._attempt.stop(Answer("stop", None, f"{reason} is denied: {self._fault}"))
        elif faults.bit_count() == 1:  # at each doubling
            log.warning("Forewarn has let %d calls through unchecked: %s", faults, self._fault)


def block(waits: Waits) -> None:
    with contextlib.closing(waits):
        for future, seconds in waits:
            with contextlib.suppress(CancelledError, TimeoutError):
                future.exception(seconds)


async def suspend(waits: Waits) -> None:
    with contextlib.closing(waits):
        for future, seconds in waits:
            await _until_done(future, seconds)


async def _until_done(future: Future[Any], seconds: float) -> None:
    # Not `wrap_future`, which would make our cancelling a request look like the task's own.
    loop, done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        with contextlib.suppress(RuntimeError):  # the caller's loop has closed
            loop.call_soon_threadsafe(done.set)

    future.add_done_callback(wake)
    timer = loop.call_later(seconds, done.set)
    try:
        await done.wait()
    finally:
        timer.cancel()
