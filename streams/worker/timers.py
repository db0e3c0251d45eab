"""What a worker's clock decides. It goes into the log first, so that a rebuild decides the same."""

from typing import Literal

from msgspec import Struct

from forewarn.schemas.ids import RunKey
from forewarn.serving.stages.run import Kind

# No run has this key, since a fleet's name is not empty.
TIMER_KEY = b"/timers"


class Timer(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Lapses if the run has moved on by the time that the log reaches it.

    `gap` applies while the run still waits for the step `mark` (None for its `start`).
    `expire` applies while the run has had no event after the offset `mark`.
    `pause` applies while the pause of `alarm_id` is open, and answers it with `action`.
    `forget` drops the summaries of a `kind` whose last event lies before the offset `mark`.
    """

    type: Literal["gap", "expire", "pause", "forget"]
    run: RunKey = ("", "", 0)
    mark: int | None = None
    alarm_id: str = ""
    action: Literal["stop", "resume"] = "stop"
    kind: Kind = "closed"
    version: Literal[1] = 1
