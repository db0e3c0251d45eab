"""What the gate tells an agent to do."""

from dataclasses import dataclass
from typing import Annotated, Literal

from msgspec import Meta, Struct

AlarmId = Annotated[str, Meta(min_length=1, max_length=8_192)]


class Answer(Struct):
    """The body of the gate's 200."""

    action: Literal["continue", "warn", "pause", "rollback", "stop"]
    alarm_id: AlarmId | None = None
    reason: str | None = None
    alarm_ids: list[AlarmId] = []
    blamed_step: Annotated[int, Meta(ge=0)] | None = None
    expires_in: float | None = None
    mode: str | None = None

    def __post_init__(self) -> None:
        if self.alarm_id is None:
            self.alarm_id = next(iter(self.alarm_ids), None)
        elif self.alarm_id not in self.alarm_ids:
            self.alarm_ids.append(self.alarm_id)
        if self.action == "pause" and self.alarm_id is None:
            raise ValueError("a pause that names no alarm could never be answered")


class RunStopped(Exception):
    """The call did not run, and no later call of this attempt will.

    `alarm_id` is None when no alarm is behind it, as when the gate did not answer.
    """

    def __init__(self, reason: str, alarm_id: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.alarm_id = alarm_id


@dataclass(frozen=True, kw_only=True)
class Rollback:
    """An order to put the agent back to where it was before the step `from_step`."""

    from_step: int
    reason: str
    alarm_id: str | None
