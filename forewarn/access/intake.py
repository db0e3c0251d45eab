"""Which events and spans a token may send."""

from collections.abc import Sequence

from msgspec.structs import replace

from forewarn.access.grants import Denied, Grant
from forewarn.schemas.events import (
    Decision,
    End,
    Enforcement,
    Event,
    Feedback,
    Outcome,
    Start,
    Step,
)
from forewarn.schemas.fields import DEFAULT_FLEET
from forewarn.schemas.ids import alarm_origin
from forewarn.schemas.spans import Names, Span

AGENTS_EVENTS = frozenset((Start, Step, End, Enforcement))
"""These need `ingest`. Any other, also one that is added later, needs `decide`."""

_PLAIN = AGENTS_EVENTS - {Enforcement}


def vet_events(grant: Grant, events: Sequence[Event]) -> dict[int, Denied]:
    """The events that it may not send, by their place. The others get its name as their author."""
    denials: dict[int, Denied] = {}
    if grant.name is None:
        return denials
    plain, fleets = _PLAIN if "ingest" in grant.scopes else (), grant.fleets
    for place, event in enumerate(events):
        if type(event) not in plain or not (fleets is None or event.fleet in fleets):
            try:
                _vet(grant, event)
            except Denied as cause:
                denials[place] = Denied(f"{cause}, so it cannot send this `{_type(event)}`")
    return denials


def vet_spans(grant: Grant, spans: Sequence[Span]) -> dict[str, int]:
    """Their number by fleet. Raises Denied if any is for a fleet beyond the token's.

    A span that names no fleet would get its trace's from the worker, and anyone can choose a trace
    id. So under a token for some fleets each span is given its fleet here.
    """
    named = {s.trace_id: s.names.fleet for s in spans if s.names and s.names.fleet}
    usual, counts = grant.only_fleet or DEFAULT_FLEET, dict[str, int]()
    for span in spans:
        fleet = (span.names and span.names.fleet) or named.get(span.trace_id, usual)
        counts[fleet] = counts.get(fleet, 0) + 1
        if grant.fleets is not None:
            span.names = replace(span.names or Names(), fleet=fleet)
            span.fenced = True
    for fleet in counts:
        try:
            grant.need_fleet(fleet)
        except Denied as cause:
            raise Denied(f"{cause}: see the attribute `forewarn.fleet`") from None
    return counts


def _vet(grant: Grant, event: Event) -> None:
    grant.need_scope("ingest" if type(event) in AGENTS_EVENTS else "decide")
    grant.need_fleet(event.fleet)
    if isinstance(event, Outcome):
        event.source = grant.signed(event.source)
    if isinstance(event, Decision | Enforcement | Feedback):
        if origin := alarm_origin(event.alarm_id or ""):
            grant.need_fleet(origin.fleet)
        if not isinstance(event, Enforcement):
            event.by = grant.signed(event.by)


def _type(event: Event) -> object:
    return event.__struct_config__.tag
