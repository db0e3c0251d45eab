"""Restores a partition's runs from the log, as they were at its committed offset."""

import asyncio
import functools
import logging
import sys
import time

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.ids import RunKey, verdict_id
from forewarn.serving.bundle import Bundle
from forewarn.streams import metrics
from forewarn.streams.worker.checkpoints import Log
from forewarn.streams.worker.equipment import Equipment
from forewarn.streams.worker.findings import FullVerdict
from forewarn.streams.worker.heritage import inherit
from forewarn.streams.worker.ordering import Audit, Begin, Refuse, Retag
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.pins import Pins
from forewarn.streams.worker.progress import Marks, Progress, read_bookmark
from forewarn.streams.worker.run import Inherit
from forewarn.streams.worker.shelf import Shelf

log = logging.getLogger(__name__)

PINNED_SECONDS = 60
"""How long a rebuild waits for a bundle that its runs began with."""

_VERDICT = msgspec.json.Decoder(FullVerdict)


async def rebuild(number: int, kit: Equipment, lost: set[str]) -> Partition:
    """Writes nothing, and asks the auditor for no score: earlier ones come from `verdicts`.

    Reading starts where the oldest remembered run began. Runs that began before that are seen in
    part, and the timers that made their worker forget them remove them here too. `lost` gathers
    the ids of bundles that cannot be had, so that no other partition waits for them.
    """
    began = time.monotonic()
    scanner, topics = kit.scanner, kit.broker.topics
    verdicts = await scanner.extent(topics.verdicts, number)
    steps = await scanner.extent(topics.steps, number)  # second, so it has each verdict's step
    committed, metadata = await scanner.committed(topics.steps, number)
    if committed < 0 or committed > steps.stop:  # no worker has read this topic
        committed = steps.start
    bookmark = read_bookmark(metadata)
    source = await Log.open(kit, number, bookmark.checkpoint)
    start = Marks(bookmark.steps, bookmark.verdicts)
    if source.pointer is None:
        start = Marks(max(start.steps, steps.start), max(start.verdicts, verdicts.start))
    home = functools.partial(kit.broker.home, topics.steps)
    pins = Pins(kit.lineup.of, reach=Marks(steps.stop, start.verdicts))

    async def fold(wanted: set[RunKey], known: dict[str, FullVerdict]) -> Partition:
        partition = Partition(number, home, kit.patience, start, pins, kit.screen)
        partition.checkpoint = source.pointer
        async for record in source.steps(start.steps, committed):
            for run, work in partition.take(record, time.monotonic()).work:
                if run.key not in wanted:
                    if isinstance(work, Begin | Retag | Inherit) and work.start is not None:
                        run.tags = work.start.tag_map  # all that a closed run keeps
                elif isinstance(work, Audit | Refuse):
                    prefix = run.check(work).prefix if isinstance(work, Audit) else None
                    run.recall(work.step, known.get(verdict_id(work.step)), prefix)
                elif isinstance(work, Inherit):
                    await inherit(run, work, kit)
                else:
                    run.apply(work)
        partition.position = committed
        return partition

    # The log is read twice, first to learn which runs are open, so that no step need be kept.
    partition = await fold(set(), {})
    wanted = {key for key, run in partition.runs.items() if not run.order.closed or run.is_paused}
    known: dict[str, FullVerdict] = {}
    firsts: dict[RunKey, int] = {}
    named: dict[RunKey, str] = {}
    async for record in source.verdicts(start.verdicts, verdicts.stop):
        try:
            verdict = _VERDICT.decode(record.value)
        except (ValueError, RecursionError):
            continue  # the recorder makes it a dead letter
        if (key := (verdict.fleet, verdict.run_id, verdict.attempt)) in wanted:
            known.setdefault(verdict.id, verdict)
        if key not in named and (key in partition.runs or committed < steps.stop):
            named[key], firsts[key] = sys.intern(verdict.bundle), record.offset
    bundles = await _obtain(kit.lineup.shelf, set(named.values()) - lost, lost)
    pins.found = {key: bundles[name] for key, name in named.items() if name in bundles}
    if wanted:
        partition = await fold(wanted, known)
    else:
        for key, run in partition.runs.items():
            run.bundle = partition.bundle_for(key)

    partition.forget_erased()
    earliest = verdicts.stop
    for run in reversed(partition.runs.values()):
        earliest = min(earliest, firsts.get(run.key, earliest))
        run.opened = Marks(run.opened.steps, earliest)
    partition.progress = Progress(Marks(committed, verdicts.stop), partition.rebuild_from())
    metrics.REBUILDS.observe(time.monotonic() - began)
    return partition


async def _obtain(shelf: Shelf, ids: set[str], lost: set[str]) -> dict[str, Bundle]:
    bundles = {}
    for bundle_id in ids:
        try:
            bundles[bundle_id] = await asyncio.wait_for(shelf.obtain(bundle_id), PINNED_SECONDS)
        except (ForewarnError, TimeoutError) as error:
            lost.add(bundle_id)
            metrics.BUNDLE_FAULTS.labels("lost").inc()
            log.warning(
                "runs that began with the bundle %.40r go on with their fleet's, uncalibrated: %s",
                bundle_id,
                str(error) or f"it did not load within {PINNED_SECONDS} s",
            )
    return bundles
