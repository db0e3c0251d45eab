"""The roles' metrics. No label holds text from an event, so their number is bounded."""

import itertools
from bisect import bisect_left
from collections.abc import Iterator

from prometheus_client import REGISTRY, Counter, Gauge, Histogram, Metric, disable_created_metrics
from prometheus_client.core import HistogramMetricFamily
from prometheus_client.registry import Collector

# So that a dashboard finds the model's series in any role.
import forewarn.serving.remote.metrics  # noqa: F401

disable_created_metrics()  # type: ignore[no-untyped-call]


class _Delays(Collector):
    """A histogram for one thread. The library's takes two locks, which a step cannot afford."""

    _BOUNDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1_800)

    def __init__(self, name: str, meaning: str) -> None:
        self._names = name, meaning
        self._counts, self._sum = [0] * (len(self._BOUNDS) + 1), 0.0
        REGISTRY.register(self)

    def observe(self, seconds: float) -> None:
        self._counts[bisect_left(self._BOUNDS, seconds)] += 1
        self._sum += seconds

    def collect(self) -> Iterator[Metric]:
        bounds = [*(str(float(bound)) for bound in self._BOUNDS), "+Inf"]
        buckets = list(zip(bounds, itertools.accumulate(self._counts), strict=True))
        yield HistogramMetricFamily(*self._names, buckets=buckets, sum_value=self._sum)


EVENTS = Counter("forewarn_events", "Events posted to the gateway.", ["result"])
ACCEPTED = EVENTS.labels("accepted")
SPANS = Counter("forewarn_spans", "Spans and log events sent as OTLP.", ["signal", "result"])
VERDICTS = Counter("forewarn_verdicts", "Verdicts that this worker gave.", ["status"])
VERDICT_SECONDS = _Delays(
    "forewarn_verdict_seconds", "From a step's record on `steps` to its verdict."
)
ALARMS = Counter("forewarn_alarms", "Alarms that this worker raised.")
DECISIONS = Counter("forewarn_decisions", "Decisions that this controller wrote.", ["action"])
GATE_CALLS = Counter("forewarn_gate_calls", "Gate calls, by their answer.", ["action"])
GATE_SECONDS = Histogram("forewarn_gate_seconds", "Time taken to answer a step's first gate call.")
RELOADS = Counter("forewarn_settings_reloads", "Edits of the settings file.", ["result"])
PAUSED_RUNS = Gauge("forewarn_paused_runs", "Runs that this worker holds paused.")
DEAD_LETTERS = Counter("forewarn_dead_letters", "Records that were refused, whole or in part.")
ROWS = Counter("forewarn_recorded_rows", "Rows that this recorder wrote to history.")
CONFLICTS = Counter(
    "forewarn_id_conflicts", "What came under an id that history has for another.", ["kind"]
)
ERASED_ROWS = Counter("forewarn_erased_rows", "Rows that a tombstone kept out of history.")
CHECKPOINTS = Counter("forewarn_checkpoints", "Checkpoints of long-lived runs that were written.")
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
BUNDLES_LOADED = Gauge("forewarn_bundles_loaded", "Bundles from the store that this worker holds.")
BUNDLE_FAULTS = Counter(
    "forewarn_bundle_faults", "Failed tries at the store, or at a bundle from it.", ["cause"]
)
SHADOW_VERDICTS = Counter("forewarn_shadow_verdicts", "Verdicts of bundles in shadow.")
SHADOWS_GIVEN_UP = Counter(
    "forewarn_shadow_runs_given_up", "Runs that a shadow did not audit to their end.", ["cause"]
)

# A rate needs its series from the start, or it misses the first of each kind.
for _status in ("continue", "alarm", "unaudited"):
    VERDICTS.labels(_status)
for _kind in ("different", "reused", "verdict"):
    CONFLICTS.labels(_kind)
RULE_ERRORS = Counter(
    "forewarn_rule_errors", "Steps on which a rule could not be evaluated.", ["fleet", "rule"]
)
