"""A gated step, from its check to its result."""

import time
from typing import Any, Self

import msgspec

from forewarn_sdk import _gate, _usage
from forewarn_sdk._answers import Answer, RunStopped
from forewarn_sdk._attempt import CALL_FIELDS, Attempt


class Call:
    """Made by `Run.gate`. Entering it waits until the call may run, or raises `RunStopped`.

    Set `result` or `error` in the block. An exception that leaves the block becomes the error.
    `tokens_in`, `tokens_out`, `cost` and `seconds` may be set there too. `seconds` is otherwise
    the time in the block, without the wait at the gate.
    """

    step: int

    def __init__(self, attempt: Attempt, fields: dict[str, Any], usage: _usage.Usage) -> None:
        self.result: object = None
        self.error: object = None
        self.tokens_in = usage.get("tokens_in")
        self.tokens_out = usage.get("tokens_out")
        self.cost = usage.get("cost")
        self.seconds = usage.get("seconds")
        self._attempt, self._fields = attempt, fields
        self._inherited: _usage.Usage = {}
        """What an adapter's model call used on the way to this step."""
        self._began = time.perf_counter()
        self._warning: Answer | None = None
        self._suspended = False

    def __enter__(self) -> Self:
        _gate.block(self._check())
        return self

    async def __aenter__(self) -> Self:
        await _gate.suspend(self._check())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if not self._suspended:
            usage = {"seconds": round(time.perf_counter() - self._began, 6)} | self._used()
            failure = self.error if error is None else error
            self._attempt.close_step(self.step, self.result, failure, usage)
        if self._warning:
            self._attempt.warn(self._warning)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _suspend(self) -> None:
        """Keeps the step open for a framework that will make this same call again."""
        if call_id := self._fields.get("call_id"):
            self._suspended = True
            self._attempt.suspended[call_id] = self.step

    def _used(self) -> _usage.Usage:
        own = _usage.read(self.tokens_in, self.tokens_out, self.cost, self.seconds)
        return _usage.added(own, self._inherited) if self._inherited else own

    def _check(self) -> _gate.Waits:
        attempt = self._attempt
        pending = self._open()
        try:
            self._warning = yield from _gate.Check(attempt, pending).waits()
        except BaseException as error:
            cause = error.reason if isinstance(error, RunStopped) else "cancelled at the gate"
            attempt.close_step(self.step, error=f"Not run: {cause}")
            raise
        self._began = time.perf_counter()

    def _open(self) -> bytes:
        attempt = self._attempt
        # A copy, so that the finished step shows what was checked although the tool changes it.
        fields = msgspec.json.decode(attempt.line("step", self._fields))
        with attempt.outbox.lock:
            attempt.raise_if_halted()
            step = attempt.suspended.pop(fields.get("call_id"), None)
            if step is not None and _checked(attempt.open.get(step, {})) != _checked(fields):
                attempt.close_step(step, error="Not run: the call was changed")
                step = None  # an approval does not pass to other arguments
            earlier = {} if step is None else attempt.open.get(step, {})
            self._inherited = _usage.added(earlier, attempt.take_unreported(fields))
            self.step = attempt.take_number() if step is None else step
            attempt.open[self.step] = fields = fields | self._used() | {"step": self.step}
        return attempt.line("step", fields | {"phase": "pending"}, CALL_FIELDS)


def _checked(fields: dict[str, Any]) -> bytes:
    """As JSON, in which 1, 1.0 and true differ."""
    return msgspec.json.encode([fields.get(key) for key in CALL_FIELDS], order="sorted")
