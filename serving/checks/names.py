"""The checks by name. docs/reference/checks.md says what each one looks for."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, get_args

CheckName = Literal[
    "loop",
    "repeated-text",
    "repeated-failure",
    "errors",
    "invented-id",
    "unknown-tool",
    "bad-arguments",
    "call-as-text",
    "ended-on-error",
    "ended-on-nothing",
    "ended-on-plan",
]
CHECKS: tuple[CheckName, ...] = get_args(CheckName)
SOURCES: dict[CheckName, str] = {name: f"check:{name}" for name in CHECKS}
"""What their alarms have as `source`."""
CHECK_OF: dict[str, CheckName] = {source: name for name, source in SOURCES.items()}


class Hit(NamedTuple):
    """What a check found."""

    check: CheckName
    blamed_step: int
    reason: str
    ongoing: bool = False
    """It only goes on with what was found a few steps ago."""


Result = Literal["ok", "empty", "missing", "transient", "failed"]
"""`empty` is a search with no match, and `missing` an error that says that a thing is not there."""


class Evidence(NamedTuple):
    """What the checks make of a finished step, whether or not they may raise alarms."""

    hits: Sequence[Hit] = ()
    result: Result | None = None
    """None for a step that is no call."""
    repeated: bool = False
    """The same call has lately given the same result."""


def span(first: int, last: int) -> str:
    """Steps may come out of order."""
    return f"from step {min(first, last)} to step {max(first, last)}"
