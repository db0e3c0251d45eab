"""The time in which attempts began."""

from datetime import datetime
from typing import Annotated, NamedTuple

from msgspec import Meta

from forewarn.history.paging import BadFilter
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.fields import to_moment

Time = Annotated[str, Meta(max_length=40, description="ISO 8601, and UTC unless it says.")]


class Period(NamedTuple):
    since: datetime | None = None
    until: datetime | None = None

    @property
    def sql(self) -> str:
        bounds = ["1"]
        for moment, relation in zip(self, (">=", "<"), strict=True):
            if moment is not None:
                try:
                    microseconds = round(to_moment(moment).timestamp() * 1e6)
                except ValueError:
                    raise ForewarnError(f"{moment} does not lie between 1970 and 2200") from None
                bounds.append(f"toUnixTimestamp64Micro(time) {relation} {microseconds}")
        return " AND ".join(bounds)


def period_of(since: str | None, until: str | None) -> Period:
    """Of a list's or a page's filters."""
    period = Period(_moment("since", since), _moment("until", until))
    if period.since and period.until and period.since > period.until:
        raise BadFilter("From (`since`) is after Until (`until`), so no run can match")
    return period


def _moment(name: str, text: str | None) -> datetime | None:
    try:
        return to_moment(datetime.fromisoformat(text.strip())) if text else None
    except (ValueError, OverflowError):
        raise BadFilter(
            f"`{name}` must be a time between 1970 and 2200, such as 2026-03-01T12:00:00Z"
        ) from None
