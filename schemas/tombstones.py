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


def start_digests(fleet: str, subject: str | None, parent: str | None) -> list[str]:
    """A run goes with its subject, and with the run that it serves."""
    digests = [subject_digest(scope, subject) for scope in (None, fleet)] if subject else []
    return digests + ([run_digest(fleet, parent)] if parent else [])


class Tombstones:
    """Each look-up gives the Unix time of the erasure, or None."""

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

    def of_start(self, fleet: str, subject: str | None, parent: str | None) -> float | None:
        digests = start_digests(fleet, subject, parent)
        return max((self.times[d] for d in digests if d in self.times), default=None)

    def cover_letter(self, key: bytes, value: bytes) -> bool:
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
            or any(self.of_start(fleet, subject, None) for subject in named["subject"])
            for fleet in (own_fleet, *(sorted(named["fleet"])[:_MOST_FLEETS] or [DEFAULT_FLEET]))
        )


def _digest(text: str) -> str:
    """history/erasure.py works out the same in SQL."""
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]
