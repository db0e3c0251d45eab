"""Restores a partition as it was at its committed offset: its checkpoint, and the log since.

The records go through the same stages, but for `detect`, whose results are on `verdicts`, and
`emit`. So it writes nothing, and asks the auditor nothing.
"""

import asyncio
import contextlib
import logging
import sys
import time
from collections.abc import AsyncIterator

import msgspec
from msgspec.structs import replace

from forewarn.schemas.ids import verdict_id
from forewarn.serving.policy.policy import AUDITOR_ALONE
from forewarn.serving.stages import audited
from forewarn.serving.stages.decide import raise_alarms, takes_finding
from forewarn.serving.stages.detect import unexplained
from forewarn.serving.stages.run import Run
from forewarn.serving.stages.tasks import Audit, Begin, Close, Finding, Retag
from forewarn.streams import metrics
from forewarn.streams.bookmark import Bookmark, read_bookmark
from forewarn.streams.kafka.record import Record
from forewarn.streams.worker.context import WorkerContext
from forewarn.streams.worker.jobs import Jobs
from forewarn.streams.worker.partition import Partition
from forewarn.streams.worker.recovery.checkpoint import Checkpoints
from forewarn.streams.worker.recovery.parts import PartLost
from forewarn.streams.worker.stages.decode import decode
from forewarn.streams.worker.stages.messages import Answer, Expiry, FullVerdict, Question, Work

log = logging.getLogger(__name__)

_VERDICTS_AHEAD = 200_000
_RECORDS_A_TURN = 50
_read_verdict = msgspec.json.Decoder(FullVerdict).decode


class _Verdicts:
    """Those of earlier workers, read some way ahead of the steps.

    Of two with one id the later counts, since it is from the worker that went on to commit.
    """

    def __init__(self, records: AsyncIterator[Record]) -> None:
        self.unused: dict[str, FullVerdict] = {}
        self._records: AsyncIterator[Record] | None = records
        self._alarming: dict[str, FullVerdict] = {}
        self._ahead = _VERDICTS_AHEAD

    async def read_ahead(self) -> None:
        while self._records is not None and len(self.unused) < self._ahead:
            if (record := await anext(self._records, None)) is None:
                self._records = None
                return
            with contextlib.suppress(ValueError, RecursionError):  # the recorder's dead letter
                verdict = _read_verdict(record.value)
                self.unused[verdict.id] = verdict

    def take(self, audit: Audit) -> FullVerdict | None:
        """A run that took a forgotten one's id has that one's verdict ids too."""
        verdict = self.unused.pop(name := verdict_id(audit.step), None) or self._alarming.get(name)
        if verdict is not None and verdict.raised:
            self._alarming[name] = verdict
        self._ahead += verdict is None
        return verdict


async def rebuild(context: WorkerContext, number: int, jobs: Jobs) -> tuple[Partition, Checkpoints]:
    began, scanner, topics = time.monotonic(), context.scanner, context.broker.topics
    committed, metadata = await scanner.committed(topics.steps, number)
    written = await scanner.extent(topics.verdicts, number)
    steps = await scanner.extent(topics.steps, number)  # last, so it has each verdict's step
    bookmark = read_bookmark(metadata)
    if committed < 0 or committed > steps.stop:  # no worker has read this topic
        committed, bookmark = steps.start, Bookmark()
    partition = Partition(number, context, jobs)
    checkpoints = Checkpoints(context, partition)
    if bookmark.parts:
        try:
            await checkpoints.load(bookmark)
        except (PartLost, ValueError) as error:
            log.warning("partition %d is read without its checkpoint: %s", number, error)
            partition, bookmark = Partition(number, context, jobs), Bookmark()
            checkpoints = Checkpoints(context, partition)
    partition.bookmark = replace(bookmark, version=2, owner=partition.bookmark.owner)
    partition.rebuilt_from = metadata

    verdicts = _Verdicts(scanner.read(topics.verdicts, number, bookmark.verdicts, written.stop))
    await verdicts.read_ahead()
    async for record in scanner.read(topics.steps, number, bookmark.steps, committed):
        replay(partition, record, context, verdicts)
        if record.offset % _RECORDS_A_TURN == 0:
            await verdicts.read_ahead()
            await asyncio.sleep(0)
    partition.order.position = committed
    for run in list(partition.runs.live.values()):
        partition.runs.retire(run)
    if committed < steps.stop:
        ahead = reversed(verdicts.unused.values())
        partition.pins = {f"{v.fleet}/{v.run_id}": sys.intern(v.bundle) for v in ahead}
        checkpoints.keeps_verdicts_until = steps.stop if partition.pins else 0
    metrics.REBUILDS.observe(time.monotonic() - began)
    return partition, checkpoints


def replay(partition: Partition, record: Record, context: WorkerContext, known: _Verdicts) -> None:
    now = time.time()
    work, _ = partition.order.take(record, decode(record, context.decoder), now)
    for run, works in work.items():
        for one in works:
            _recall(partition, run, one, record, known, now)
        if run.key in partition.decide.calls:
            partition.decide.review(run, now)
        partition.runs.retire(run)


def _recall(
    partition: Partition, run: Run, work: Work, record: Record, known: _Verdicts, now: float
) -> None:
    if isinstance(work, Audit):
        verdict = known.take(work)
        audited.note(audited.of(run, work.step.attempt, ""), work, verdict)
        if verdict is not None and (findings := _findings(run, work, verdict)):
            raise_alarms(run, replace(verdict, raised=None), findings)
    elif isinstance(work, Begin | Retag | Close):
        audited.apply(run, work, "", None, AUDITOR_ALONE.of(run.names[0]))
    elif isinstance(work, Question):  # it may still be waiting for a decision
        partition.decide.take(run, work._replace(ends=record.timestamp + work.ask.seconds), now)
    elif isinstance(work, Answer | Expiry):
        partition.decide.take(run, work, now)


def _findings(run: Run, audit: Audit, verdict: FullVerdict) -> list[Finding]:
    """A verdict of format 1 lacks the finding of a gated call that waited for an open alarm."""
    findings, alarms, step = verdict.raised or [], run.alarms, audit.step
    if (verdict.status, step.phase) != ("alarm", "pending") or any(f.by_auditor for f in findings):
        return findings
    if alarms is None or takes_finding(run, step.attempt, "record") != "later":
        return findings
    earlier = alarms.all[alarms.latest[step.attempt]].finding
    return [*findings, unexplained(earlier.source if earlier else "", step, "record")]
