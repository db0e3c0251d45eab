"""What a fleet wants done about an alarm. Pure."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from forewarn.schemas.events import Decision
from forewarn.schemas.fields import Mode
from forewarn.schemas.records import Alarm
from forewarn.streams.roles import CONTROLLER


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    mode: Mode = "shadow"
    action: Literal["none", "notify", "warn", "pause", "rollback", "stop"] = "none"
    min_step: Annotated[int, Meta(ge=0)] = 2

    def __post_init__(self) -> None:
        # Refused, and not ignored: nobody may believe that a fleet is guarded when it is not.
        if self.mode != "shadow":
            raise ValueError(f'this release records alarms and cannot {self.mode}: set "shadow"')


def decide(alarm: Alarm, policy: Policy) -> Decision:
    """Every alarm gets a decision, which says why nothing is done."""
    reason = "shadow mode: the alarm is only recorded"
    if alarm.step < policy.min_step:
        reason += f", and it came before min_step {policy.min_step}"
    elif policy.action != "none":
        reason += f", where the fleet's action is {policy.action}"
    return Decision(
        fleet=alarm.fleet,
        run_id=alarm.run_id,
        attempt=alarm.attempt,
        alarm_id=alarm.id,
        action="none",
        by=CONTROLLER,
        reason=reason,
        mode=policy.mode,
    )
