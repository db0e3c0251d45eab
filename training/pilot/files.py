"""Pilot files: a task, an arm and a success in each row, as CSV, JSON lines or a JSON array."""

import io
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import as_text
from forewarn.schemas.files import read_text
from forewarn.schemas.payloads import Malformed, parse_json
from forewarn.schemas.tables import BadRow, NoHeader, Row, naming_line, table_rows
from forewarn.serving.quotes import excerpt
from forewarn.training.pilot.paired import Pair

_COLUMNS = ("task", "arm", "success")
_ARMS = ("control", "treated", "repeat")


def read_pairs(path: Path) -> list[Pair]:
    """Refuses a file with any bad line, since leaving tasks out could bias the report."""
    text = read_text(path)
    if re.match(r"\s*\[\s*[{\]]", text):
        read, unit = _json_array, "item"
    else:
        read, unit = _json_lines if text.lstrip()[:1] == "{" else _csv_rows, "line"
    try:
        with naming_line(path, unit):
            pairs = _pairs(read(text), unit)
    except Malformed as cause:
        raise ForewarnError(f"{path}: {cause}") from None
    if not pairs:
        raise ForewarnError(f"{path} holds no tasks")
    return pairs


def _pairs(rows: Iterator[Row], unit: str) -> list[Pair]:
    tasks: dict[str, dict[str, tuple[int, bool]]] = {}
    for row in rows:
        line, task, arm = row.line, row.text("task"), row.text("arm")
        if arm.lower() not in _ARMS:
            raise row.refusal("arm", "control, treated or repeat")
        success = row.truth("success")
        runs, arm = tasks.setdefault(task, {}), arm.lower()
        if arm in runs:
            earlier = f"its {arm} run is on {unit} {runs[arm][0]}"
            raise BadRow(line, f'the task "{excerpt(task)}" is repeated: {earlier}')
        runs[arm] = line, success
    for task, runs in tasks.items():
        for arm in ("control", "treated"):
            if arm not in runs:
                raise BadRow(min(runs.values())[0], f'the task "{excerpt(task)}" has no {arm} run')
    return [Pair(**{arm: run[1] for arm, run in runs.items()}) for runs in tasks.values()]


def _json_lines(text: str) -> Iterator[Row]:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield _row(number, parse_json(line.encode()))
            except Malformed as cause:
                raise BadRow(number, f"{cause}; each line must be one JSON object") from None


def _json_array(text: str) -> Iterator[Row]:
    return itertools.starmap(_row, enumerate(parse_json(text.encode()), 1))


def _row(number: int, fields: object) -> Row:
    if not isinstance(fields, dict):
        raise BadRow(number, "it must be one JSON object")
    cells = {name: as_text(fields.get(name)).strip() for name in _COLUMNS}
    return Row(number, {name: cell for name, cell in cells.items() if cell})


def _csv_rows(text: str) -> Iterator[Row]:
    try:
        yield from table_rows(io.StringIO(text), _COLUMNS, ragged=True)
    except NoHeader:
        if text.strip():
            cause = "expected a JSON object, or a CSV header with task, arm and success"
            raise BadRow(1, cause) from None
