"""Pilot files: a task, an arm and a success on each line, as JSON lines or CSV."""

import csv
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.events import as_text
from forewarn.schemas.files import read_text
from forewarn.schemas.payloads import Malformed, parse_json
from forewarn.serving.quotes import excerpt
from forewarn.training.pilot.paired import Pair

_COLUMNS = ("task", "arm", "success")
_ARMS = ("control", "treated", "repeat")
_SUCCESS = dict.fromkeys(("true", "yes", "1", "1.0"), True) | dict.fromkeys(
    ("false", "no", "0", "0.0"), False
)
_SEPARATORS = ",;\t|"

_Rows = Iterator[tuple[int, dict[str, Any]]]


class _BadLine(Exception):
    """Its arguments are the line's number and the cause."""


def read_pairs(path: Path) -> list[Pair]:
    """Refuses a file with any bad line, since leaving tasks out could bias the report."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        raise ForewarnError(
            f"{path} is one JSON document, and a pilot file has one object a line: "
            "convert it with `jq -c '.[]'`"
        )
    try:
        pairs = _pairs(_json_rows(text) if text.lstrip().startswith("{") else _csv_rows(text))
    except _BadLine as bad:
        raise ForewarnError(f"{path}, line {bad.args[0]}: {bad.args[1]}") from None
    if not pairs:
        raise ForewarnError(f"{path} holds no tasks")
    return pairs


def _pairs(rows: _Rows) -> list[Pair]:
    tasks: dict[str, dict[str, tuple[int, bool]]] = {}
    for line, row in rows:
        task, arm, success = (_cell(line, row, name) for name in _COLUMNS)
        if arm.lower() not in _ARMS:
            raise _BadLine(line, f'`arm` must be control, treated or repeat, got "{excerpt(arm)}"')
        if success.lower() not in _SUCCESS:
            raise _BadLine(line, f'`success` must be true or false, got "{excerpt(success)}"')
        runs, arm = tasks.setdefault(task, {}), arm.lower()
        if arm in runs:
            raise _BadLine(
                line,
                f'the task "{excerpt(task)}" is repeated: its {arm} run is on line {runs[arm][0]}',
            )
        runs[arm] = line, _SUCCESS[success.lower()]
    for task, runs in tasks.items():
        for arm in ("control", "treated"):
            if arm not in runs:
                raise _BadLine(
                    min(runs.values())[0], f'the task "{excerpt(task)}" has no {arm} run'
                )
    return [Pair(**{arm: run[1] for arm, run in runs.items()}) for runs in tasks.values()]


def _cell(line: int, row: dict[str, Any], name: str) -> str:
    if text := as_text(row.get(name)).strip():
        return text
    raise _BadLine(line, f"`{name}` is missing")


def _json_rows(text: str) -> _Rows:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                row = parse_json(line.encode())
            except Malformed as cause:
                raise _BadLine(number, f"{cause}; each line must be one JSON object") from None
            if not isinstance(row, dict):
                raise _BadLine(number, "each line must be one JSON object")
            yield number, row


def _csv_rows(text: str) -> _Rows:
    """The header is the first row that names the columns, so a title may stand above it."""
    for separator in _SEPARATORS:
        rows = _cells(text, separator)
        for line, cells in rows:
            names = [cell.strip().lower() for cell in cells]
            if set(_COLUMNS) <= set(names):
                if twice := [name for name in _COLUMNS if names.count(name) > 1]:
                    raise _BadLine(line, f"two columns are called `{twice[0]}`")
                yield from ((n, dict(zip(names, row, strict=False))) for n, row in rows)
                return
    if text.strip():
        raise _BadLine(1, "expected a JSON object, or a CSV header with task, arm and success")


def _cells(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise _BadLine(line, f"not CSV: {error}") from None
