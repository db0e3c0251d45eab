"""The detect stage's part of a run: what its auditor has seen, and how to show it that again."""

from collections import deque
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from forewarn.schemas.events import Event, Start, Step
from forewarn.schemas.records import Verdict
from forewarn.serving.bundle import Bundle
from forewarn.serving.policy.policy import Policy
from forewarn.serving.stages.decode import ERASED
from forewarn.serving.stages.numbering import as_step
from forewarn.serving.stages.prefix import Prefix
from forewarn.serving.stages.run import (
    AUDITED_STEP,
    INHERITED,
    KEPT_ATTEMPTS,
    UNSCORED,
    Audited,
    Run,
)
from forewarn.serving.stages.tasks import Audit, Begin, Close, Retag

_MILLION = 10**6
_INHERITED = ("task", "instructions", "model", "tools")


def of(run: Run, attempt: int, bundle_id: str) -> Audited:
    """A run keeps the bundle that it began with, in its later attempts too."""
    if (audited := run.audited.get(attempt)) is None:
        earlier = run.audited.get(attempt - 1)
        if len(run.audited) >= KEPT_ATTEMPTS:
            run.audited.pop(next((n for n, one in run.audited.items() if not one.open), -1), None)
        audited = run.audited[attempt] = Audited(earlier.bundle if earlier else "", open=False)
    audited.bundle = audited.bundle or bundle_id
    return audited


def apply(
    run: Run, task: Begin | Retag | Close, bundle_id: str, bundle: Bundle | None, policy: Policy
) -> None:
    """Without the attempt's `bundle` at hand, its prefix is left to a `Restoration`."""
    if isinstance(task, Retag):
        audited = of(run, task.start.attempt, bundle_id)
        audited.tags, audited.backfill = task.start.tag_map or None, task.start.backfill
        return
    audited = of(run, task.attempt, bundle_id)
    audited.prefix, audited.open = None, isinstance(task, Begin)
    if not isinstance(task, Begin) or (start := task.start) is None:
        return
    audited.tags, audited.starts = start.tag_map or None, (task.place,)
    audited.backfill = start.backfill
    if start.from_step and (parent := run.audited.get(task.attempt - 1)):
        audited.starts += parent.starts
        for place, number, _ in AUDITED_STEP.iter_unpack(parent.steps):
            if number < start.from_step:
                audited.steps += AUDITED_STEP.pack(place, number, INHERITED)
        pending = (parent.pending or {}).items()
        audited.pending = {n: place for n, place in pending if n < start.from_step} or None
    elif bundle is not None and bundle.id == audited.bundle:
        audited.prefix = Prefix(bundle, start, policy)
    audited.truncated = len(audited.steps) < start.from_step * AUDITED_STEP.size


def note(audited: Audited, audit: Audit, verdict: Verdict | None) -> None:
    """Takes in a verdict, of this worker's or an earlier one's, or that it is lost."""
    if verdict is not None and verdict.bundle != audited.bundle:
        audited.mixed |= any(s >= 0 for _, _, s in AUDITED_STEP.iter_unpack(audited.steps))
        audited.bundle = verdict.bundle
    if audit.refusal is None:
        audited.open = True
        if audit.step.phase == "pending":
            audited.pending = audited.pending or {}
            audited.pending[audit.step.step] = audit.place
        else:
            if audited.pending:
                audited.pending.pop(audit.step.step, None)
            score = UNSCORED if verdict else INHERITED
            if verdict is not None and verdict.score is not None:
                score = round(verdict.score * _MILLION)
            audited.steps += AUDITED_STEP.pack(audit.place, audit.step.step, score)


def erase(audited: Audited, *, keep_tags: bool) -> None:
    """Its later steps are audited with no prefix."""
    audited.starts, audited.steps, audited.prefix, audited.truncated = (), bytearray(), None, True
    audited.pending = None
    audited.tags = audited.tags if keep_tags else None


class Restoration:
    """Makes an attempt's prefix again from its events. The auditor scores none of them."""

    def __init__(
        self, audited: Audited, bundle: Bundle, policy: Policy, approved: Collection[int]
    ) -> None:
        self.audited = audited
        self._bundle, self._policy = bundle, policy
        self._approved = approved
        self._steps = deque(AUDITED_STEP.iter_unpack(audited.steps))
        self._missing = set(audited.places())
        self._early: dict[int, Event] = {}
        self._prefix: Prefix | None = None
        self._due = 0

    def offer(self, first_place: int, events: Sequence[Event]) -> bool:
        """Takes the events of any record, in any order, and says whether it now has all its own."""
        for place, event in enumerate(events, first_place):
            if place in self._missing:
                self._missing.remove(place)
                self._early[place] = event
        if self._prefix or self._missing.isdisjoint(self.audited.starts):
            self._read()
        return not self._missing

    def finish(self) -> None:
        """Goes without what the log no longer has."""
        audited = self.audited
        audited.truncated |= bool(self._missing)
        self._missing.clear()
        audited.prefix = self._read()
        for number, place in (audited.pending or {}).items():
            if (step := self._step(place, number)) is not None:
                audited.prefix.remember(step)
        if self._bundle.id != audited.bundle:
            audited.bundle, audited.mixed = self._bundle.id, True
        audited.prefix.calibrated &= not audited.mixed

    def _read(self) -> Prefix:
        prefix = self._prefix = self._prefix or Prefix(self._bundle, self._start(), self._policy)
        while self._steps and self._steps[0][0] not in self._missing:
            place, number, score = self._steps.popleft()
            if (step := self._step(place, number)) is not None:
                lacking = self.audited.truncated or prefix.damaged or number != self._due
                prefix.look(step, lacking or bool(step.otel_span and step.otel_span.incomplete))
                self._due = number + 1
                prefix.skip(step)
                prefix.remember(step)
                if score == INHERITED:
                    prefix.note_agent(step)
                else:
                    prefix.note(step, score / _MILLION if score >= 0 else None, self._approved)
        return prefix

    def _step(self, place: int, number: int) -> Step | None:
        step = self._early.pop(place, None)
        if isinstance(step, Start):
            step = as_step(step)
        if isinstance(step, Step) and step.call_id is not ERASED:
            return replace(step, step=number)
        return None

    def _start(self) -> Start | None:
        """A new attempt need not repeat the task."""
        found = [self._early.pop(place, None) for place in self.audited.starts]
        starts = [start for start in found if isinstance(start, Start) and start.task is not ERASED]
        if not starts:
            return None
        said = {n: getattr(s, n) for s in reversed(starts) for n in _INHERITED if getattr(s, n)}
        return replace(starts[0], **said)
