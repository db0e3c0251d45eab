"""The judge as an auditor. It has an examiner put each window to the model."""

from pathlib import Path
from typing import Any

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Blame, Unaudited
from forewarn.serving.engines.interface import ModelError, Tokens, Unavailable
from forewarn.serving.judge.back_ends import examiner_for
from forewarn.serving.judge.codecs import Codec, TokenIds, Utf8
from forewarn.serving.judge.examiner import Assessment, Case, Examiner
from forewarn.serving.judge.on_engine import PromptTemplate
from forewarn.serving.judge.parameters import TOKENIZER, Hosted, Local, Parameters, parameters_of
from forewarn.serving.judge.reader import Reader, State
from forewarn.serving.judge.styles import style_of
from forewarn.serving.judge.window import Window, Windows
from forewarn.serving.manifest import Manifest
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.quotes import quote_step
from forewarn.serving.remote.pool import Pool, Route


class Judge(Reader):
    def __init__(
        self, parameters: Parameters, tokenizer: bytes | None, folder: Path | None = None
    ) -> None:
        """`folder` holds a trained judge's adapter."""
        codec: Codec = Utf8()
        self.framer: PromptTemplate | None = None
        if isinstance(parameters.source, Local):
            codec = ids = TokenIds(tokenizer or b"")
            self.framer = PromptTemplate(parameters, parameters.source.frame, ids)
        windows = Windows(style_of(parameters), codec, parameters.system_prompt, parameters.context)
        super().__init__(windows, parameters.context)
        self.parameters = parameters
        self._folder = folder
        self._examiner: Examiner

    @property
    def description(self) -> str:
        source = self.parameters.source
        stated = isinstance(source, Hosted) and source.score == "stated"
        return f"{self.parameters.model} on {', '.join(self._pool.names)}" + (
            ". Scores are the risk that the model states, not its probabilities" if stated else ""
        )

    async def blame(self, state: State, step: Step) -> Blame | Unaudited:
        """A model that talks nonsense is not believed. One that goes away had given its score."""
        try:
            with self._metered(step):
                return await self.explain(state)
        except Unavailable as error:
            return Blame(step.step, f"the judge alarmed at {quote_step(step)}, and then {error}")
        except ModelError as error:
            return Unaudited(str(error))

    async def explain(self, state: State) -> Blame:
        """The model's own words on the prefix that was scored last. Raises `ModelError`."""
        assert state.judged is not None
        window, finding = state.judged
        return await self._examiner.blame(self._case(window, state.route), finding)

    def prompt(self, state: State) -> Tokens:
        assert self.framer is not None
        return self.framer.prompt(self.windows.message(state.window))

    async def _connect(self, settings: ModelSettings) -> Pool[Any, Any]:
        self._examiner = await examiner_for(
            self.parameters, self.framer, self._folder, settings, self.usage
        )
        return self._examiner.pool

    def _disconnect(self) -> None:
        super()._disconnect()
        del self._examiner

    async def _examine(self, window: Window, route: Route) -> Assessment:
        return await self._examiner.score(self._case(window, route))

    def _case(self, window: Window, route: Route) -> Case:
        return Case(self.windows.message(window), window.agents, route)


def load(folder: Path, manifest: Manifest) -> Judge:
    parameters = parameters_of(manifest)
    tokenizer = (folder / TOKENIZER).read_bytes() if parameters.weights else None
    return Judge(parameters, tokenizer, folder)
