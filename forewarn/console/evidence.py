"""What the Evidence page says about pilots and bundles."""

import contextlib
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from forewarn.access.grants import Fleets
from forewarn.history.activity import piloted_fleets
from forewarn.history.query import query
from forewarn.history.store import History
from forewarn.serving.store import BundleStore, Promotion

if TYPE_CHECKING:
    from forewarn.training.pilot.live import LiveReport
    from forewarn.training.retraining.contest import Contest

PILOTS = 10
CHANGES = 20


class Change(NamedTuple):
    promotion: Promotion
    contest: "Contest | None"


def pilots(history: History, fleet: str | None) -> dict[str, "LiveReport"]:
    from forewarn.training.pilot import live  # SciPy is slow to import

    fleets = piloted_fleets(history, PILOTS) if fleet is None else [fleet]
    reports = {name: live.report(query(history, live.sql(name))) for name in sorted(fleets)}
    return {name: r for name, r in reports.items() if r.runs}


def changes(store: BundleStore, fleet: str | None, allowed: Fleets) -> list[Change]:
    """The latest first."""
    shown = (p for p in store.promotions(fleet) if allowed is None or p.fleet in allowed)
    promotions = sorted(shown, key=lambda record: record.time, reverse=True)
    return [Change(promotion, _contest(promotion)) for promotion in promotions[:CHANGES]]


def _contest(promotion: Promotion) -> "Contest | None":
    if promotion.evidence:
        from forewarn.training.retraining.contest import Contest

        with contextlib.suppress(msgspec.ValidationError):  # a program may store its own
            return msgspec.convert(promotion.evidence, Contest)
    return None
