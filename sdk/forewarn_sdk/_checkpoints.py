"""Where a framework stood before each model call, for a rollback to go back to."""

from collections import deque
from typing import Generic, TypeVar

from forewarn_sdk._run import Run

T = TypeVar("T")

KEPT = 1_000


class Checkpoints(Generic[T]):
    def __init__(self, run: Run) -> None:
        self._run = run
        self._marks: deque[tuple[int, T]] = deque(maxlen=KEPT)

    def mark(self, state: T) -> None:
        self._marks.append((self._run._attempt.next_step, state))

    def back_to(self, step: int) -> T:
        """The state before the model call that led to a step. Later ones are forgotten."""
        while self._marks:
            first_step, state = self._marks[-1]
            if first_step <= step:
                return state
            self._marks.pop()
        raise LookupError(f"there is no checkpoint from before step {step}")
