"""From an alarm and its fleet's policy to a decision. The clock is passed in."""

from collections import defaultdict

from forewarn.schemas.events import Decision
from forewarn.schemas.fields import Arm
from forewarn.schemas.ids import alarm_origin
from forewarn.schemas.records import Intervention
from forewarn.serving.checks.names import CHECK_OF
from forewarn.serving.policy import restraints
from forewarn.serving.policy.policy import CONTROLLER, Policy
from forewarn.serving.policy.rules import DANGEROUS_COMMAND, UNAUDITED
from forewarn.serving.stages.decide import CountedAlarm

MINUTE = 60


class Decider:
    """Remembers only the last minute. An alarm brings its own run's count."""

    def __init__(self) -> None:
        self._acted: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By fleet, the runs that were acted on within the caps, and when. Oldest first."""

    def decide(self, alarm: CountedAlarm, policy: Policy, now: float) -> Decision:
        """Every alarm gets a decision, also when the action is `none`, with the reason."""
        # The owner wrote the rules and chose for unaudited steps, so nothing restrains those.
        restrained = alarm.bundle is not None or alarm.source in CHECK_OF
        wanted = policy.action if restrained else policy.response_to(alarm.source)
        told = f"step {alarm.blamed_step}: {alarm.reason[:4_000]}"
        if policy.mode == "shadow" and policy.action == "notify" and wanted != "none":
            wanted = "notify"  # also of what a rule would have paused
        arm = None
        if alarm.backfill:
            restraint: str | None = restraints.BACKFILL
        elif policy.mode == "shadow" and wanted != "notify":
            restraint = restraints.SHADOW
            if restrained and alarm.step < policy.min_step:
                restraint = f"{restraint}, and {restraints.TOO_EARLY} {policy.min_step}"
            elif wanted != "none":
                whose = "the fleet's" if restrained else "its"
                restraint = f"{restraint}, where {whose} action is {wanted}"
        elif wanted == "none":
            restraint = restraints.NO_ACTION
        elif not restrained:
            if policy.is_piloted(alarm.source):
                arm = policy.arm_of(alarm.fleet, alarm.run_id)
            restraint = restraints.CONTROL if arm == "control" else None
        elif alarm.ended:  # it is too late for more than telling someone
            wanted, restraint = "notify", None
        elif (restraint := _unfit(alarm, policy)) is None:
            arm = policy.arm_of(alarm.fleet, alarm.run_id)
            if wanted != "notify":
                restraint = self._spend(alarm, policy, arm, now)
            if arm == "control":
                restraint = restraint or restraints.CONTROL
        if restraint and alarm.ended:  # its worker has kept nothing to tell a webhook
            restraint = f"{restraint}; {told}"
        return Decision(
            fleet=alarm.fleet,
            run_id=alarm.run_id,
            attempt=alarm.attempt,
            alarm_id=alarm.id,
            action="none" if restraint else wanted,
            by=CONTROLLER,
            reason=restraint or told,
            mode=None if alarm.backfill else policy.mode,
            arm=arm,
        )

    def recall(self, earlier: Intervention, policy: Policy) -> None:
        """Counts what a controller did before this one had the partition. Give them in order."""
        origin = alarm_origin(earlier.alarm_id)
        rules = (UNAUDITED, DANGEROUS_COMMAND, *(rule.name for rule in policy.rules))
        acted = (earlier.by, earlier.state) == (CONTROLLER, "requested")
        acted &= earlier.action not in ("none", "notify")
        if acted and origin and origin.source not in rules:
            self._acted[earlier.fleet].setdefault(earlier.run_id, earlier.time.timestamp())

    def _spend(
        self, alarm: CountedAlarm, policy: Policy, arm: Arm | None, now: float
    ) -> str | None:
        """Counts an intervention, or names what holds it back.

        A control run spends nothing, but is told of a full cap, so that a pilot can leave the runs
        of that moment out of both arms.
        """
        acted = self._acted[alarm.fleet]
        while acted and acted[oldest := next(iter(acted))] <= now - MINUTE:
            del acted[oldest]
        if alarm.warned and policy.action == "warn":
            return restraints.JUST_WARNED
        if alarm.acted >= policy.max_per_run:
            return f"{restraints.RUN_CAP} of {policy.max_per_run} interventions"
        if alarm.run_id not in acted and len(acted) >= policy.max_per_minute:
            return f"{restraints.FLEET_CAP} of {policy.max_per_minute} runs"
        if arm != "control":
            acted.setdefault(alarm.run_id, now)
        return None


def _unfit(alarm: CountedAlarm, policy: Policy) -> str | None:
    if alarm.step < policy.min_step:
        return f"{restraints.TOO_EARLY} {policy.min_step}"
    if alarm.bundle is not None and not (alarm.calibrated or policy.act_uncalibrated):
        return restraints.UNCALIBRATED
    return None
