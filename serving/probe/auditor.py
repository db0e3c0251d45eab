"""The probe as an auditor: one forward pass over each new step, and no text."""

from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.interface import Reply, Request, Tokens
from forewarn.serving.engines.weights import ADAPTER, HEAD
from forewarn.serving.judge.examiner import Assessment
from forewarn.serving.judge.parameters import TOKENIZER
from forewarn.serving.judge.reader import Reader, State
from forewarn.serving.judge.window import Window
from forewarn.serving.manifest import Manifest
from forewarn.serving.model_settings import ModelSettings
from forewarn.serving.probe.head import Head
from forewarn.serving.probe.parameters import Parameters, parameters_of
from forewarn.serving.probe.prompts import Prompts
from forewarn.serving.remote.engine_pool import engine_pool
from forewarn.serving.remote.pool import Pool, Route


class Probe(Reader):
    def __init__(self, parameters: Parameters, tokenizer: bytes, folder: Path) -> None:
        self._prompts = Prompts(parameters, tokenizer)
        super().__init__(self._prompts.windows, parameters.context)
        self.parameters = parameters
        self._folder = folder
        self._head = Head.read(folder / ADAPTER / HEAD)

    @property
    def description(self) -> str:
        return f"a probe of {self.parameters.model} on {', '.join(self._pool.names)}"

    def prompt(self, state: State) -> Tokens:
        return self._prompts.of(state.window)

    async def _connect(self, settings: ModelSettings) -> Pool[Request, Reply]:
        if settings.openai_url and not settings.triton:
            raise ForewarnError(
                "a probe runs on Triton or in this process: an OpenAI-compatible server does not "
                "give its model's state"
            )
        return await engine_pool(self.parameters.weights, self.context, self._folder, settings)

    async def _examine(self, window: Window, route: Route) -> Assessment:
        prompt = self._prompts.of(window)
        reply = await self._pool.run(Request(prompt, self._head.choices), route)
        self.usage.add(len(prompt), reply.cached, 0)
        return Assessment(self._head.risk(reply.logprobs))


def load(folder: Path, manifest: Manifest) -> Probe:
    return Probe(parameters_of(manifest), (folder / TOKENIZER).read_bytes(), folder)
