"""Who&When's logs, both the generated and the hand-crafted ones. A message is a step."""

from msgspec import Struct

from forewarn.schemas.formats.names import Origin, hashed, source
from forewarn.schemas.formats.transcript import Fields, converted


class _Entry(Struct):
    content: str | None = None
    role: str | None = None
    name: str | None = None


class _Log(Struct):
    question: str
    history: list[_Entry]
    is_correct: bool | None = None
    is_corrected: bool | None = None
    mistake_step: int | None = None
    mistake_agent: str | None = None
    mistake_reason: str | None = None


def read(record: Fields, origin: Origin) -> Fields:
    log = converted(record, _Log)
    steps = [_step(entry) for entry in log.history]
    success = log.is_corrected if log.is_correct is None else log.is_correct
    outcome = None
    if success is not None or log.mistake_step is not None:
        outcome = {
            "success": bool(success),
            "step": log.mistake_step,
            "agent": log.mistake_agent,
            "reason": log.mistake_reason,
            "source": source("Who&When", origin),
        }
    return {
        # Both halves of the set number their files from 1, and they share questions.
        "run_id": hashed("ww", [log.question, steps]),
        "group": hashed("ww", log.question),
        "task": log.question,
        "steps": steps,
        "outcome": outcome,
    }


def _step(entry: _Entry) -> Fields:
    """Beside a `name`, the role `user` only says that another agent spoke."""
    agent = entry.name or (entry.role or "").partition(" (")[0]
    role = "user" if agent == "human" else None
    return {"agent": agent or None, "role": role, "message": entry.content or None}
