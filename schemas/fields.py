"""Field types that events and records share."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta

from forewarn.schemas import limits

DEFAULT_FLEET = "default"

Name = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARACTERS)]
# No slash, so that the key FLEET/RUN_ID splits in one way only.
NO_SLASH = "^[^/]*$"
Fleet = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARACTERS, pattern=NO_SLASH)]
Label = Annotated[str, Meta(max_length=limits.NAME_CHARACTERS)]
RecordId = Annotated[str, Meta(min_length=1, max_length=8_192)]
Reason = Annotated[str, Meta(max_length=65_536)]
AttemptNumber = Annotated[int, Meta(ge=0, lt=2**31)]
StepNumber = Annotated[int, Meta(ge=0, lt=limits.STEPS_PER_RUN)]
StepCount = Annotated[int, Meta(ge=0, le=limits.STEPS_PER_RUN)]
Tokens = Annotated[int, Meta(ge=0, le=limits.USAGE)]
Amount = Annotated[float, Meta(ge=0, le=limits.USAGE)]
Score = Annotated[float, Meta(ge=0, le=1)]

Phase = Literal["done", "pending"]
Action = Literal["none", "notify", "warn", "pause", "resume", "rollback", "stop"]
Mode = Literal["shadow", "pilot", "enforce"]
Arm = Literal["control", "treated"]

_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = datetime(2200, 1, 1, tzinfo=UTC)
# As seconds this is the year 5138, so a larger number can only be milliseconds.
_MILLISECONDS_FROM = 1e11


def to_moment(time: datetime | float) -> datetime:
    """Reads a Unix time or a date, which is UTC unless it says otherwise.

    Raises ValueError for one that history cannot store.
    """
    if isinstance(time, datetime):
        moment = time if time.tzinfo else time.replace(tzinfo=UTC)
        if _EARLIEST <= moment < _LATEST:
            return moment
    else:
        seconds = time / 1000 if time >= _MILLISECONDS_FROM else time
        if 0 <= seconds < _LATEST.timestamp():
            return datetime.fromtimestamp(seconds, UTC)
    raise ValueError(f"`time` must lie between the years 1970 and 2200, got {time}")
