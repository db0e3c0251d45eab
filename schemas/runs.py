"""Recorded runs, and reading them from files."""

import contextlib
import logging
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from forewarn.schemas import limits
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import BaseEvent, End, Event, Outcome, Start, Step
from forewarn.schemas.formats.folders import SUFFIXES, Log, logs_in
from forewarn.schemas.formats.transcript import TOO_MANY_STEPS
from forewarn.schemas.ids import RunKey
from forewarn.schemas.masking import SECRETS, Mask
from forewarn.schemas.payloads import Malformed, to_event
from forewarn.schemas.wording import counted

log = logging.getLogger(__name__)

_KINDS_NAMED = 20
_E = TypeVar("_E", Start, Step, Outcome)
_OF_THE_RUN = ("type", "fleet", "run_id", "attempt")


@dataclass(frozen=True, slots=True)
class Run:
    """A whole attempt. Its outcome is kept apart from what an auditor may see."""

    start: Start
    steps: list[Step]
    outcome: Outcome | None = None
    finished: bool = True
    """False for one that is known to have crashed or been stopped, or to be still going."""

    @property
    def key(self) -> RunKey:
        return self.start.fleet, self.start.run_id, self.start.attempt

    @property
    def group(self) -> str:
        """Runs of one group stay on one side of every split. Without one, the task is the group."""
        return self.start.group or self.start.task or self.start.run_id

    def events(self) -> Iterator[Event]:
        """The run as its agent would have sent it."""
        start = self.start
        yield start
        yield from self.steps
        count = start.from_step + len(self.steps)
        end = End(fleet=start.fleet, run_id=start.run_id, attempt=start.attempt, steps=count)
        end.status = "finished" if self.finished else "stopped"
        yield end
        if self.outcome is not None:
            yield self.outcome

    def masked(self, mask: Mask = SECRETS) -> "Run":
        outcome = self.outcome and mask.of(self.outcome)
        return Run(mask.of(self.start), [*map(mask.of, self.steps)], outcome, self.finished)

    def in_fleet(self, fleet: str) -> "Run":
        def moved(event: _E) -> _E:
            return msgspec.structs.replace(event, fleet=fleet)

        outcome = self.outcome and moved(self.outcome)
        return Run(moved(self.start), [*map(moved, self.steps)], outcome, self.finished)

    def as_fields(self) -> dict[str, Any]:
        """Those of its line in a run file."""
        start = self.start
        line = own_fields(start, ("type",)) | {"fleet": start.fleet, "task": start.task}
        line["steps"] = [own_fields(step) for step in self.steps]
        if self.outcome is not None:
            line["outcome"] = own_fields(self.outcome)
        return line if self.finished else line | {"finished": False}


def own_fields(event: BaseEvent, without: tuple[str, ...] = _OF_THE_RUN) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(event)
    return {name: value for name, value in fields.items() if name not in without}


def refuse(fault: str) -> None:
    raise ForewarnError(fault) from None


def read_runs(
    paths: Iterable[Path],
    on_fault: Callable[[str], None] = refuse,
    on_unread: Callable[[str], None] = log.warning,
    progress: Callable[[int, int], None] = lambda done, total: None,
    *,
    as_sent: bool = False,
) -> Iterator[Run]:
    """Reads files and folders lazily, in any format that `formats` knows.

    A bad run or file is skipped if `on_fault` returns. At the end, `on_unread` is told of each kind
    of content that was not understood. `progress` counts bytes. Secrets are masked, as an auditor
    sees them, unless the runs are wanted `as_sent`, for rules to judge.
    """
    from forewarn.schemas.formats.reading import Reading  # a model server lacks the readers' needs

    paths = list(paths)

    def logs(on_fault: Callable[[str], None]) -> Iterator[Log]:
        return (one for path in paths for one in _logs(path, on_fault))

    done, total = 0, sum(_size(file) for one in logs(lambda _: None) for file in one.files)
    is_silent = bool(paths)

    def advance(size: int) -> None:
        nonlocal done
        progress(done := done + size, max(total, done))

    def fail(fault: str) -> None:
        nonlocal is_silent
        is_silent = False
        on_fault(fault)

    with contextlib.closing(Reading(fail, advance)) as reading:
        for where, fields in reading.runs(logs(fail)):
            is_silent = False
            try:
                run = _to_run(fields)
            except Malformed as cause:
                on_fault(f"{where}: {cause}")
            else:
                yield run if as_sent else run.masked()
    kinds = sorted(reading.unread.items(), key=lambda kind: -kind[1][0])
    for what, (times, path) in kinds[:_KINDS_NAMED]:
        on_unread(f"not understood: {what} ({counted(times, 'time')}, first in {path})")
    if rest := kinds[_KINDS_NAMED:]:
        on_unread(f"not understood: {counted(len(rest), 'more kind')} of content")
    if is_silent:
        on_fault(f"{paths[0]}{' and the rest hold' if paths[1:] else ' holds'} no runs")


def _logs(path: Path, on_fault: Callable[[str], None]) -> Iterator[Log]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where access is denied)
        yield Log(path, path.stem, [path])
        return
    one = None
    for one in logs_in(path, lambda e: on_fault(f"cannot read {e.filename}: {e.strerror}")):
        yield one
    if one is None:
        on_fault(f"the folder {path} has no file that ends in {', '.join(SUFFIXES)}")


def _size(path: Path) -> int:
    with contextlib.suppress(OSError):  # reading it will say why
        return path.stat().st_size
    return 0


def _to_run(fields: dict[str, Any]) -> Run:
    steps, outcome = fields.pop("steps", None), fields.pop("outcome", None)
    if not isinstance(steps, list):
        raise Malformed("a run needs `steps`, an array")
    start = _part(Start, "the run", fields, {})
    if start.from_step + len(steps) > limits.STEPS_PER_RUN:
        raise Malformed(TOO_MANY_STEPS)
    run = {"fleet": start.fleet, "run_id": start.run_id, "attempt": start.attempt}
    numbered = []
    for number, step in enumerate(steps, start.from_step):
        if isinstance(step, dict) and step.get("step") not in (None, number, str(number)):
            own = reprlib.repr(step["step"])[:20]
            raise Malformed(f"step {number} calls itself {own}: steps count from 0, in order")
        numbered.append(_part(Step, f"step {number}", step, run | {"step": number, "phase": None}))
    label = None if outcome is None else _part(Outcome, "`outcome`", outcome, run)
    return Run(start, numbered, label, fields.get("finished") is not False)


def _part(kind: type[_E], name: str, fields: Any, given: dict[str, Any]) -> _E:
    if not isinstance(fields, dict):
        raise Malformed(f"{name} must be a JSON object")
    try:
        return cast(_E, to_event(fields | given | {"type": kind.__struct_config__.tag}))
    except Malformed as cause:
        raise Malformed(f"{name}: {cause}") from None
