"""Why the controller did not act on an alarm. A decision's `reason` begins with one of these.

History holds these words, and the pilot's report reads them there.
"""

BACKFILL = "the run is backfill: its alarms are only recorded"
SHADOW = "shadow mode: the alarm is only recorded"
NO_ACTION = "no action is set for it"
TOO_EARLY = "it came before min_step"
UNCALIBRATED = "the bundle is not calibrated for this run, and act_uncalibrated is false"
CONTROL = "the run is in the pilot's control arm"
JUST_WARNED = "the agent has not had time to heed its last warning"
RUN_CAP = "the run has had its max_per_run"
FLEET_CAP = "the fleet has had its max_per_minute"
