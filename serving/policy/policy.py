"""What a fleet wants done about an alarm."""

import hashlib
import logging
from collections import Counter
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from forewarn.schemas.events import Step
from forewarn.schemas.fields import Arm, Mode
from forewarn.schemas.topics import run_key
from forewarn.serving.checks.names import CHECKS
from forewarn.serving.policy.facts import OF_THE_RUN
from forewarn.serving.policy.rules import DANGEROUS_COMMAND, UNAUDITED, Response, Rule
from forewarn.serving.stages.tasks import Allowed

log = logging.getLogger(__name__)

CONTROLLER = "controller"
"""The `by` of the decisions that a policy gives."""

_MOST_WARNINGS = 20
_Count = Annotated[int, Meta(ge=0, le=1_000_000)]


class Policy(Struct, frozen=True, forbid_unknown_fields=True, dict=True):
    mode: Mode = "shadow"
    """Whether alarms are only recorded, acted on in a random share of runs, or in all."""
    action: Response = "none"
    """For the alarms of the auditor and the checks, and for rules that name none."""
    min_step: Annotated[int, Meta(ge=0)] = 2
    """An alarm of the auditor or a check before this step is only recorded."""
    act_uncalibrated: bool = False
    """Whether the auditor's alarm may act when its bundle makes no promise for the fleet."""
    max_per_run: _Count = 3
    """The most interventions on a run, over all its attempts."""
    max_per_minute: _Count = 60
    """The most runs that each controller intervenes on in a minute."""
    pilot_share: Annotated[float, Meta(gt=0, lt=1)] = 0.5
    """The share of runs that a pilot treats. A hash of the run's id picks them."""
    unaudited: Literal["continue", "notify", "warn", "pause", "stop"] = "continue"
    """What to do about a step that got no score."""
    pause_seconds: Annotated[float, Meta(gt=0, le=30 * 86_400)] = 3_600
    """How long a pause waits for a decision."""
    on_expiry: Literal["stop", "resume"] = "stop"
    """What happens to a pause that nobody answers."""
    events_per_second: Annotated[float, Meta(gt=0, le=1e9)] | None = None
    """The fleet's own rate limit."""
    model_tokens_per_day: Annotated[int, Meta(ge=0)] | None = None
    """What a language model may spend on the fleet. Past it, steps are `unaudited`."""
    rules: Annotated[tuple[Rule, ...], Meta(max_length=200)] = ()
    checks: dict[str, bool] = {}
    """Switches checks on or off by name: `checks = { invented-id = false }`."""
    dangerous_commands: Response | Literal["off"] = "pause"
    """The action of the built-in rule."""

    def __post_init__(self) -> None:
        for name in self.checks:
            if name not in CHECKS:
                raise ValueError(f"there is no check `{name}`, only {', '.join(CHECKS)}")
        for name, count in Counter(rule.name for rule in self.rules).items():
            if count > 1:
                raise ValueError(f"{count} rules are named `{name}`")
        for rule in self.rules:
            # Refused, and not ignored: nobody may believe that a fleet is guarded when it is not.
            if self.mode != "shadow" and rule.action is None and self.action == "none":
                raise ValueError(f"the rule `{rule.name}` has no action, and nor has its fleet")

    @cached_property
    def has_checks(self) -> bool:
        return any(self.checks.get(name, True) for name in CHECKS)

    @cached_property
    def reads(self) -> frozenset[str]:
        """The variables of its rules."""
        return frozenset().union(*(rule.condition.reads for rule in self.rules))

    @cached_property
    def remembers(self) -> frozenset[str]:
        """Those that are about the run, and the fields of the steps in `past`, as `past.tool`."""
        fields = (f"past.{name}" for rule in self.rules for name in rule.condition.past_fields)
        return (self.reads & OF_THE_RUN).union(fields)

    @cached_property
    def for_backfill(self) -> "Policy":
        return replace(self, mode="shadow", action="none")

    def is_piloted(self, source: str) -> bool:
        """For an alarm that neither the auditor nor a check raised."""
        return any(rule.pilot for rule in self.rules if rule.name == source)

    def arm_of(self, fleet: str, run_id: str) -> Arm | None:
        """A hash of the run, so that every controller, copy and attempt has the same."""
        if self.mode != "pilot":
            return None
        digest = hashlib.sha256(b"arm " + run_key(fleet, run_id)).digest()
        return "treated" if int.from_bytes(digest[:8]) < self.pilot_share * 2**64 else "control"

    def allows(self, step: Step, calibrated: bool) -> Allowed:
        """For an alarm of the auditor or a check on this step, leaving the caps aside."""
        silent = self.mode == "shadow" and self.action != "notify"
        if silent or step.step < self.min_step or self.arm_of(step.fleet, step.run_id) == "control":
            return "record"
        acts = self.action not in ("none", "notify") and (calibrated or self.act_uncalibrated)
        return "act" if acts else "notify"

    def response_to(self, source: str) -> Response:
        """For an alarm that neither the auditor nor a check raised."""
        if source == DANGEROUS_COMMAND:
            return "none" if self.dangerous_commands == "off" else self.dangerous_commands
        if source == UNAUDITED:
            return "none" if self.unaudited == "continue" else self.unaudited
        # Around a reload, a worker may have a rule that the controller has not.
        return next((r.action for r in self.rules if r.name == source), None) or self.action


_SHADOW = Policy()


class Policies:
    """The present ones. A reload replaces `fleets` whole, so any thread may read it."""

    def __init__(
        self, fleets: Mapping[str, Policy] | None = None, others: Policy = _SHADOW
    ) -> None:
        self.fleets, self._others = fleets or {}, others
        self._warned_of: set[str] = set()

    def of(self, fleet: str) -> Policy:
        if (policy := self.fleets.get(fleet)) is not None:
            return policy
        # A misspelt name would leave an agent unguarded without a word.
        if self.fleets and len(self._warned_of) < _MOST_WARNINGS and fleet not in self._warned_of:
            self._warned_of.add(fleet)
            log.warning(
                "the fleet %r is in shadow mode with no rules, since the settings name only %s",
                fleet,
                ", ".join(map(repr, sorted(self.fleets))),
            )
        return self._others


AUDITOR_ALONE = Policies(
    others=Policy(checks=dict.fromkeys(CHECKS, False), dangerous_commands="off")
)
"""For measuring an auditor."""
WITHOUT_RULES = Policies(others=Policy(dangerous_commands="off"))
"""For all that a bundle's budget covers."""
