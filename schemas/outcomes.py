"""Outcome files: how runs turned out, as CSV."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import msgspec

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import Outcome
from forewarn.schemas.payloads import Malformed, to_event
from forewarn.schemas.runs import Run
from forewarn.schemas.tables import BadRow, Row, naming_line, quoted, read_table

_NUMBERS = ("attempt", "step")
_TEXTS = ("fleet", "agent", "reason", "source")

_Key = tuple[str | None, str, int]
"""A run's key, without a fleet where the row names none."""


class OutcomeRow(NamedTuple):
    line: int
    outcome: Outcome


class OutcomeFile:
    """Refuses a file with any bad row. `fleet` is for the rows that name none."""

    def __init__(self, path: Path, fleet: str | None = None) -> None:
        self.path = path
        self.blank = 0
        """Rows without a `success`, which is how a sheet lists a run that nobody has judged yet."""
        self._rows: dict[_Key, OutcomeRow] = {}
        self._matched: dict[_Key, str] = {}
        with naming_line(path):
            for row in read_table(path, ("run_id", "success"), (*_NUMBERS, *_TEXTS)):
                self._add(row, row.cells.get("fleet", fleet))
        if not self._rows:
            raise ForewarnError(f"{path} holds no outcomes")

    def unmatched(self) -> list[OutcomeRow]:
        """The rows that no run has taken so far."""
        return [row for key, row in self._rows.items() if key not in self._matched]

    def has_given(self, run: Run) -> bool:
        """Whether a row was laid over that run."""
        return run.key in self._matched or self._matched.get((None, *run.key[1:])) == run.key[0]

    def outcomes(self) -> list[Outcome]:
        return [row.outcome for row in self._rows.values()]

    def laid_over(self, runs: Iterable[Run], on_fault: Callable[[str], None]) -> Iterator[Run]:
        """A row without a fleet is for the run of that id in whichever fleet has one."""
        for run in runs:
            fleet, run_id, attempt = run.key
            key: _Key = run.key if run.key in self._rows else (None, run_id, attempt)
            if (row := self._rows.get(key)) is None:
                yield run
            elif (taken := self._matched.setdefault(key, fleet)) == fleet:
                yield replace(run, outcome=_merged(run, row.outcome))
            else:
                on_fault(
                    f"{self.path}, line {row.line}: the fleets {quoted(taken)} and {quoted(fleet)} "
                    f"both have a run {quoted(run_id)}: add a `fleet` column"
                )

    def _add(self, row: Row, fleet: str | None) -> None:
        run_id = row.name("run_id")
        if "success" not in row.cells:
            self.blank += 1
            return
        fields: dict[str, Any] = {name: row.cells.get(name) for name in _TEXTS}
        fields |= {name: row.whole(name) for name in _NUMBERS if name in row.cells}
        fields |= {"run_id": run_id, "fleet": fleet, "success": row.truth("success")}
        try:
            outcome = cast(Outcome, to_event(fields | {"type": "outcome"}))
        except Malformed as cause:
            raise BadRow(row.line, str(cause)) from None
        key = fleet, run_id, outcome.attempt
        first = self._rows.setdefault(key, OutcomeRow(row.line, outcome))
        if first.outcome != outcome:
            raise BadRow(row.line, f"line {first.line} gives {quoted(run_id)} another outcome")


def _merged(run: Run, outcome: Outcome) -> Outcome:
    """A row that only confirms the run's own outcome does not take its decisive step away."""
    own = run.outcome
    if own is None or own.success != outcome.success or outcome.step not in (None, own.step):
        return msgspec.structs.replace(outcome, fleet=run.start.fleet)
    said = {name: text for name in _TEXTS[1:] if (text := getattr(outcome, name))}
    return msgspec.structs.replace(own, **said)
