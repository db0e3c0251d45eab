"""Deletes what every reader has finished, which bounds the disk and carries out erasure."""

import math
import shutil
import time
from collections.abc import Iterator

from forewarn.streams.bookmark import Bookmark, read_bookmark
from forewarn.streams.embedded.config import Limits
from forewarn.streams.embedded.log import Log, Partition, Place
from forewarn.streams.roles import CONTROLLER, RECORDER, WEBHOOKS, WORKER

# Deleted bytes are overwritten through the WAL, and requests wait meanwhile.
_STEP_BYTES = 2**19
# Requests also wait for a rewrite, so the next comes only after this many times as long.
_REWRITE_REST = 100


class Trimmer:
    def __init__(self, log: Log, limits: Limits) -> None:
        self.refusal: str | None = None
        """Why no more agents' events may be taken, as of the last pass."""
        self._log = log
        self._limits = limits
        self._next_rewrite = 0.0

    def trim(self, *, stopping: bool = False) -> Iterator[None]:
        """One pass. It yields between its steps, so that requests can be served."""
        log, limits, now = self._log, self._limits, time.time()
        ends = {p: self._finished(p, now, stopping) for p in log.partitions.values()}
        disk = shutil.disk_usage(log.folder)
        full = disk.free < min(limits.reserve_bytes, disk.total * limits.reserve_share)
        backlog = sum(p.size(end, p.end) for p, end in ends.items() if p.place[0] != "checkpoints")
        if full:
            self.refusal = "the disk that holds the data folder is nearly full"
        elif backlog > limits.backlog_bytes:
            self.refusal = "the embedded broker holds too much that its readers have not finished"
        else:
            self.refusal = None

        erased = log.partitions["erasures", 0].written + limits.recent_seconds
        for partition, end in ends.items():
            kept = 0 if full or partition.place[0] == "replies" else limits.keep_seconds
            end = min(end, partition.written_since(max(erased, now - kept)))
            if partition.start < end and partition.at(partition.start).written < erased:
                log.plan_rewrite()
            while partition.start < end:
                partition.drop(end, _STEP_BYTES)
                yield
        excess = sum(p.size(p.start, end) for p, end in ends.items()) - limits.keep_bytes
        while excess > 0:
            finished = (p for p, end in ends.items() if p.start < end)
            oldest = min(finished, key=lambda p: p.at(p.start).written)
            excess -= oldest.size(oldest.start, ends[oldest])
            oldest.drop(ends[oldest], min(_STEP_BYTES, limits.keep_bytes // 16 + 1))
            excess += oldest.size(oldest.start, ends[oldest])
            yield
        while log.shrink(fully=full or stopping):
            yield
        if log.rewrite_is_due or full:
            log.empty_wal()
        began = time.monotonic()
        if log.rewrite_is_due and not full and (stopping or began >= self._next_rewrite):
            try:
                log.rewrite()
            finally:
                self._next_rewrite = began + _REWRITE_REST * (time.monotonic() - began)

    def _finished(self, partition: Partition, now: float, stopping: bool) -> int:
        """The first offset of the first batch that someone still needs."""
        place, recent = partition.place, self._limits.recent_seconds
        topic, number = place
        # What is kept only for being recent is not kept through an erasure.
        lately = max(now - recent, self._log.partitions["erasures", 0].written)
        recorded = max(self._commits(RECORDER, place), default=0)
        bookmark = self._bookmark(number)
        match topic:
            case "erasures":
                end = 0
            case "replies":
                end = partition.written_since(math.inf if stopping else lately)
            case "steps":
                end = min(recorded, bookmark.steps, *self._commits(WORKER, place))
            case "verdicts":
                end = min(recorded, bookmark.verdicts)
            case "checkpoints" if bookmark.parts:
                end = min(part.first for part in bookmark.parts.values())
            case "checkpoints" if bookmark != Bookmark():
                # The worker may be writing one, which only its next commit will name.
                end = partition.written_since(math.inf if stopping else bookmark.beat - recent)
            case "checkpoints":
                end = 0
            case "alarms":
                end = min(recorded, max(self._commits(CONTROLLER, place), default=0))
            case "interventions" | "notices":
                posted = min(self._commits(WEBHOOKS, place), default=partition.end)
                overdue = partition.written_since(now - self._limits.webhook_seconds)
                end = min(recorded, max(posted, overdue))
                if topic == "interventions":  # a controller that starts counts these for its caps
                    end = min(end, partition.written_since(lately))
            case _:
                end = recorded
        return partition.at(end).first

    def _commits(self, role: str, place: Place) -> list[int]:
        """Of the groups ROLE, ROLE-ID and ROLE.NAME."""
        return [
            commits[place].offset
            for group, commits in self._log.commits.items()
            if place in commits and (group == role or group.startswith((f"{role}-", f"{role}.")))
        ]

    def _bookmark(self, number: int) -> Bookmark:
        commit = self._log.commits.get(WORKER, {}).get(("steps", number))
        return read_bookmark(commit.metadata) if commit else Bookmark()
