"""Restores a partition's runs from the log, as they were at its committed offset."""

import functools
import time

import msgspec

from forewarn.schemas.ids import RunKey, verdict_id
from forewarn.serving.bundle import Bundle
from forewarn.streams import metrics
from forewarn.streams.kafka.broker import Broker
from forewarn.streams.kafka.scanner import Scanner
from forewarn.streams.worker.findings import FullVerdict
from forewarn.streams.worker.heritage import inherit
from forewarn.streams.worker.ordering import Audit, Begin, Refuse, Retag
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.progress import Marks, Progress, read_bookmark
from forewarn.streams.worker.run import Inherit
from forewarn.streams.worker.timers import Patience

_VERDICT = msgspec.json.Decoder(FullVerdict)


async def rebuild(
    number: int, broker: Broker, scanner: Scanner, bundle: Bundle, patience: Patience
) -> Partition:
    """Writes nothing, and asks the auditor for no score: earlier ones come from `verdicts`.

    Reading starts where the oldest remembered run began. Runs that began before that are seen in
    part, and the timers that made their worker forget them remove them here too.
    """
    began = time.monotonic()
    topics = broker.topics
    steps = await scanner.extent(topics.steps, number)
    verdicts = await scanner.extent(topics.verdicts, number)
    committed, metadata = await scanner.committed(topics.steps, number)
    if committed < 0 or committed > steps.stop:  # no worker has read this topic
        committed = steps.start
    bookmark = read_bookmark(metadata)
    start = Marks(max(bookmark.steps, steps.start), max(bookmark.verdicts, verdicts.start))
    home = functools.partial(broker.home, topics.steps)

    async def fold(wanted: set[RunKey], known: dict[str, FullVerdict]) -> Partition:
        partition = Partition(number, home, patience, start)
        async for record in scanner.read(topics.steps, number, start.steps, committed):
            for run, work in partition.take(record, time.monotonic()).work:
                if run.key not in wanted:
                    if isinstance(work, Begin | Retag | Inherit) and work.start is not None:
                        run.tags = work.start.tag_map  # all that a closed run keeps
                elif isinstance(work, Audit | Refuse):
                    prefix = run.check(work, bundle).prefix if isinstance(work, Audit) else None
                    run.recall(work.step, known.get(verdict_id(work.step)), prefix)
                elif isinstance(work, Inherit):
                    await inherit(run, work, bundle, scanner, topics.steps)
                else:
                    run.apply(work, bundle)
                    run.next_withheld()
        partition.position = committed
        return partition

    # The log is read twice, first to learn which runs are open, so that no step need be kept.
    partition = await fold(set(), {})
    known: dict[str, FullVerdict] = {}
    firsts: dict[RunKey, int] = {}
    if wanted := {
        key for key, run in partition.runs.items() if not run.order.closed or run.is_paused
    }:
        async for record in scanner.read(topics.verdicts, number, start.verdicts, verdicts.stop):
            try:
                verdict = _VERDICT.decode(record.value)
            except (ValueError, RecursionError):
                continue  # the recorder makes it a dead letter
            if (key := (verdict.fleet, verdict.run_id, verdict.attempt)) in wanted:
                known.setdefault(verdict.id, verdict)
                firsts.setdefault(key, record.offset)
        partition = await fold(wanted, known)

    earliest = verdicts.stop
    for run in reversed(partition.runs.values()):
        earliest = min(earliest, firsts.get(run.key, earliest))
        run.opened = Marks(run.opened.steps, earliest)
    partition.progress = Progress(Marks(committed, verdicts.stop), partition.rebuild_from())
    metrics.REBUILDS.observe(time.monotonic() - began)
    return partition
