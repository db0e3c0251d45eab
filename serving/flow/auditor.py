"""The `flow` auditor: keeps each run's state, and has threads encode and score its steps."""

import asyncio
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Auditor, Blame, Unaudited
from forewarn.serving.flow.cde import Cde
from forewarn.serving.flow.encoder import Encoder
from forewarn.serving.flow.files import from_files
from forewarn.serving.flow.model import Model, Surprise, Track, errors_of, surprise, window_start
from forewarn.serving.flow.parts import Kind, Part, parts_of, result_of, tidy
from forewarn.serving.manifest import Manifest
from forewarn.serving.quotes import excerpt, quote_step
from forewarn.serving.rules import SCORE_DIGITS

# Not the loop's own threads, where a backlog of steps would hold up the rest of the process.
_THREADS = ThreadPoolExecutor(min(4, os.cpu_count() or 1), "flow")

_Numbered = tuple[int, list[Part]]


@dataclass(slots=True)
class State:
    track: Track | str
    """The task's text, until the first step is scored."""
    steps: int = 0
    unread: tuple[_Numbered, ...] = ()
    """The skipped steps of the present window, which the track still lacks."""
    latest: Surprise | None = None
    """Of the last step that was done."""


class FlowAuditor(Auditor[State]):
    batch_size = 1
    """Texts are encoded one by one, so a batch would only make runs wait for one another."""

    def __init__(self, encoder: Encoder, model: Model) -> None:
        self.encoder, self.model = encoder, model

    def begin(self, task: str, instructions: str) -> State:
        return State(tidy(task))

    async def score(self, batch: Sequence[tuple[State, Step]]) -> list[float | Unaudited]:
        scores: list[float | Unaudited] = []
        for state, step in batch:
            try:
                scores.append((await self._surprise(state, step)).score)
            except Exception as error:
                scores.append(Unaudited.of(error))
        return scores

    def skip(self, state: State, step: Step) -> None:
        if isinstance(self.model.follower.predictor, Cde):
            first = window_start(state.steps + 1)
            kept = (unread for unread in state.unread if unread[0] >= first)
            state.unread = (*kept, (state.steps, parts_of(step)))
        state.steps, state.latest = state.steps + 1, None

    async def blame(self, state: State, step: Step) -> Blame | None:
        found = await self._surprise(state, step) if step.phase == "pending" else state.latest
        if found is None or found.kind is None:
            return None
        share = self.model.p_value(round(found.score, SCORE_DIGITS))
        return Blame(step.step, _reason(step, found.kind, share))

    async def _surprise(self, state: State, step: Step) -> Surprise:
        work = state.track, state.unread, (state.steps, parts_of(step))
        if step.phase == "done":
            self.skip(state, step)  # so that the state has it even if the deadline passes
        loop = asyncio.get_running_loop()
        before, found, after = await loop.run_in_executor(_THREADS, self._follow, *work)
        state.track, state.unread = before, ()
        if step.phase == "done":
            state.track, state.latest = after, found
        return found

    def _follow(
        self, track: Track | str, unread: Sequence[_Numbered], step: _Numbered
    ) -> tuple[Track, Surprise, Track]:
        """The tracks before and after the step, around its score. It changes nothing."""
        follower = self.model.follower
        if isinstance(track, str):
            track = follower.begin(self.encoder.encode(track))
        for index, parts in unread:
            _, track = follower.follow(track, index, self.encoder.knots(parts))
        knots = self.encoder.knots(step[1])
        residuals, after = follower.follow(track, step[0], knots)
        found = surprise(errors_of(knots, residuals), self.model.tolerances, track.novelty)
        return track, found, after


def _reason(step: Step, kind: Kind, share: float) -> str:
    if kind is Kind.WORDS:
        words = " ".join(excerpt(text) for text in (step.thought, step.message) if text)
        what = f'the words "{words}" are unlike those of successful runs'
    elif kind is Kind.CALL:
        what = f"the call {quote_step(step)} is unlike those of successful runs"
    else:
        result = excerpt(result_of(step))
        what = f'the result "{result}"' if result else "the empty result"
        what += f" of {quote_step(step)}" if step.tool else ""
        what += " is unlike those of successful runs"
    return f"{what}: about {max(share, 0.001):.1%} of their steps are as far off"


def load(folder: Path, manifest: Manifest) -> FlowAuditor:
    return FlowAuditor(*from_files(folder, manifest))
