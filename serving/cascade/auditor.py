"""The cascade as an auditor: the cheap part reads every step, and the costly one those picked."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from prometheus_client import Counter

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Auditor, Blame, Unaudited
from forewarn.serving.bundle import MANIFEST, Bundle, load_bundle
from forewarn.serving.cascade.layout import CHEAP, COSTLY, KIND
from forewarn.serving.cascade.picking import ROUND, VERSION, Picking, Round
from forewarn.serving.checks.checker import NO_EVIDENCE
from forewarn.serving.checks.names import Evidence
from forewarn.serving.manifest import Manifest
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.quotes import quote_step
from forewarn.serving.rules import SCORE_DIGITS

_CHECKS = Counter("forewarn_cascade_checks", "Checks that were picked or skipped.", ["choice"])
_PICKED, _SKIPPED = _CHECKS.labels("picked"), _CHECKS.labels("skipped")
_RUNS_PER_REQUEST = 64


class Suspect(NamedTuple):
    score: float
    step: int
    quote: str


@dataclass(slots=True)
class State:
    cheap: Any
    costly: Any
    tally: Round = field(default_factory=Round)
    evidence: Evidence = NO_EVIDENCE
    unread: list[tuple[Step, Evidence]] = field(default_factory=list)
    """Skipped steps of the present round, whose cheap scores the tally still lacks."""
    suspect: Suspect | None = None
    """The step with the highest cheap score since the round's last pick."""
    latest: tuple[bool, Suspect] | None = None
    """Whether the last check was picked, and its suspect. A pending check sets only this."""


