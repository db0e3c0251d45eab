"""The first stage: a record becomes events, timers or spans, and a bad one a refusal."""

import contextlib
from collections.abc import Sequence

import msgspec

from forewarn.schemas.events import Event
from forewarn.schemas.topics import NUMBERED_KEY
from forewarn.serving.stages.decode import Decoder
from forewarn.streams.kafka.record import Record
from forewarn.streams.spans.records import KEY as SPANS_KEY
from forewarn.streams.spans.records import PARCELS, SpanBatch
from forewarn.streams.worker.stages.messages import Refusal
from forewarn.streams.worker.timers import TIMER_KEY, Timer

Item = Event | Timer | SpanBatch | Refusal

_TIMERS = msgspec.json.Decoder(list[Timer])


def decode(record: Record, decoder: Decoder) -> Sequence[Item]:
    """Refusals come last, so that an event's index among the events is its index here."""
    key = record.key
    if key[:1] == b"/":
        if key.startswith(NUMBERED_KEY):
            return ()
        if key.startswith(SPANS_KEY):
            try:
                return [PARCELS.decode(record.value)]
            except (ValueError, RecursionError) as error:
                return [Refusal(f"not a record of spans: {str(error)[:200]}")]
        if key == TIMER_KEY:
            # Anyone may have used the key, so it may hold events too.
            with contextlib.suppress(ValueError, RecursionError):
                return _TIMERS.decode(record.value)
    events, refusals = decoder.read(key, record.value, record.timestamp)
    return [*events, *(Refusal(str(refusal)) for refusal in refusals)] if refusals else events
