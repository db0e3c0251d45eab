"""Looks at drift now and then, beside the recorder, and raises a notice when it changes."""

import functools
import json
import logging
import threading
from datetime import UTC, datetime
from typing import Literal

import msgspec
from prometheus_client import Gauge

from forewarn.history.alarm_counts import LATEST_NOTICES
from forewarn.history.query import query
from forewarn.history.store import History
from forewarn.schemas.errors import ForewarnError
from forewarn.schemas.records import Notice
from forewarn.serving.seen import digest
from forewarn.settings import Settings
from forewarn.streams import notices
from forewarn.streams.kafka.broker import Broker
from forewarn.training.drift import Budgets, Drift, measure

log = logging.getLogger(__name__)

GAUGED = 200
"""Labels hold users' text, so only so many, those with the most runs, get gauges."""

_GAUGES = {
    name: Gauge(f"forewarn_drift_{name}", text, ["fleet", "agent_version", "bundle"])
    for name, text in {
        "rate": "The realised false-alarm rate.",
        "low": "The lower end of its interval.",
        "high": "The upper end of its interval.",
        "budget": "The bundle's budget for it.",
        "known_share": "The share of runs whose outcome is known.",
        "over": "1 from a notice that the rate is over its budget until one that it is back.",
    }.items()
}

_Scope = tuple[str, str | None, str]
_State = Literal["over", "within"]


class Monitor:
    """Runs in a thread of its own. Copies give a notice the same id, since history numbers it."""

    fault = None
    """Audits do not depend on it."""

    def __init__(self, broker: Broker, history: History, settings: Settings) -> None:
        self._broker = broker
        self._ask = functools.partial(query, history)
        self._settings = settings
        self._stopping = threading.Event()
        self._latest: dict[_Scope, tuple[int, _State]] = {}
        """Also of notices that history does not have yet."""

    def run(self) -> None:
        failing = False
        while not self._stopping.wait(self._settings.drift_seconds):
            try:
                self.look()
                failing = False
            except (ForewarnError, OSError) as error:
                if not failing:
                    log.warning("drift is not being watched: %s", error)
                failing = True

    def stop(self) -> None:
        self._stopping.set()

    def look(self) -> None:
        # Before the rates, or older rates could answer another recorder's newer notice.
        for row in map(json.loads, self._ask(LATEST_NOTICES).splitlines()):
            scope = (row["fleet"], row["agent_version"], row["bundle"])
            recorded = (row["latest"], row["standing"])
            self._latest[scope] = max(recorded, self._latest.get(scope, recorded))
        budgets = Budgets(self._settings.open_store(), self._settings.auditor_folder)
        found = measure(self._ask, budgets, self._settings.drift_days, backfill=False)
        try:
            for drift in found:
                self._notify(drift)
        finally:
            self._gauge(found[:GAUGED])
        if budgets.fault:
            raise ForewarnError(budgets.fault)

    def _standing(self, drift: Drift) -> tuple[int, _State]:
        return self._latest.get(_scope(drift), (0, "within"))

    def _notify(self, drift: Drift) -> None:
        number, state = self._standing(drift)
        if drift.budget is None or drift.rate is None or drift.interval is None:
            return
        if not (drift.beyond_doubt if state == "within" else drift.rate <= drift.budget):
            return
        notice = Notice(
            id=f"drift/{digest(msgspec.json.encode(_scope(drift)).decode())}/{number + 1}",
            time=datetime.now(UTC),
            state="over" if drift.beyond_doubt else "within",
            number=number + 1,
            fleet=drift.fleet,
            agent_version=drift.agent_version,
            bundle=drift.bundle,
            budget=drift.budget,
            of=drift.of,
            rate=drift.rate,
            low=drift.interval[0],
            high=drift.interval[1],
            runs=drift.runs,
            known=drift.known,
            days=self._settings.drift_days,
        )
        notices.publish(self._broker, notice)
        self._latest[_scope(drift)] = (notice.number, notice.state)
        log.warning("%s", notices.describe(notice))

    def _gauge(self, found: list[Drift]) -> None:
        for gauge in _GAUGES.values():
            gauge.clear()
        for drift in found:
            over = self._standing(drift)[1] == "over"
            values = (drift.rate, *(drift.interval or (None, None)), drift.budget)
            for gauge, value in zip(
                _GAUGES.values(), (*values, drift.known_share, over), strict=True
            ):
                if value is not None:
                    gauge.labels(drift.fleet, drift.agent_version or "", drift.bundle).set(value)


def _scope(drift: Drift) -> _Scope:
    return drift.fleet, drift.agent_version, drift.bundle
