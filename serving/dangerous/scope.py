"""What is known at one place in a call, and the limits on reading that call."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

MOST_LEVELS = 64
MOST_WORK = 100_000
"""In words and syntax nodes, over the parts of one call that have a suspicious word."""
PARSER_SECONDS = 0.25

TOO_DEEP = "is nested too deeply to be read whole"
TOO_COSTLY = "is too complex to be read whole"

Language = Literal["shell", "python", "sql", "other"]


class Danger(Exception):
    """Ends the reading. The innermost reader that knows the command's text adds it."""

    def __init__(self, effect: str, command: str = "") -> None:
        self.effect = effect
        self.command = command


class Code(NamedTuple):
    language: Language
    text: str


class Stream(NamedTuple):
    """A command's input or output: its text as far as known, and whether it holds secrets."""

    text: str = ""
    secret: bool = False


NOTHING = Stream()


@dataclass(slots=True)
class Budget:
    work: float = MOST_WORK
    parser_seconds: float = PARSER_SECONDS

    def spend(self, work: float) -> None:
        self.work -= work
        if self.work < 0:
            raise Danger(TOO_COSTLY)


@dataclass(slots=True)
class Scope:
    budget: Budget
    folder: str = ""
    """The working folder, or empty where it is not known."""
    variables: dict[str, str] = field(default_factory=dict)
    level: int = 0

    def child(self) -> "Scope":
        """For a subshell or another process, whose changes do not come back."""
        if self.level >= MOST_LEVELS:
            raise Danger(TOO_DEEP)
        self.budget.spend(1 + len(self.variables) // 100)
        return Scope(self.budget, self.folder, self.variables.copy(), self.level + 1)


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())
