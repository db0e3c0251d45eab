"""What stands for an erased subject or run: a hash of its name, and when it was erased."""

import contextlib
import hashlib
import json
import re
from typing import Literal

from msgspec import Struct

from forewarn.schemas.fields import DEFAULT_FLEET

NAMES = r'"(?:fleet|run_id|trace_id|subject)"\s*:\s*"(?:[^"\\]|\\.)*"'
"""How bytes that could not be read as events still say whose they are."""
_NAMES = re.compile(NAMES.encode())
_MOST_FLEETS = 20


class Tombstone(Struct, frozen=True):
    digest: str
    time: float
    version: Literal[1] = 1


def run_digest(fleet: str, run_id: str) -> str:
    return _digest(f"run/{fleet}/{run_id}")


def subject_digest(fleet: str | None, subject: str) -> str:
    """With no fleet, it holds in all."""
    return _digest(f"subject/{fleet or ''}/{subject}")


def their_run_digest(subject: str, run_id: str) -> str:
    """Keeps a run of a subject who is erased from all fleets out of the other fleets too."""
    return _digest(f"their run/{len(subject)}/{subject}/{run_id}")


def start_digests(fleet: str, subject: str | None, parent: str | None) -> list[str]:
    """A run goes with its subject, and with the run that it serves."""
    digests = [subject_digest(scope, subject) for scope in (None, fleet)] if subject else []
    return digests + ([run_digest(fleet, parent)] if parent else [])


class Tombstones:
    """Each look-up gives the Unix time of the erasure, or None.

    A run's tombstone holds for good, and a subject's only for what had begun before it.
    """

    def __init__(self) -> None:
        self.times: dict[str, float] = {}

    def __bool__(self) -> bool:
        return bool(self.times)

    @property
    def version(self) -> tuple[int, float]:
        """It changes with every erasure."""
        return len(self.times), max(self.times.values(), default=0)

    def of_run(self, fleet: str, run_id: str) -> float | None:
        return self.times.get(run_digest(fleet, run_id))

    def of_subject(self, fleet: str, subject: str | None, began: float) -> float | None:
        times = (self.times.get(digest, -1) for digest in start_digests(fleet, subject, None))
        return max((time for time in times if time >= max(began, 0)), default=None)

    def of_start(
        self, fleet: str, run_id: str, subject: str | None, parent: str | None, began: float
    ) -> float | None:
        found = (
            self.of_subject(fleet, subject, began),
            self.times.get(their_run_digest(subject, run_id)) if subject else None,
            self.of_run(fleet, parent) if parent else None,
        )
        return max(filter(None, found), default=None)

    def cover_letter(self, key: bytes, value: bytes, sent: float) -> bool:
        """Whether a refused record names anything that is erased."""
        named: dict[str, set[str]] = {n: set() for n in ("fleet", "run_id", "trace_id", "subject")}
        for pair in set(_NAMES.findall(value)):
            with contextlib.suppress(ValueError):
                ((field, name),) = json.loads(b"{%s}" % pair).items()
                named[field].add(name)
        own_fleet, _, own_run = key.decode(errors="replace").partition("/")
        runs = {own_run, *named["run_id"], *named["trace_id"]}
        return any(
            any(self.of_run(fleet, run) for run in runs)
            or any(self.of_subject(fleet, subject, sent) for subject in named["subject"])
            for fleet in (own_fleet, *(sorted(named["fleet"])[:_MOST_FLEETS] or [DEFAULT_FLEET]))
        )


def _digest(text: str) -> str:
    """history/erasure.py works out the same in SQL."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
