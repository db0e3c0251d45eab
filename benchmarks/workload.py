"""Recorded runs as a busy fleet would send them, and a way to time who reads them."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence

import msgspec
from confluent_kafka import TopicPartition
from msgspec.structs import replace

from forewarn.schemas.events import Event, Outcome
from forewarn.schemas.runs import Run
from forewarn.schemas.topics import run_key
from forewarn.streams.kafka.broker import Broker, connect
from forewarn.streams.kafka.producer import Producer, require_delivery

PARTITIONS = 4
CONCURRENT_RUNS = 500
DEADLINE_SECONDS = 300


def renamed(runs: Sequence[Run], copies: int, mark: str = "") -> Iterator[list[Event]]:
    """Each run's events without its outcome, `copies` times under fresh ids."""
    for copy, run in itertools.product(range(copies), runs):
        run_id = f"{run.start.run_id}-{copy}{mark}"
        yield [replace(e, run_id=run_id) for e in run.events() if not isinstance(e, Outcome)]


def fill(servers: str, runs: Iterable[list[Event]], events_per_record: int) -> Broker:
    """New topics whose `steps` holds the runs."""
    broker = connect(servers, f"bench-{uuid.uuid4().hex[:8]}", PARTITIONS)
    produce(broker, runs, events_per_record)
    return broker


def produce(broker: Broker, runs: Iterable[list[Event]], events_per_record: int) -> None:
    """Writes the runs to `steps`, interleaved as if they ran side by side."""
    producer = Producer(broker)
    remaining = iter(runs)
    while wave := list(itertools.islice(remaining, CONCURRENT_RUNS)):
        for at in range(0, max(map(len, wave)), events_per_record):
            for events in wave:
                if chunk := events[at : at + events_per_record]:
                    key = run_key(chunk[0].fleet, chunk[0].run_id)
                    value = b"\n".join(map(msgspec.json.encode, chunk))
                    producer.send(broker.topics.steps, key, value, require_delivery)
        while len(producer):
            producer.poll(0.01)
    producer.close()


class TopicSize:
    """Counts a topic's records from outside whoever writes them."""

    def __init__(self, broker: Broker, topic: str) -> None:
        self._consumer = broker.consumer("bench")
        self._places = [TopicPartition(topic, n) for n in range(broker.partitions[topic])]

    def __call__(self) -> int:
        return sum(self._consumer.get_watermark_offsets(place, 10)[1] for place in self._places)


def wait_until(count: Callable[[], float], total: int, what: str) -> None:
    deadline = time.monotonic() + DEADLINE_SECONDS
    while (done := count()) < total:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{done:,.0f} of {total:,} {what} after {DEADLINE_SECONDS} s")
        time.sleep(0.1)


def rate(count: Callable[[], int], total: int) -> float:
    """Per second, from a tenth of the total to all of it, which leaves start-up out."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    first: tuple[int, float] | None = None
    while time.monotonic() < deadline:
        done, now = count(), time.monotonic()
        if first is not None and done >= total:
            return (done - first[0]) / (now - first[1])
        if first is None and done >= total / 10:
            first = (done, now)
        time.sleep(0.05)
    raise TimeoutError(f"{count():,} of {total:,} after {DEADLINE_SECONDS} s")
