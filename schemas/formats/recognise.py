"""Tells a record's format by its fields."""

from typing import Any

import msgspec

from forewarn.schemas import limits
from forewarn.schemas.formats import (
    aftraj,
    dream2discern,
    messages,
    stepshield,
    tau_bench,
    who_and_when,
)
from forewarn.schemas.formats.names import Origin
from forewarn.schemas.formats.transcript import Fields
from forewarn.schemas.payloads import Malformed, shortened


class Converter:
    """One for all the files of a command, since a run's twin may be in another."""

    def __init__(self) -> None:
        self._twins: dict[str, str] = {}
        self._formats = (
            ("StepShield", {"task", "steps"}, lambda run, _: stepshield.read(run, self._twins)),
            ("Who&When", {"question", "history"}, who_and_when.read),
            ("tau-bench", {"task_id", "traj"}, tau_bench.read),
            ("AFTraj-2K", {"conv_id", "turns"}, aftraj.read),
            ("Dream2Discern", {"trajectory_id", "events"}, dream2discern.read),
            ("a message list", {"messages"}, messages.read),
        )

    def to_fields(self, value: Any, origin: Origin) -> Fields:
        """The fields of a run file's line."""
        if isinstance(value, list) and value and messages.is_message(value[0]):
            value = {"messages": value}
        if not isinstance(value, dict):
            raise Malformed("a run must be a JSON object, or an array of messages")
        if "steps" in value and ("run_id" in value or not isinstance(value.get("task"), dict)):
            return value
        for name, marks, read in self._formats:
            if marks <= value.keys():
                most = limits.TURNS_PER_RUN
                if any(isinstance(value[m], list) and len(value[m]) > most for m in marks):
                    raise Malformed(f"read as {name}: more than the limit of {most:,} turns")
                try:
                    return read(value, origin)
                except msgspec.ValidationError as cause:
                    raise Malformed(f"read as {name}: {shortened(str(cause))}") from None
                except RecursionError:
                    raise Malformed(f"read as {name}: it is nested too deeply") from None
        raise Malformed("a run needs `steps`, an array, or `messages`: no known format fits this")