class Cascade(Auditor[State]):
    batch_size = 1

    def __init__(self, cheap: Bundle, costly: Bundle, picking: Picking) -> None:
        check_cheap(cheap)
        self.cheap, self.costly, self.picking = cheap, costly, picking
        self._model = model_of(costly)
        self._seconds = ModelSettings().seconds
        self.asks_model = self._model.asks_model
        self.reads_checks = cheap.auditor.reads_checks or self._model.reads_checks

    @contextlib.asynccontextmanager
    async def connected(self, settings: ModelSettings) -> AsyncIterator[None]:
        async with self.cheap.auditor.connected(settings), self._model.connected(settings):
            self.requests, self._seconds = self._model.requests, settings.seconds
            yield

    @property
    def runs_at_once(self) -> int:
        """So that a step which is not picked passes those that wait for the model."""
        return _RUNS_PER_REQUEST * self.requests

    @property
    def outage(self) -> str | None:
        return self._model.outage

    @property
    def description(self) -> str:
        costly = self._model.description or f"`{self.costly.manifest.kind}`"
        return f"{costly}, for the steps that `{self.cheap.manifest.kind}` picks"

    def asked(self, state: State) -> bool:
        return state.latest is not None and state.latest[0] and self._model.asked(state.costly)

    def begin(self, task: str, instructions: str) -> State:
        parts = self.cheap.auditor, self._model
        return State(*(part.begin(task, instructions) for part in parts))

    def notice(self, state: State, evidence: Evidence) -> None:
        self._model.notice(state.costly, evidence)
        state.evidence = evidence

    def skip(self, state: State, step: Step) -> None:
        self._model.skip(state.costly, step)
        state.unread.append((step, state.evidence))
        if state.tally.steps + len(state.unread) == ROUND:
            finished, state.unread = state.unread, []
            state.tally, state.suspect = Round(), None
            for unread, evidence in finished:
                self.cheap.auditor.notice(state.cheap, evidence)
                self.cheap.auditor.skip(state.cheap, unread)

    async def score(self, batch: Sequence[tuple[State, Step]]) -> Sequence[float | Unaudited]:
        if len(batch) == 1:
            return [await self._score(*batch[0])]
        return await asyncio.gather(*(self._score(state, step) for state, step in batch))

    async def blame(self, state: State, step: Step) -> Blame | Unaudited:
        """A score alone says that something went wrong since the costly part last looked."""
        assert state.latest is not None
        picked, suspect = state.latest
        if picked and (own := await self._model.blame(state.costly, step)) is not None:
            return own
        cheap, costly = self.cheap.manifest.kind, self.costly.manifest.kind
        cause = f"`{costly}` alarmed" if picked else f"`{costly}` was not asked"
        if suspect.step == step.step or not picked:
            async with asyncio.timeout(self._seconds):
                found = await self.cheap.auditor.blame(state.cheap, step)
            if isinstance(found, Blame):
                return Blame(found.step, f"{cause}, and `{cheap}` says: {found.reason}")
        return Blame(suspect.step, f"{cause}, and `{cheap}` most suspects {suspect.quote}")

    async def blame_anew(self, state: State, step: Step) -> Blame | None:
        assert state.latest is not None
        part = (self._model, state.costly) if state.latest[0] else (self.cheap.auditor, state.cheap)
        return await part[0].blame_anew(part[1], step)

    async def _score(self, state: State, step: Step) -> float | Unaudited:
        while state.unread:
            await self._pick(state, *state.unread.pop(0))
        picked, score = await self._pick(state, step, state.evidence)
        if picked:
            _PICKED.inc()
            return (await self._model.score([(state.costly, step)]))[0]
        _SKIPPED.inc()
        if step.phase == "done":
            self._model.skip(state.costly, step)
        # Version 1 was calibrated with 0 for these.
        return score if isinstance(score, Unaudited) or self.picking.version > 1 else 0.0

    async def _pick(
        self, state: State, step: Step, evidence: Evidence
    ) -> tuple[bool, float | Unaudited]:
        if step.phase == "done":
            self.cheap.auditor.notice(state.cheap, evidence)
        score = await self._cheap_score(state, step)
        risk = 0.0 if isinstance(score, Unaudited) else score
        picked = not isinstance(score, Unaudited) and self.picking.picks(risk, state.tally)
        suspect = state.suspect
        if suspect is None or risk > suspect.score:
            suspect = Suspect(risk, step.step, quote_step(step))
        state.latest = picked, suspect
        if step.phase == "done":
            state.tally = state.tally.after(picked)
            state.suspect = suspect if state.tally.steps and not picked else None
        return picked, score

    async def _cheap_score(self, state: State, step: Step) -> float | Unaudited:
        """It raises nothing, so that the costly part gets the step whatever happens here."""
        try:
            async with asyncio.timeout(self._seconds):
                (score,) = await self.cheap.auditor.score([(state.cheap, step)])
        except TimeoutError:
            return Unaudited(f"the cheap auditor gave no answer within {self._seconds:g} s")
        except Exception as error:
            return Unaudited(f"the cheap auditor failed: {type(error).__name__}: {error}")
        if isinstance(score, Unaudited):
            return score
        if not 0 <= score <= 1:
            return Unaudited(f"the cheap auditor gave the score {score}, not one from 0 to 1")
        return round(score, SCORE_DIGITS)


def check_cheap(bundle: Bundle) -> None:
    if bundle.auditor.asks_model:
        raise ValueError(
            f"the cheap part is a `{bundle.manifest.kind}`, which asks a language model: "
            "take `fast` or `flow`"
        )


def model_of(bundle: Bundle) -> Auditor[Any]:
    if (kind := bundle.manifest.kind) in ("fast", KIND):
        raise ValueError(f"the costly part is a `{kind}`: take a `judge`, a `probe` or a plug-in")
    return bundle.auditor


def load(folder: Path, manifest: Manifest) -> Cascade:
    if (version := manifest.parameters.get("version")) not in (1, VERSION):
        raise ValueError(
            f"its picking has version {version}, and this release reads 1 to {VERSION}"
        )
    picking = msgspec.convert(manifest.parameters, Picking)
    return Cascade(_part(folder, CHEAP, manifest), _part(folder, COSTLY, manifest), picking)


def _part(folder: Path, name: str, manifest: Manifest) -> Bundle:
    """A file that the cascade does not list could change without a change of its id."""
    part = load_bundle(folder / name)
    for file in (MANIFEST, *part.manifest.files):
        if f"{name}/{file}" not in manifest.files:
            raise ValueError(f"its manifest does not list {name}/{file}")
    return part
