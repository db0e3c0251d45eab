"""From an alarm and its fleet's policy to a decision. The clock is passed in."""

import hashlib
from collections import OrderedDict, defaultdict, deque

from forewarn.schemas.events import Decision
from forewarn.schemas.fields import Arm
from forewarn.schemas.records import Alarm
from forewarn.schemas.topics import run_key
from forewarn.streams.acting.policy import Policy
from forewarn.streams.roles import CONTROLLER

RUNS_REMEMBERED = 100_000


class Decider:
    """Remembers only what its caps need."""

    def __init__(self) -> None:
        self._acted: OrderedDict[bytes, set[str]] = OrderedDict()
        self._times: defaultdict[str, deque[float]] = defaultdict(deque)

    def decide(self, alarm: Alarm, policy: Policy, now: float) -> Decision:
        """Every alarm gets a decision, also when the action is `none`, with the reason."""
        # The owner wrote the rules and chose for unaudited steps. The brakes are for the auditor.
        from_auditor = alarm.bundle is not None
        wanted = policy.action if from_auditor else policy.response_to(alarm.source)
        arm = None
        if policy.mode == "shadow":
            restraint: str | None = "shadow mode: the alarm is only recorded"
            if from_auditor and alarm.step < policy.min_step:
                restraint = f"{restraint}, and it came before min_step {policy.min_step}"
            elif wanted != "none":
                whose = "the fleet's" if from_auditor else "its"
                restraint = f"{restraint}, where {whose} action is {wanted}"
        elif wanted == "none":
            restraint = "no action is set for it"
        elif not from_auditor:
            restraint = None
        elif (restraint := _unfit(alarm, policy)) is None:
            arm = arm_of(alarm, policy.pilot_share) if policy.mode == "pilot" else None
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

    def _spend(self, alarm: Alarm, policy: Policy, now: float) -> str | None:
        """Counts an intervention, or names the cap that it would pass."""
        key, times = run_key(alarm.fleet, alarm.run_id), self._times[alarm.fleet]
        acted = self._acted.get(key, set())
        while times and times[0] <= now - 60:
            times.popleft()
        if alarm.id in acted:  # a copy, which must get the same answer
            return None
        if len(acted) >= policy.max_per_run:
            return f"the run has had its max_per_run of {policy.max_per_run} interventions"
        if len(times) >= policy.max_per_minute:
            return f"the fleet has had its max_per_minute of {policy.max_per_minute} interventions"
        times.append(now)
        self._acted[key] = acted | {alarm.id}
        self._acted.move_to_end(key)
        if len(self._acted) > RUNS_REMEMBERED:
            self._acted.popitem(last=False)
        return None


def arm_of(alarm: Alarm, share: float) -> Arm:
    """A hash of the run, so that every controller, copy and attempt has the same."""
    digest = hashlib.sha256(b"arm " + run_key(alarm.fleet, alarm.run_id)).digest()
    return "treated" if int.from_bytes(digest[:8]) < share * 2**64 else "control"


def _unfit(alarm: Alarm, policy: Policy) -> str | None:
    if alarm.step < policy.min_step:
        return f"it came before min_step {policy.min_step}"
    if not (alarm.calibrated or policy.act_uncalibrated):
        return "the bundle is not calibrated for this run, and act_uncalibrated is false"
    return None
