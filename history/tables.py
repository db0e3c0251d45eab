"""The private tables, by what they hold. A test fails for one that is in no list."""

RECORDS = (
    "private_starts",
    "private_steps",
    "private_differences",
    "private_ends",
    "private_reuses",
    "private_outcomes",
    "private_feedback",
    "private_verdicts",
    "private_alarms",
    "private_interventions",
    "private_dead_letters",
    "private_shadow_verdicts",
    "private_notices",
)
"""In the order of writing, so that a step is there before its verdict."""

# Materialized views fill these from the records.
COPIES = ("private_alarms_by_run", "private_alarms_by_time", "private_interventions_by_run")
SUMMARIES = ("private_attempts", "private_pauses")

ERASURES = "private_erasures"
SIGN_OUTS = "private_sign_outs"
