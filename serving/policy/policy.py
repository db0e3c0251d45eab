"""What a fleet wants done about an alarm. docs/acting.md describes each setting."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Literal

from msgspec import Meta, Struct

from forewarn.schemas.events import Step
from forewarn.schemas.fields import Arm, Mode
from forewarn.schemas.topics import run_key
from forewarn.serving.policy.rules import UNAUDITED, Response, Rule
from forewarn.serving.stages.tasks import Allowed

CONTROLLER = "controller"
"""The `by` of the decisions that a policy gives."""

_Count = Annotated[int, Meta(ge=0, le=1_000_000)]


class Policy(Struct, frozen=True, forbid_unknown_fields=True):
    mode: Mode = "shadow"
    action: Response = "none"
    min_step: Annotated[int, Meta(ge=0)] = 2
    act_uncalibrated: bool = False
    max_per_run: _Count = 3
    max_per_minute: _Count = 60
    pilot_share: Annotated[float, Meta(gt=0, lt=1)] = 0.5
    unaudited: Literal["continue", "notify", "warn", "pause", "stop"] = "continue"
    pause_seconds: Annotated[float, Meta(gt=0, le=30 * 86_400)] = 3_600
    on_expiry: Literal["stop", "resume"] = "stop"
    events_per_second: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    rules: Annotated[tuple[Rule, ...], Meta(max_length=200)] = ()

    def __post_init__(self) -> None:
        for name, count in Counter(rule.name for rule in self.rules).items():
            if count > 1:
                raise ValueError(f"{count} rules are named `{name}`")
        for rule in self.rules:
            # Refused, and not ignored: nobody may believe that a fleet is guarded when it is not.
            if self.mode != "shadow" and rule.action is None and self.action == "none":
                raise ValueError(f"the rule `{rule.name}` has no action, and nor has its fleet")

    def arm_of(self, fleet: str, run_id: str) -> Arm | None:
        """A hash of the run, so that every controller, copy and attempt has the same."""
        if self.mode != "pilot":
            return None
        digest = hashlib.sha256(b"arm " + run_key(fleet, run_id)).digest()
        return "treated" if int.from_bytes(digest[:8]) < self.pilot_share * 2**64 else "control"

    def allows(self, step: Step, calibrated: bool) -> Allowed:
        """For the auditor's alarm on this step, leaving the caps aside."""
        untouched = self.mode == "shadow" or self.arm_of(step.fleet, step.run_id) == "control"
        if untouched or step.step < self.min_step:
            return "record"
        acts = self.action not in ("none", "notify") and (calibrated or self.act_uncalibrated)
        return "act" if acts else "notify"

    def response_to(self, source: str) -> Response:
        """For an alarm that no auditor raised."""
        if source == UNAUDITED:
            return "none" if self.unaudited == "continue" else self.unaudited
        # Around a reload, a worker may have a rule that the controller has not.
        return next((r.action for r in self.rules if r.name == source), None) or self.action


_SHADOW = Policy()


class Policies:
    """The present ones. A reload replaces `fleets` whole, so any thread may read it."""

    def __init__(self, fleets: Mapping[str, Policy] | None = None) -> None:
        self.fleets = fleets or {}

    def of(self, fleet: str) -> Policy:
        return self.fleets.get(fleet, _SHADOW)
