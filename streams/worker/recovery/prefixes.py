"""Shows the auditor an attempt's steps again: after a rebuild, a rollback, a rest or a fault.

A worker keeps no step's text, only its place in the log.
"""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterable

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Event
from forewarn.serving.bundle import Bundle
from forewarn.serving.stages.audited import Restoration
from forewarn.serving.stages.decide import approved_steps
from forewarn.serving.stages.tasks import PLACE_BITS
from forewarn.streams import metrics
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.partition import Partition, RunQueue
from forewarn.streams.worker.recovery.parts import PartLost, read_part

log = logging.getLogger(__name__)

PINNED_SECONDS = 60
"""How long runs wait for the bundle that they began with."""
EVENTS = "events"
"""The part of a checkpoint with a copy of the records that its open runs need."""

Copy = tuple[int, float, bytes]
"""A record's offset, time and events."""

_read_copy = msgspec.msgpack.Decoder(Copy).decode
_EVENTS_A_TURN = 50


async def events_at(
    context: WorkerContext, partition: Partition, offsets: Iterable[int]
) -> AsyncIterator[tuple[int, float, list[Event]]]:
    """From the checkpoint, which has them close together, or else from the log."""
    missing, bookmark, count = set(offsets), None, 0

    async def copies() -> AsyncIterator[Copy]:
        nonlocal bookmark
        while missing and bookmark is not partition.bookmark:  # a newer one may have replaced it
            bookmark = partition.bookmark
            if (extent := bookmark.parts.get(EVENTS)) and min(missing) < bookmark.steps:
                with contextlib.suppress(PartLost):
                    async for frame in read_part(context, extent):
                        yield _read_copy(frame)
            topic = context.broker.topics.steps
            async for record in context.scanner.pick(topic, partition.number, sorted(missing)):
                yield record.offset, record.timestamp, record.value

    async for offset, time, value in copies():
        if offset in missing:
            missing.remove(offset)
            yield offset, time, (events := context.decoder.read(b"", value, time)[0])
            if (count := count + len(events)) > _EVENTS_A_TURN:
                count = await asyncio.sleep(0, 0)


class Restorer:
    def __init__(self, context: WorkerContext, go_on: Callable[[RunQueue], None]) -> None:
        self._context, self._go_on = context, go_on
        self._waiting: dict[tuple[Partition, str], list[tuple[RunQueue, int]]] = {}

    def restore(self, queue: RunQueue, attempt: int) -> bool:
        """Says whether that is done at once. If not, the run is given to `go_on` when it is."""
        seen = queue.run.audited[attempt]
        seen.open = True
        bundle = self._context.router.cache.loaded(seen.bundle)
        if bundle and not (seen.starts or seen.steps or seen.pending):
            Restoration(seen, bundle, self._context.policies.of(queue.run.names[0]), ()).finish()
            return True
        name = queue.partition, seen.bundle
        if name not in self._waiting:  # those that ask in this turn of the loop share one read
            queue.partition.jobs.start(self._restore_all(*name))
        self._waiting.setdefault(name, []).append((queue, attempt))
        return False

    async def _restore_all(self, partition: Partition, bundle_id: str) -> None:
        asked, router = self._waiting.pop((partition, bundle_id)), self._context.router
        pinned = await self._obtain(bundle_id)
        left: dict[Restoration, RunQueue] = {}
        by_offset: defaultdict[int, list[Restoration]] = defaultdict(list)
        for queue, attempt in asked:
            run = queue.run
            bundle, seen = pinned or router.of(run.names[0]), run.audited[attempt]
            policy, approved = self._context.policies.of(run.names[0]), approved_steps(run, attempt)
            left[restoration := Restoration(seen, bundle, policy, approved)] = queue
            for offset in {place >> PLACE_BITS for place in seen.places()}:
                by_offset[offset].append(restoration)
        async for offset, _, events in events_at(self._context, partition, by_offset):
            for restoration in by_offset.pop(offset):
                if restoration.offer(offset << PLACE_BITS, events):
                    restoration.finish()
                    self._go_on(left.pop(restoration))
        for restoration, queue in left.items():
            restoration.finish()
            self._go_on(queue)

    async def _obtain(self, bundle_id: str) -> Bundle | None:
        try:
            obtaining = self._context.router.cache.obtain(bundle_id)
            return await asyncio.wait_for(obtaining, PINNED_SECONDS)
        except (ForewarnError, TimeoutError) as error:
            metrics.BUNDLE_FAULTS.labels("lost").inc()
            log.warning(
                "runs that began with the bundle %.40r go on with their fleet's, uncalibrated: %s",
                bundle_id,
                str(error) or f"it did not load within {PINNED_SECONDS} s",
            )
            return None
