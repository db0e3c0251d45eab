"""The topics' names, and the key that keeps a run in one partition."""

from typing import NamedTuple, Self

DEFAULT_PREFIX = "forewarn"
NUMBERED_KEY = b"/numbered/"
"""Begins the key under which a worker writes a step again, with the number that it gave it."""
SIGN_OUT_KEY = b"/sign-out"
"""Of the records on `outcomes` that end a session of the console."""


class Topics(NamedTuple):
    steps: str
    outcomes: str
    verdicts: str
    alarms: str
    interventions: str
    replies: str
    dead_letters: str
    shadow_verdicts: str
    notices: str
    checkpoints: str
    erasures: str

    @property
    def optional(self) -> tuple[str, ...]:
        """A cluster that lacks one of these goes without its feature. The most needed is first."""
        return self.erasures, self.notices, self.shadow_verdicts

    @classmethod
    def with_prefix(cls, prefix: str) -> Self:
        return cls(*(f"{prefix}.{name.replace('_', '-')}" for name in cls._fields))


def run_key(fleet: str, run_id: str) -> bytes:
    return f"{fleet}/{run_id}".encode()
