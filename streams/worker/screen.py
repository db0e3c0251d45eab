"""How a worker reads a record: masked, and without the text of what has since been erased."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from forewarn.schemas.events import Decision, End, Enforcement, Event, Start, Step
from forewarn.schemas.masking import NO_MASK, Mask
from forewarn.schemas.payloads import Refusal, read_events
from forewarn.schemas.tombstones import Tombstones
from forewarn.streams.kafka.record import Record

ERASED = "its run was erased"


@dataclass(frozen=True)
class Screen:
    mask: Mask = NO_MASK
    tombstones: Tombstones = field(default_factory=Tombstones)

    def read(self, record: Record) -> tuple[list[Event], list[Refusal]]:
        """An erased run keeps its shape, orders and tags, so that a pause or a stop still holds."""
        events, refusals = read_events(record.value)
        if self.tombstones:
            kept = (self._unless_erased(event, record.timestamp) for event in events)
            events = [event for event in kept if event is not None]
            if refusals and self.tombstones.cover_letter(record.key, record.value):
                refusals = []
        for event in events if self.mask else ():  # a producer may have gone past the gateway
            self.mask.apply(event)
        return events, refusals

    def erases(self, fleet: str, run_id: str, time: float) -> bool:
        """What a run sends after its erasure is audited like anything else."""
        return bool(self.tombstones) and time <= (self.tombstones.of_run(fleet, run_id) or -2)

    def _unless_erased(self, event: Event, time: float) -> Event | None:
        if not self.erases(event.fleet, event.run_id, time):
            return event
        match event:
            case Start():
                return replace(event, task="", instructions="", subject=None, group=None)
            case Step(phase="done"):
                fleet, run_id, attempt = event.fleet, event.run_id, event.attempt
                return Step(
                    fleet=fleet, run_id=run_id, attempt=attempt, step=event.step, call_id=ERASED
                )
            case Decision() | Enforcement():
                return replace(event, reason=None)
        return event if isinstance(event, End) else None


def is_blank(step: Step) -> bool:
    return step.call_id is ERASED
