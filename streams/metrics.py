"""The roles' metrics. No label holds users' text, so their number is bounded."""

from prometheus_client import Counter, Gauge, Histogram, disable_created_metrics

disable_created_metrics()  # type: ignore[no-untyped-call]

EVENTS = Counter("forewarn_events", "Events posted to the gateway.", ["result"])
VERDICTS = Counter("forewarn_verdicts", "Verdicts that this worker gave.", ["status"])
ALARMS = Counter("forewarn_alarms", "Alarms that this worker raised.")
DECISIONS = Counter("forewarn_decisions", "Decisions that this controller wrote.", ["action"])
DEAD_LETTERS = Counter("forewarn_dead_letters", "Records that were refused, whole or in part.")
ROWS = Counter("forewarn_recorded_rows", "Rows that this recorder wrote to history.")
LOST = Counter(
    "forewarn_lost_records", "Records that the broker dropped before a worker read them."
)
OPEN_RUNS = Gauge("forewarn_open_runs", "Runs that this worker holds open.")
LAG = Gauge("forewarn_worker_lag_records", "Records on `steps` that no worker has finished.")
REBUILDS = Histogram(
    "forewarn_rebuild_seconds",
    "Time taken to rebuild a partition's runs.",
    buckets=(0.1, 1, 10, 60, 300),
)
