"""The recorder role: it copies the topics into history."""

import functools
import logging
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from confluent_kafka import Consumer, TopicPartition
from msgspec.structs import replace
from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from forewarn.history.rows import Batch
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import (
    End,
    Feedback,
    Outcome,
    Start,
    Step,
    is_unsettled,
)
from forewarn.schemas.fields import to_moment
from forewarn.schemas.ids import RunKey
from forewarn.schemas.masking import NO_MASK, SECRETS, Mask
from forewarn.schemas.payloads import read_events
from forewarn.schemas.records import (
    Alarm,
    DeadLetter,
    Intervention,
    Notice,
    ShadowVerdict,
    SignOut,
    Verdict,
)
from forewarn.schemas.topics import SIGN_OUT_KEY
from forewarn.schemas.wording import counted
from forewarn.streams import metrics
from forewarn.streams.conflicts import WARNING_SECONDS, Conflicts
from forewarn.streams.erasures import Eraser
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.consumer import BatchConsumer, Interrupted
from forewarn.streams.kafka.producer import require_delivery
from forewarn.streams.kafka.record import DEAD_LETTER_BYTES, Record
from forewarn.streams.outcome_queue import OutcomeQueue
from forewarn.streams.roles import RECORDER
from forewarn.streams.spans.records import KEY as SPANS_KEY

log = logging.getLogger(__name__)

_LONGEST_PAUSE_SECONDS = 5
_ERASED = (
    "%s of erased runs came, and history takes none. A subject who returns needs a new run_id, "
    "and a `start` that is dated after the erasure"
)
_SIGN_OUT = msgspec.json.Decoder(SignOut)


class _Read(NamedTuple):
    """The part of a batch that is judged against what history has."""

    events: list[tuple[Start | Step | End, Record]]
    outcomes: list[tuple[Outcome, Record]]
    verdicts: list[Verdict]

    def attempts(self) -> set[RunKey]:
        keys = {(one.fleet, one.run_id, one.attempt) for one in self.verdicts}
        keys.update((one.fleet, one.run_id, one.attempt) for one, _ in self.events)
        keys.update((one.fleet, one.run_id, one.attempt) for one, _ in self.outcomes)
        return keys


