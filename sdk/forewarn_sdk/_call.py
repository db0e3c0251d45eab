"""A gated step, from its check to its result."""

from typing import Any, Self

import msgspec

from forewarn_sdk import _gate
from forewarn_sdk._attempt import CALL_FIELDS, Attempt
from forewarn_sdk._orders import Answer, RunStopped


class Call:
    """Made by `Run.gate`. Entering it waits until the call may run, or raises `RunStopped`.

    Set `result` or `error` in the block. An exception that leaves the block becomes the error.
    """

    step: int

    def __init__(self, attempt: Attempt, fields: dict[str, Any]) -> None:
        self.result: object = None
        self.error: object = None
        self._attempt, self._fields = attempt, fields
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
            self._attempt.close_step(self.step, self.result, self.error if error is None else error)
        if self._warning:
            self._attempt.warn(self._warning)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)

    def _suspend(self) -> None:
        """Keeps the step open for a framework that will make this same call again."""
        if call_id := self._fields.get("call_id"):
            self._suspended = True
            self._attempt.suspended[call_id] = self.step

    def _check(self) -> _gate.Waits:
        attempt = self._attempt
        pending = self._open()
        try:
            self._warning = yield from _gate.Check(attempt, pending).waits()
        except BaseException as error:
            cause = error.reason if isinstance(error, RunStopped) else "cancelled at the gate"
            attempt.close_step(self.step, error=f"Not run: {cause}")
            raise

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
            self.step = attempt.take_number() if step is None else step
            attempt.open[self.step] = fields = fields | {"step": self.step}
        return attempt.line("step", fields | {"phase": "pending"}, CALL_FIELDS)


def _checked(fields: dict[str, Any]) -> bytes:
    """As JSON, in which 1, 1.0 and true differ."""
    return msgspec.json.encode([fields.get(key) for key in CALL_FIELDS], order="sorted")
