"""The recorder role: it copies the topics into history."""

import functools
import logging
from collections.abc import Callable
from typing import Any

import msgspec

from forewarn.history.rows import Batch
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Decision, Enforcement, LabelEvent
from forewarn.schemas.masking import Mask
from forewarn.schemas.payloads import read_events
from forewarn.schemas.records import Alarm, DeadLetter, Intervention, Notice, ShadowVerdict, Verdict
from forewarn.streams import metrics
from forewarn.streams.erasures import Eraser
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.consumer import BatchConsumer, Interrupted
from forewarn.streams.kafka.producer import require_delivery
from forewarn.streams.kafka.record import Record
from forewarn.streams.roles import RECORDER
from forewarn.streams.spans.records import KEY as SPANS_KEY

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 5


class Recorder(BatchConsumer):
    def __init__(self, broker: Broker, history: History, eraser: Eraser, mask: Mask) -> None:
        topics = self._names = broker.topics
        self._decoders: dict[str, msgspec.json.Decoder[Any]] = {
            topics.verdicts: msgspec.json.Decoder(Verdict),
            topics.alarms: msgspec.json.Decoder(Alarm),
            topics.interventions: msgspec.json.Decoder(Intervention),
            topics.dead_letters: msgspec.json.Decoder(DeadLetter),
            topics.shadow_verdicts: msgspec.json.Decoder(ShadowVerdict),
            topics.notices: msgspec.json.Decoder(Notice),
        }
        self._history = history
        self._eraser = eraser
        self._mask = mask
        recorded = [topics.steps, topics.outcomes, *filter(broker.has, self._decoders)]
        super().__init__(broker, RECORDER, recorded, linger=0.2)
        if history.identity:
            # In one group, recorders with different folders would each get a part of the records.
            self.group = f"{RECORDER}-{history.identity}"

    def handle(self, records: list[Record]) -> Callable[[], None] | None:
        batch = Batch()
        for record in records:
            if causes := self._add(batch, record):
                self.producer.send_dead_letter(record, causes, require_delivery, self._mask)
        return functools.partial(self._write, batch) if len(batch) else None

    def _add(self, batch: Batch, record: Record) -> list[str]:
        """Returns the causes of a dead letter, if one is due."""
        if (decoder := self._decoders.get(record.topic)) is not None:
            try:
                item = decoder.decode(record.value)
                batch.add(item, item.time)
            except (ValueError, RecursionError) as error:
                return [str(error)[:300]]
            return []
        if record.key.startswith(SPANS_KEY) and record.topic == self._names.steps:
            return []
        events, refusals = read_events(record.value)
        received = record.time
        for event in events if self._mask else ():  # a producer may have gone past the gateway
            self._mask.apply(event)
        if record.topic == self._names.steps:
            # The worker writes this topic's dead letters, and turns answers into interventions.
            for event in events:
                if not isinstance(event, Decision | Enforcement):
                    batch.add(event, received)
            return []
        causes = [str(refusal) for refusal in refusals]
        for event in events:
            if isinstance(event, LabelEvent):
                batch.add(event, received)
            else:
                causes.append(f"`{event.__struct_config__.tag}` belongs on {self._names.steps}")
        return causes

    def _write(self, batch: Batch) -> None:
        """Tries until it works or the role stops. Meanwhile the records stay in Kafka."""
        pause = 0.2
        while True:
            try:
                if not self._eraser.ready.wait(_LONGEST_PAUSE_SECONDS):
                    raise ForewarnError(self._eraser.fault or "it is reading the erasures")
                with self._eraser.writing:
                    metrics.ERASED_ROWS.inc(self._eraser.ledger.screen(batch))
                    batch.write(self._history)
            except (ForewarnError, OSError) as error:
                if self.fault is None:
                    log.warning("history takes no rows, and the recorder keeps trying: %s", error)
                self.fault = f"it cannot write to history: {error}"
                if self.stopping.wait(pause):
                    raise Interrupted from None
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
            else:
                self.fault = None
                metrics.ROWS.inc(len(batch))
                return
