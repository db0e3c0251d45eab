"""What the gate tells an agent."""

from typing import Literal

from msgspec import Struct

from forewarn.schemas.fields import Mode

GateAction = Literal["continue", "warn", "pause", "rollback", "stop"]


class GateAnswer(Struct, frozen=True):
    """What to do with a step. After `continue` or `warn` it may go ahead."""

    action: GateAction = "continue"
    alarm_id: str | None = None
    reason: str | None = None
    """Names the step and the reason, in words that can go to the agent's model."""
    alarm_ids: tuple[str, ...] = ()
    """Every alarm behind this answer, with `alarm_id` first."""
    blamed_step: int | None = None
    """A rollback's new attempt takes this as its `from_step`."""
    expires_in: float | None = None
    """The seconds until the run's last open pause ends by itself."""
    mode: Mode = "shadow"
    """The fleet's. It tells an agent whether to go ahead when a later call gets no answer."""

    def is_still(self, paused_by: str | None) -> bool:
        return self.action == "pause" and self.alarm_id == paused_by
