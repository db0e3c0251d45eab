"""Counts a model's tokens: for each verdict, and against a fleet's cap for the day."""

from collections import Counter
from contextvars import ContextVar
from typing import Protocol

from forewarn.schemas.events import Step

TOKENS_USED: ContextVar[Counter[tuple[str, str]]] = ContextVar("tokens_used")
"""By fleet and run, for the batch of steps that is being audited."""


class Meter(Protocol):
    def refusal(self, step: Step) -> str | None:
        """Why the model may not be asked about this step, if it may not."""

    def spend(self, step: Step, tokens: int) -> None: ...
