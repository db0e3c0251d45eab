"""What a worker's clock decides. It goes into the log first, so that a rebuild decides the same."""

from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Struct

from forewarn.schemas.ids import RunKey
from forewarn.streams.kafka.record import Record

# No run has this key, since a fleet's name is not empty.
TIMER_KEY = b"/timers"


@dataclass(frozen=True)
class Patience:
    """How long a worker waits, and how many runs it holds."""

    gap_seconds: float = 10
    idle_seconds: float = 3600
    closed_seconds: float = 600
    open_runs: int = 50_000
    """In each partition. As many closed ones are remembered."""
    span_seconds: float = 10
    gap_bytes: int = 64 * 2**20
    """A gap is also given up when its partition has moved on by this much, which bounds what is
    held in a backlog. Unlike a sum over runs, it is the same wherever a rebuild starts."""


class Timer(Struct, frozen=True, kw_only=True):
    """Lapses if the run has moved on by the time that the log reaches it.

    `gap` applies while the run still waits for the step `mark` (None for its `start`).
    `expire` applies while the run's last event is still the one at the offset `mark`.
    `pause` applies while the pause of `alarm_id` is open, and answers it with `action`.
    """

    type: Literal["gap", "expire", "pause"]
    run: RunKey
    mark: int | None
    alarm_id: str = ""
    action: Literal["stop", "resume"] = "stop"
    version: Literal[1] = 1


_TIMERS = msgspec.json.Decoder(list[Timer])


def read_timers(record: Record) -> list[Timer] | None:
    """None for any other record. Anyone may have used the key, so it may hold events too."""
    try:
        return _TIMERS.decode(record.value) if record.key == TIMER_KEY else None
    except (ValueError, RecursionError):
        return None
