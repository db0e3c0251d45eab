"""From an alarm and its fleet's policy to a decision. The clock is passed in."""

from collections import defaultdict

from forewarn.schemas.events import Decision
from forewarn.schemas.ids import alarm_origin
from forewarn.schemas.records import Intervention
from forewarn.serving.checks.names import CHECK_OF
from forewarn.serving.policy.policy import CONTROLLER, Policy
from forewarn.serving.policy.rules import DANGEROUS_COMMAND, UNAUDITED
from forewarn.serving.stages.decide import CountedAlarm

MINUTE = 60


class Decider:
    """Remembers only the last minute. An alarm brings its own run's count."""

    def __init__(self) -> None:
        self._acted: defaultdict[str, dict[str, float]] = defaultdict(dict)
        """By fleet, the restrained alarms that were acted on, and when. Oldest first."""

    def decide(self, alarm: CountedAlarm, policy: Policy, now: float) -> Decision:
        """Every alarm gets a decision, also when the action is `none`, with the reason."""
        # The owner wrote the rules and chose for unaudited steps, so nothing restrains those.
        restrained = alarm.bundle is not None or alarm.source in CHECK_OF
        wanted = policy.action if restrained else policy.response_to(alarm.source)
        arm = None
        if policy.mode == "shadow":
            restraint: str | None = "shadow mode: the alarm is only recorded"
            if restrained and alarm.step < policy.min_step:
                restraint = f"{restraint}, and it came before min_step {policy.min_step}"
            elif wanted != "none":
                whose = "the fleet's" if restrained else "its"
                restraint = f"{restraint}, where {whose} action is {wanted}"
        elif wanted == "none":
            restraint = "no action is set for it"
        elif not restrained:
            restraint = None
        elif alarm.ended:  # it is too late for more than telling someone
            wanted, restraint = "notify", None
        elif (restraint := _unfit(alarm, policy)) is None:
            arm = policy.arm_of(alarm.fleet, alarm.run_id)
            if arm == "control":
                restraint = "the run is in the pilot's control arm"
            elif wanted != "notify":
                restraint = self._spend(alarm, policy, now)
        return Decision(
            fleet=alarm.fleet,
            run_id=alarm.run_id,
            attempt=alarm.attempt,
            alarm_id=alarm.id,
            action="none" if restraint else wanted,
            by=CONTROLLER,
            reason=restraint or f"step {alarm.blamed_step}: {alarm.reason[:4_000]}",
            mode=policy.mode,
            arm=arm,
        )

    def recall(self, earlier: Intervention, policy: Policy) -> None:
        """Counts what a controller did before this one had the partition. Give them in order."""
        origin = alarm_origin(earlier.alarm_id)
        rules = (UNAUDITED, DANGEROUS_COMMAND, *(rule.name for rule in policy.rules))
        acted = (earlier.by, earlier.state) == (CONTROLLER, "requested")
        acted &= earlier.action not in ("none", "notify")
        if acted and origin and origin.source not in rules:
            self._acted[earlier.fleet].setdefault(earlier.alarm_id, earlier.time.timestamp())

    def _spend(self, alarm: CountedAlarm, policy: Policy, now: float) -> str | None:
        """Counts an intervention, or names the cap that it would pass."""
        acted = self._acted[alarm.fleet]
        if alarm.id in acted:  # a copy, which must get the same answer
            return None
        while acted and acted[oldest := next(iter(acted))] <= now - MINUTE:
            del acted[oldest]
        if alarm.acted >= policy.max_per_run:
            return f"the run has had its max_per_run of {policy.max_per_run} interventions"
        if len(acted) >= policy.max_per_minute:
            return f"the fleet has had its max_per_minute of {policy.max_per_minute} interventions"
        acted[alarm.id] = now
        return None


def _unfit(alarm: CountedAlarm, policy: Policy) -> str | None:
    if alarm.step < policy.min_step:
        return f"it came before min_step {policy.min_step}"
    if alarm.bundle is not None and not (alarm.calibrated or policy.act_uncalibrated):
        return "the bundle is not calibrated for this run, and act_uncalibrated is false"
    return None