class Recorder(BatchConsumer):
    def __init__(
        self,
        broker: Broker,
        history: History,
        eraser: Eraser,
        mask: Mask,
        keep_secrets: bool = False,
    ) -> None:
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
        self._mask, self._secrets = mask, NO_MASK if keep_secrets else SECRETS
        self._conflicts = Conflicts(history)
        self._outcomes = OutcomeQueue(topics.outcomes)
        self._moved = False
        self._quiet_until = 0.0
        self._written = threading.Event()
        """Set once the latest batch's write is over."""
        self._written.set()
        recorded = [topics.steps, topics.outcomes, *filter(broker.has, self._decoders)]
        super().__init__(broker, RECORDER, recorded, linger=0.2)
        if history.identity:
            # In one group, recorders with different folders would each get a part of the records.
            self.group = f"{RECORDER}-{history.identity}"

    def handle(self, records: list[Record]) -> Callable[[], None] | None:
        batch, read = Batch(), _Read([], [], [])
        for record in records:
            if causes := self._decode(record, read, batch):
                self.producer.send_dead_letter(record, causes, require_delivery, self._mask)
        self._recall(read.attempts())
        # Steps first, since they tell whose an outcome or a verdict is.
        for event, record in read.events:
            if letter := self._conflicts.add_event(batch, event, record):
                self._publish(letter)
        for outcome, record in read.outcomes:
            if letter := self._conflicts.add_outcome(batch, outcome, record):
                self._publish(letter)
        for verdict in read.verdicts:
            self._conflicts.add_verdict(batch, verdict)
        if not len(batch):
            return None
        self._written = threading.Event()
        return functools.partial(self._write, batch, self._written)

    def _read(self, consumer: Consumer) -> list[Record]:
        return self._outcomes.sort(super()._read(consumer))

    def _joined(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        super()._joined(consumer, partitions)
        self._moved = True

    def _decode(self, record: Record, read: _Read, batch: Batch) -> list[str]:
        """What no id can conflict with goes into the batch. Returns a dead letter's causes."""
        is_sign_out = (record.topic, record.key) == (self._names.outcomes, SIGN_OUT_KEY)
        if decoder := _SIGN_OUT if is_sign_out else self._decoders.get(record.topic):
            try:
                item = decoder.decode(record.value)
                if isinstance(item, Verdict):
                    to_moment(item.time)
                    read.verdicts.append(item)
                else:
                    batch.add(item, item.time)
            except (ValueError, RecursionError) as error:
                return [str(error)[:300]]
            return []
        of_steps = record.topic == self._names.steps
        if of_steps and record.key.startswith(SPANS_KEY):
            return []
        events, refusals = read_events(record.value)
        # A producer may have gone past the gateway, which applies `mask`.
        events = [self._secrets.of(self._mask.of(event)) for event in events]
        # The worker writes the dead letters of `steps`, and turns its answers into interventions.
        causes = [] if of_steps else [str(refusal) for refusal in refusals]
        for event in events:
            if of_steps and isinstance(event, (Step, Start, End)):
                if not is_unsettled(event):
                    read.events.append((event, record))
            elif isinstance(event, Outcome):
                read.outcomes.append((event, record))
            elif isinstance(event, Feedback):
                batch.add(event, record.time)
            elif not of_steps:
                causes.append(f"`{event.__struct_config__.tag}` belongs on {self._names.steps}")
        return causes

    def _recall(self, attempts: set[RunKey]) -> None:
        if self._moved:  # another recorder may have added to the attempts in the cache
            while not self._written.wait(_LONGEST_PAUSE_SECONDS):
                if self.stopping.is_set():
                    raise Interrupted
            self._conflicts.forget()
            self._moved = False
        self._conflicts.begin()
        self._insist(lambda: self._conflicts.recall(attempts))

    def _publish(self, letter: DeadLetter) -> None:
        """History has it whole, from the batch. The topic's records have a limit."""
        value = msgspec.json.encode(replace(letter, value=letter.value[:DEAD_LETTER_BYTES]))
        self.producer.send(self._names.dead_letters, letter.id.encode(), value, require_delivery)
        metrics.DEAD_LETTERS.inc()

    def _write(self, batch: Batch, written: threading.Event) -> None:
        def write() -> None:
            if not self._eraser.ready.wait(_LONGEST_PAUSE_SECONDS):
                raise ForewarnError(self._eraser.fault or "it is reading the erasures")
            with self._eraser.writing:
                metrics.ERASED_ROWS.inc(erased := self._eraser.stored.screen(batch))
                if erased and time.monotonic() > self._quiet_until:
                    self._quiet_until = time.monotonic() + WARNING_SECONDS
                    log.warning(_ERASED, counted(erased, "record"))
                batch.write(self._history)

        try:
            self._insist(write)
        finally:
            written.set()  # after a failure the role ends, and writes no later batch
        self.fault = None
        metrics.ROWS.inc(len(batch))

    def _insist(self, work: Callable[[], None]) -> None:
        """Tries until it works or the role stops. Meanwhile the records stay in Kafka."""

        def note(state: RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            if self.fault is None:
                log.warning("history takes no rows, and the recorder keeps trying: %s", error)
            self.fault = f"it cannot write to history: {error}"

        trying = Retrying(
            self.rest,
            retry=retry_if_exception_type((ForewarnError, OSError)),
            wait=wait_exponential(0.2, _LONGEST_PAUSE_SECONDS),
            before_sleep=note,
        )
        trying(work)
        if trying.statistics["attempt_number"] > 1:
            self.fault = None
