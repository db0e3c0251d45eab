"""What became of the runs, what it took, and why the work ended early."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field


class Unfinished(Exception):
    """Work that the same command takes up again. The message is the cause, as it is counted."""


@dataclass
class CurationCounts:
    runs: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """By fate, and then by cause."""
    injections: Counter[str] = field(default_factory=Counter)
    requests: int = 0
    cache_hits: int = 0
    unusable_replies: int = 0
    unmetered_requests: int = 0
    """Those without a count from the server, which are charged the most that they can have cost."""
    tokens: int = 0
    cost: float = 0.0
    agent_calls: int = 0
    agent_cache_hits: int = 0
    faults: dict[str, str] = field(default_factory=dict)
    """The first message of each kind."""
    stopped: str | None = None
    """Once it is set, no request is sent and the agent is not called."""
    abandoned: bool = False
    """No file will be written, so no more runs are begun."""

    def abandon(self) -> None:
        self.abandoned = True
        self.stop("it was interrupted")

    def stop(self, cause: str) -> None:
        self.stopped = self.stopped or cause

    def check_going(self) -> None:
        if self.stopped:
            raise Unfinished(self.stopped)
