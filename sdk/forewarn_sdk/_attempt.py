"""One attempt at a run: its step numbers, the orders that stand, and what was done about them."""

import time
from collections.abc import Collection, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Literal

from forewarn_sdk import _encoding, _usage
from forewarn_sdk._answers import Answer, RunStopped
from forewarn_sdk._outbox import Outbox

# What the gate checks. Every event of one step has them alike.
CALL_FIELDS = ("agent", "tool", "arguments", "message")


@dataclass
class Settings:
    """What a client's runs share."""

    outbox: Outbox
    fleet: str
    timeout: float | None
    on_fault: Literal["continue", "stop"] | None
    max_pause: float
    exit_timeout: float
    faults: int = 0
    mode: str | None = None
    """The fleet's, from the gate's latest answer."""

    @property
    def fleet_denies(self) -> bool:
        """The owner has left faults to the fleet, and that is known to act on alarms."""
        return self.on_fault is None and self.mode not in (None, "shadow")


class Attempt:
    """All of it is guarded by the outbox's lock, which a fork renews."""

    def __init__(self, settings: Settings, run_id: str, number: int, from_step: int) -> None:
        self.settings, self.outbox = settings, settings.outbox
        self.run_id, self.number, self.next_step = run_id, number, from_step
        self.ended = False
        # The stop or rollback after which no call may run.
        self.halt: Answer | None = None
        self.can_roll_back = False
        # The alarms that are known to hold the run, and when to give up on each.
        self.pauses: dict[str, float] = {}
        self.warnings: list[Answer] = []
        self.waits: set[Future[Any]] = set()
        # Gated steps with no result yet, and those of them that a framework will run again.
        self.open: dict[int, dict[str, Any]] = {}
        self.suspended: dict[str, int] = {}
        # By agent, what its model has used since its last step.
        self.unreported: dict[str | None, _usage.Usage] = {}
        self._reported: set[tuple[str, str]] = set()
        self._warned: set[str] = set()

    def line(self, kind: str, fields: dict[str, Any], whole: Collection[str] = ()) -> bytes:
        return _encoding.encode(
            {
                "type": kind,
                "run_id": self.run_id,
                "fleet": self.settings.fleet,
                "attempt": self.number,
                "time": time.time(),
                **fields,
            },
            whole,
        )

    def send(self, kind: str, fields: dict[str, Any]) -> None:
        self.outbox.put(self.run_id, self.line(kind, fields))

    def take_number(self) -> int:
        with self.outbox.lock:
            self.next_step += 1
            return self.next_step - 1

    def note_model_call(
        self, agent: str | None, tokens_in: object, tokens_out: object, cost: object = None
    ) -> None:
        """Its usage goes on the agent's next step, so that parallel calls do not each carry it."""
        usage = _usage.read(tokens_in, tokens_out, cost, None)
        if any(usage.values()):  # frameworks give zeros where the provider gave nothing
            agent = agent and _encoding.name(agent)
            with self.outbox.lock:
                self.unreported[agent] = _usage.added(self.unreported.get(agent, {}), usage)

    def take_unreported(self, step: dict[str, Any]) -> _usage.Usage:
        with self.outbox.lock:
            return self.unreported.pop(step.get("agent"), {})

    def close_step(
        self,
        step: int,
        result: object = None,
        error: object = None,
        usage: _usage.Usage | None = None,
    ) -> None:
        with self.outbox.lock:
            fields = self.open.pop(step, None)
        if fields is not None:
            outcome = {"result": _encoding.readable(result), "error": _encoding.readable(error)}
            fields = fields | outcome | (usage or {})
            self.outbox.put(self.run_id, self.line("step", fields, CALL_FIELDS))

    def report(
        self, action: str, alarm_ids: Iterable[str], reason: str | None = None, failed: bool = False
    ) -> None:
        """Says what was enforced: once, although parallel calls each get the same answer."""
        with self.outbox.lock:
            for alarm_id in alarm_ids:
                if (alarm_id, action) not in self._reported:
                    self._reported.add((alarm_id, action))
                    fields = {
                        "alarm_id": alarm_id,
                        "action": action,
                        "state": "failed" if failed else "enforced",
                        "reason": reason and _encoding.reason(reason),
                    }
                    self.send("enforcement", fields)

    def warn(self, answer: Answer) -> None:
        with self.outbox.lock:
            if self.ended:
                self.report("warn", answer.alarm_ids, "the run had ended", failed=True)
            elif not answer.alarm_ids or not self._warned.issuperset(answer.alarm_ids):
                self._warned.update(answer.alarm_ids)
                self.warnings.append(answer)

    def stop(self, answer: Answer) -> None:
        with self.outbox.lock:
            self.fail_rollback("the run was stopped")
            self.halt = self.halt or answer
            self.report("stop", answer.alarm_ids, answer.reason)
            self._wake()

    def roll_back(self, answer: Answer) -> None:
        """Halts the attempt. The new one starts when the agent has unwound, in `Run.execute`."""
        with self.outbox.lock:
            if self.halt is None:
                self.halt = answer
                if not self.can_roll_back:
                    self.fail_rollback("the agent has no checkpoint and no callback")
                self._wake()
            elif self.halt.action == "rollback":
                self.halt.alarm_ids += answer.alarm_ids
            else:
                self.report("rollback", answer.alarm_ids, "the run was stopped", failed=True)

    def fail_rollback(self, cause: str) -> None:
        """Turns a rollback that is waiting, if there is one, into a stop."""
        with self.outbox.lock:
            if self.halt and self.halt.action == "rollback":
                self.report("rollback", self.halt.alarm_ids, cause, failed=True)
                reason = f"{self.halt.reason or 'An alarm'} (not rolled back: {cause})"
                self.halt = Answer("stop", self.halt.alarm_id, reason)

    def raise_if_halted(self) -> None:
        if halt := self.halt:
            raise RunStopped(halt.reason or f"Forewarn ordered a {halt.action}", halt.alarm_id)
        if self.ended:
            raise RunStopped("the run has ended")

    def end(self, status: str) -> None:
        with self.outbox.lock:
            if self.ended:
                return
            self.ended = True
            self._wake()
            self.fail_rollback("the run ended first")
            for warning in self.warnings:
                self.report("warn", warning.alarm_ids, "the model was never shown it", failed=True)
            self.warnings.clear()
            for step in list(self.open):
                self.close_step(step, error="the attempt ended before this call did")
            for agent, usage in self.unreported.items():  # a last reply that gave no step
                self.send("step", {"step": self.take_number(), "agent": agent, **usage})
            self.send(
                "end", {"status": "stopped" if self.halt else status, "steps": self.next_step}
            )

    def _wake(self) -> None:
        for wait in list(self.waits):
            wait.cancel()
