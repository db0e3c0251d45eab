"""Writes a partition's next checkpoint, when long-lived runs hold its rebuild back."""

import asyncio
import logging
import uuid
from collections import defaultdict
from typing import NamedTuple

import msgspec
from confluent_kafka import KafkaError, Message

from forewarn.schemas.events import LabelEvent
from forewarn.schemas.topics import run_key
from forewarn.streams import metrics
from forewarn.streams.kafka.record import Record
from forewarn.streams.worker import checkpoints
from forewarn.streams.worker.checkpoints import Carried, Checkpoint, Log
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.progress import Marks, Pointer
from forewarn.streams.worker.timers import TIMER_KEY, read_timers

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.05

_Name = tuple[str, str]
"""A fleet and a run id. A run's attempts are carried together."""


class Horizon(NamedTuple):
    cost: int
    """The bytes that a rebuild would read."""
    offset: int
    floor: int


def best_horizon(partition: Partition) -> Horizon | None:
    """The offset that leaves a rebuild least to read, if that is worth a checkpoint."""
    now, runs = partition.bytes, partition.runs.values()
    present = now - max(min((run.bytes_before for run in runs), default=now), partition.floor)
    if present < checkpoints.SAVING_BYTES or partition.pins.found:
        return None
    # Spans are not carried.
    first = partition.checkpoint.steps + 1 if partition.checkpoint else 0
    allowed = range(first, partition.spans.oldest(partition.position) + 1)
    places = [(run.opened.steps, run.bytes_before, run.size) for run in runs]
    best, carried = None, 0
    for offset, before, size in sorted([*places, (partition.position, now, 0)]):
        cost = carried + now - before
        if offset in allowed and (best is None or cost < best.cost):
            best = Horizon(cost, offset, before - carried)
        if (carried := carried + size) > checkpoints.MOST_BYTES:
            break
    worth = best is not None and present - best.cost > max(checkpoints.SAVING_BYTES, best.cost)
    return best if worth else None


async def carry(partition: Partition, kit: Equipment) -> None:
    """Audits go on meanwhile. A checkpoint that is cut short is never pointed to."""
    topic = kit.broker.topics.checkpoints
    if not kit.broker.has(topic) or (horizon := best_horizon(partition)) is None:
        return
    position, start = partition.position, partition.rebuild_from()
    end = Marks(horizon.offset, partition.progress.verdicts_end)
    owners: defaultdict[int, set[_Name]] = defaultdict(set)
    for run in partition.runs.values():
        if run.opened.steps >= end.steps:
            end = Marks(end.steps, min(end.verdicts, run.opened.verdicts))
        else:
            for offset in run.offsets:
                owners[offset].add(run.key[:2])
    source = await Log.open(kit, partition.number, partition.checkpoint)
    checkpoint = await _gather(source, start, end, owners)

    name, place = uuid.uuid4().hex, partition.number % kit.broker.partitions[topic]
    pieces = await asyncio.to_thread(checkpoint.pieces)
    landed: list[int] = []

    def on_delivery(error: KafkaError | None, message: Message) -> None:
        landed.append(-1 if error else message.offset() or 0)

    for piece in pieces:
        kit.shadower.send(topic, name.encode(), piece, on_delivery, place)
    # An earlier commit may need runs that were forgotten before `position`, and are not carried.
    while len(landed) < len(pieces) or partition.progress.finished.position < position:
        await asyncio.sleep(_TICK_SECONDS)
    if min(landed) < 0:
        log.warning("Kafka did not take a checkpoint on %s, so a rebuild reads more", topic)
    else:
        partition.checkpoint = Pointer(name, place, min(landed), max(landed) + 1, *end)
        metrics.CHECKPOINTS.inc()
    partition.floor = horizon.floor  # after a failure too, which puts the next try off


async def _gather(
    source: Log, start: Marks, end: Marks, owners: dict[int, set[_Name]]
) -> Checkpoint:
    checkpoint, passed, carried = Checkpoint([], []), 0, set[_Name]()
    async for record in source.steps(start.steps, end.steps):
        passed += record.passed + len(record.value)
        if (names := owners.get(record.offset)) and (value := _share(record, names, source.kit)):
            passed -= len(value)
            checkpoint.steps.append(
                Carried(record.offset, record.key, value, record.timestamp, passed)
            )
            carried |= names
            passed = 0
    checkpoint.steps.append(Carried(end.steps - 1, TIMER_KEY, b"[]", 0, passed - len(b"[]")))
    keys = {run_key(*name): name for name in carried}
    async for record in source.verdicts(start.verdicts, end.verdicts):
        name = keys.get(record.key)
        if name and not source.kit.screen.erases(*name, record.timestamp):
            checkpoint.verdicts.append(
                Carried(record.offset, record.key, record.value, record.timestamp)
            )
    return checkpoint


def _share(record: Record, names: set[_Name], kit: Equipment) -> bytes:
    """A record without what is about other runs, which a rebuild would never see end."""
    if (timers := read_timers(record)) is not None:
        return msgspec.json.encode([timer for timer in timers if timer.run[:2] in names])
    events = (event for event in kit.screen.read(record)[0] if not isinstance(event, LabelEvent))
    return b"\n".join(msgspec.json.encode(e) for e in events if (e.fleet, e.run_id) in names)
