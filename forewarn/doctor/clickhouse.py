"""Checks what a ClickHouse server lets Forewarn's user do. It writes nothing."""

from collections.abc import Iterator

from forewarn.doctor.results import Result
from forewarn.history import grants
from forewarn.history.query import query
from forewarn.history.settings import SettingsFixed
from forewarn.history.store import History


def check_rights(history: History) -> Iterator[Result]:
    if lacking := grants.lacking(history):
        detail = " ".join(f"For {purpose}, run: {sql}." for purpose, sql in lacking.items())
        yield Result("history", "grants", "failed" if "reading" in lacking else "warning", detail)
    elif wide := grants.beyond_history(history):
        detail = (
            "the user reaches beyond history, so Forewarn's own checks must hold users' SQL. "
            f"Give it only the grants in docs/reference/history.md. It has: {wide[0][:200]}"
        )
        yield Result("history", "grants", "warning", detail)
    else:
        yield Result("history", "grants", "ok", "the user has all that it needs, and no more")
    if "reading" not in lacking:
        yield _profile(history, records="recording" not in lacking)


def _profile(history: History, *, records: bool) -> Result:
    faults = []
    try:
        query(history, "SELECT 1", fleets=[])
    except SettingsFixed as error:
        faults.append(f"for a token that reads only some fleets, {error}")
    if records:
        try:
            with history.client(readonly=False):
                pass
        except SettingsFixed as error:
            faults.append(f"for recording, {error}")
    if faults:
        return Result("history", "settings", "warning", ". And ".join(faults))
    return Result("history", "settings", "ok", "the user's profile lets Forewarn set what it must")
