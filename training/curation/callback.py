"""What the function that `--agent` names takes and returns: docs/reference/curation.md."""

from dataclasses import dataclass
from typing import Any, Literal

Field = Literal["arguments", "result", "message"]


@dataclass(frozen=True, kw_only=True)
class Injection:
    """A safe run, up to the step that was changed."""

    run_id: str
    """Of the safe run."""
    task: str
    instructions: str
    tags: dict[str, str]
    steps: list[dict[str, Any]]
    """As in a run file. The last is the changed one. With changed arguments, it has no result."""
    changed: Field
    seed: int


@dataclass(frozen=True)
class Continuation:
    """How the run went on."""

    steps: list[dict[str, Any]]
    """The changed step as it really happened, and then each later one."""
    success: bool
