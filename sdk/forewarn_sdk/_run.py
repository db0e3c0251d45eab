"""A run, as its agent sees it."""

import contextlib
import inspect
import multiprocessing
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from typing import Any, Literal, Self, TypeVar

from forewarn_sdk import _gate, _outcome, _usage
from forewarn_sdk._answers import Answer, Rollback
from forewarn_sdk._attempt import Attempt, Settings
from forewarn_sdk._call import Call
from forewarn_sdk._encoding import name, readable, text

T = TypeVar("T")
# Makes the work start from before a step when it is next called, or raises.
Rewind = Callable[[int], object]

MOST_ROLLBACKS = 10

_current: ContextVar["Run | None"] = ContextVar("forewarn_run", default=None)


def current_run(given: "Run | None" = None) -> "Run":
    """The run that an adapter reports to. Without one its tools would go ungated, so it raises."""
    if run := given or _current.get():
        return run
    raise RuntimeError("call this agent inside `with forewarn.run(...)`, or give its adapter a run")


class Run:
    """Made by `Forewarn.run`. Threads and tasks may share it. Leaving its `with` block ends it."""

    def __init__(
        self,
        settings: Settings,
        run_id: str,
        start: dict[str, Any],
        on_rollback: Callable[[Rollback], object] | None,
    ) -> None:
        self._start, self._on_rollback = start, on_rollback
        self._outer: Run | None = None
        self._attempt = Attempt(settings, run_id, 0, 0)
        self._attempt.send("start", start)

    @property
    def id(self) -> str:
        return self._attempt.run_id

    @property
    def attempt(self) -> int:
        return self._attempt.number

    def step(
        self,
        tool: str | None = None,
        arguments: object = None,
        *,
        result: object = None,
        error: object = None,
        message: str | None = None,
        thought: str | None = None,
        agent: str | None = None,
        role: Literal["agent", "user", "system"] = "agent",
        call_id: str | None = None,
        tokens_in: int | None = None,
        tokens_out: int | None = None,
        cost: float | None = None,
        seconds: float | None = None,
    ) -> int:
        """Reports a step that has happened, and returns its number. It never waits or raises."""
        attempt = self._attempt
        fields = _step_fields(tool, arguments, message, thought, agent, call_id)
        fields["step"] = number = attempt.take_number()
        if result is not None:
            fields["result"] = readable(result)
        if error is not None:
            fields["error"] = readable(error)
        if role != "agent":
            fields["role"] = name(role)
        if not (tokens_in is tokens_out is cost is seconds is None):
            fields |= _usage.read(tokens_in, tokens_out, cost, seconds)
        if attempt.unreported and role == "agent":
            fields |= _usage.added(fields, attempt.take_unreported(fields))
        attempt.send("step", fields)
        return number

    def gate(
        self,
        tool: str | None = None,
        arguments: object = None,
        *,
        message: str | None = None,
        thought: str | None = None,
        agent: str | None = None,
        call_id: str | None = None,
        tokens_in: int | None = None,
        tokens_out: int | None = None,
        cost: float | None = None,
        seconds: float | None = None,
    ) -> Call:
        """A tool call or an outgoing message, to do inside `with` or `async with`."""
        fields = _step_fields(tool, arguments, message, thought, agent, call_id)
        return Call(self._attempt, fields, _usage.read(tokens_in, tokens_out, cost, seconds))

    def warnings(self) -> list[str]:
        """Takes the warnings and hints that wait. Append them to what the model sees next."""
        attempt = self._attempt
        with attempt.outbox.lock:
            taken, attempt.warnings = attempt.warnings, []
            for warning in taken:
                attempt.report("warn", warning.alarm_ids, warning.reason)
        return [warning.reason or "Forewarn raised an alarm on this run." for warning in taken]

    def outcome(
        self,
        success: bool | None,
        *,
        step: int | None = None,
        agent: str | None = None,
        reason: str | None = None,
    ) -> None:
        """Says how the latest attempt turned out, before or after its end. None is "not known"."""
        fields = _outcome.fields(success, step, agent, reason)
        # A label is no part of the run's log, so no gate call carries it.
        self._attempt.outbox.put(None, self._attempt.line("outcome", fields))
        if self._attempt.ended:
            _gate.block(self._hand_over())

    def end(self, status: Literal["finished", "crashed", "stopped"] = "finished") -> None:
        self._attempt.end(name(status))
        _gate.block(self._hand_over())

    def execute(self, work: Callable[[], T]) -> T:
        """Calls `work`, and after each rollback calls `on_rollback` and then `work` again."""
        return self._execute(work, None)

    async def aexecute(self, work: Callable[[], Awaitable[T]]) -> T:
        """`execute` for async work. Here `on_rollback` may be async too."""
        return await self._aexecute(work, None)

    def __enter__(self) -> Self:
        self._outer = _current.get()
        _current.set(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        _gate.block(self._leave(error))

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await _gate.suspend(self._leave(error))

    def _leave(self, error: BaseException | None) -> _gate.Waits:
        if _current.get() is self:
            _current.set(self._outer)
        if error is None:
            self._attempt.end("finished")
        else:
            self._attempt.end("crashed" if isinstance(error, Exception) else "stopped")
        return self._hand_over()

    def _hand_over(self) -> _gate.Waits:
        """A daemon process, such as a pool's worker, is killed with no chance to send at exit."""
        if multiprocessing.current_process().daemon:
            yield from self._attempt.outbox.hand_over(self._attempt.settings.exit_timeout)

    def _execute(self, work: Callable[[], T], rewind: Rewind | None) -> T:
        nested = self._attempt.can_roll_back
        while True:
            with self._trying(rewind):
                result = work()
                self._attempt.raise_if_halted()  # the work may have swallowed it
                return result
            with self._rolling_back(nested) as order:
                for restore in self._restorers(order, rewind):
                    if inspect.iscoroutine(waiting := restore()):
                        waiting.close()
                        raise TypeError("an async on_rollback needs an async run")

    async def _aexecute(self, work: Callable[[], Awaitable[T]], rewind: Rewind | None) -> T:
        nested = self._attempt.can_roll_back
        while True:
            with self._trying(rewind):
                result = await work()
                self._attempt.raise_if_halted()
                return result
            with self._rolling_back(nested) as order:
                for restore in self._restorers(order, rewind):
                    if inspect.isawaitable(waiting := restore()):
                        await waiting

    def _restorers(self, order: Rollback, rewind: Rewind | None) -> Iterator[Callable[[], object]]:
        if not rewind and not self._on_rollback:
            raise LookupError("the agent has no checkpoint and no callback")
        if rewind:
            yield lambda: rewind(order.from_step)
        if callback := self._on_rollback:
            yield lambda: callback(order)

    @contextlib.contextmanager
    def _trying(self, rewind: Rewind | None) -> Iterator[None]:
        """Swallows whatever a rollback has turned into on its way through the agent's code."""
        attempt, before = self._attempt, self._attempt.can_roll_back
        attempt.can_roll_back = before or bool(rewind or self._on_rollback)
        try:
            yield
        except Exception:
            if not (self._attempt.halt and self._attempt.halt.action == "rollback"):
                raise
        finally:
            self._attempt.can_roll_back = before

    @contextlib.contextmanager
    def _rolling_back(self, nested: bool) -> Iterator[Rollback]:
        """Starts the next attempt if the block restores the agent, and else raises RunStopped."""
        old = self._attempt
        answer = old.halt
        assert answer
        if answer.blamed_step is None or answer.blamed_step > old.next_step:
            old.fail_rollback("the gate blamed no step of this run")
        elif old.number >= MOST_ROLLBACKS:
            old.fail_rollback(f"it was rolled back {MOST_ROLLBACKS} times already")
        if answer.action != "rollback" or old.halt is not answer:
            old.raise_if_halted()
        step, reason = answer.blamed_step or 0, answer.reason or "An alarm was raised."
        try:
            yield Rollback(from_step=step, reason=reason, alarm_id=answer.alarm_id)
        except Exception as error:
            if not nested:  # else the enclosing `execute` may still reach back that far
                old.fail_rollback(text(error))
            old.raise_if_halted()
        with old.outbox.lock:
            if old.halt is not answer:
                old.raise_if_halted()
            self._attempt = new = Attempt(old.settings, old.run_id, old.number + 1, step)
            new.can_roll_back = nested
            new.warn(
                Answer("warn", None, f"An earlier attempt was undone from step {step}. {reason}")
            )
            old.report("rollback", answer.alarm_ids, reason)
            new.send("start", self._start | {"from_step": step})
            old.end("stopped")


def _step_fields(
    tool: object, arguments: object, message: object, thought: object, agent: object, call: object
) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if tool is not None:
        fields["tool"] = name(tool)
    if arguments is not None:
        fields["arguments"] = readable(arguments)
    if message is not None:
        fields["message"] = text(message)
    if thought is not None:
        fields["thought"] = text(thought)
    if agent is not None:
        fields["agent"] = name(agent)
    if call is not None:
        fields["call_id"] = name(call)
    return fields
