"""Whether an auditor is failing as a whole, as opposed to on one run."""

from collections.abc import Sequence

BATCHES = 10
RUNS = 3
# It lapses, since a load balancer that obeys /healthz would never send the step that clears it.
SECONDS = 30


class Failures:
    """The latest batches in a row that gave no score, with no outage to explain it."""

    def __init__(self) -> None:
        self._batches = 0
        self._runs: set[str] = set()
        self._cause: str | None = None
        self._at = 0.0

    def add(self, runs: Sequence[str], cause: str | None, now: float) -> None:
        self._batches, self._cause, self._at = self._batches + 1, cause, now
        if len(self._runs) < RUNS:
            self._runs.update(runs[:RUNS])

    def fault(self, now: float) -> str | None:
        if self._batches >= BATCHES and len(self._runs) >= RUNS and now - self._at < SECONDS:
            return f"its auditor is failing: {self._cause}"
        return None
