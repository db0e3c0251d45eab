"""A record's bytes become events: masked, and without the text of what has since been erased."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from forewarn.schemas.events import Decision, End, Enforcement, Event, Outcome, Start, Step
from forewarn.schemas.masking import NO_MASK, SECRETS, Mask
from forewarn.schemas.payloads import Refusal, read_events
from forewarn.schemas.tombstones import Tombstones

ERASED = "its run was erased"
"""Stands for a reason, and this very object marks a step's `call_id` or a `task` as erased."""

_JUDGED = frozenset((Start, Step, End))
"""These keep their secrets, for the rules and the checks."""


@dataclass(frozen=True)
class Decoder:
    mask: Mask = NO_MASK
    tombstones: Tombstones = field(default_factory=Tombstones)

    def read(self, key: bytes, value: bytes, time: float) -> tuple[list[Event], list[Refusal]]:
        """An erased event keeps its place and its shape, so that a pause or a stop still holds."""
        events, refusals = read_events(value)
        if self.tombstones.times:
            events = [_blank(e) if self.erases(e.fleet, e.run_id, time) else e for e in events]
            if refusals and self.tombstones.cover_letter(key, value, time):
                refusals = []
        if self.mask:  # a producer may have gone past the gateway
            events = [*map(self.mask.of, events)]
        return [e if type(e) in _JUDGED else SECRETS.of(e) for e in events], refusals

    def erases(self, fleet: str, run_id: str, time: float | None) -> bool:
        """What a run sends after its erasure is audited like anything else."""
        if time is None or not self.tombstones:
            return False
        return time <= (self.tombstones.of_run(fleet, run_id) or -2)


def _blank(event: Event) -> Event:
    fleet, run_id, attempt = event.fleet, event.run_id, event.attempt
    match event:
        case Start(from_step=first, or_step=or_step):
            blank = Start(fleet=fleet, run_id=run_id, attempt=attempt, task=ERASED)
            return replace(blank, from_step=first, or_step=or_step)
        case Step(step=n, phase=phase):
            return Step(
                fleet=fleet, run_id=run_id, attempt=attempt, step=n, phase=phase, call_id=ERASED
            )
        case Decision() | Enforcement() | Outcome():
            return replace(event, reason=None)
    return event
