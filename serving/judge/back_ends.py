"""Picks where a judge's model runs, from its bundle and the settings."""

import asyncio
from collections.abc import Sequence

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.engines.choice import TRANSFORMERS, check_installed, load_engine
from forewarn.serving.engines.interface import EngineOptions, ModelError, Reply, Request
from forewarn.serving.engines.weights import Weights
from forewarn.serving.extras import needs_extra
from forewarn.serving.judge.examiner import Examiner
from forewarn.serving.judge.on_chat import OnChat, request_body
from forewarn.serving.judge.on_engine import TRIAL, Framer, OnEngine
from forewarn.serving.judge.parameters import Hosted, Parameters
from forewarn.serving.model_auditor import ModelSettings
from forewarn.serving.remote.in_process import InProcess
from forewarn.serving.remote.metrics import Usage
from forewarn.serving.remote.openai_server import OpenAiServer
from forewarn.serving.remote.pool import Pool
from forewarn.serving.remote.replica import Server

_TRIAL_TOKENS = 16


async def examiner_for(
    parameters: Parameters, framer: Framer | None, settings: ModelSettings, usage: Usage
) -> Examiner:
    source, requests, seconds = parameters.source, settings.requests, settings.seconds
    if isinstance(source, Hosted):
        if not settings.openai_url:
            raise ForewarnError(
                f"this judge asks an OpenAI-compatible server for {parameters.model}: "
                "name that with --openai-url"
            )
        server = OpenAiServer(settings.openai_url, settings.openai_key)
        trial = request_body(parameters, source, ["Hello"], max_completion_tokens=_TRIAL_TOKENS)
        chat = Pool([server], trial, requests=requests, seconds=seconds)
        return OnChat(parameters, source, chat, usage)
    assert framer is not None
    weights = Weights(parameters.model, source.revision)
    servers = await _engines(weights, parameters.context, settings)
    pool = Pool(servers, TRIAL, requests=requests, seconds=seconds)
    try:
        return OnEngine(parameters, framer, pool, usage)
    except ValueError as error:
        raise ForewarnError(f"{parameters.model} cannot judge: {error}") from None


async def _engines(
    weights: Weights, context: int, settings: ModelSettings
) -> Sequence[Server[Request, Reply]]:
    if settings.triton:
        with needs_extra("judge"):
            from forewarn.serving.triton.client import TritonServer
        return [TritonServer(address, weights.name, settings.tls) for address in settings.triton]
    if settings.openai_url:
        raise ForewarnError(
            "this judge runs on Triton or in this process: for an OpenAI-compatible server, "
            "make one with `forewarn judge --openai-url`"
        )

    def load() -> InProcess:
        check_installed(TRANSFORMERS)
        folder = str(weights.folder(settings.weights))
        options = EngineOptions(folder=folder, context=context, cache_gb=settings.cache_gb)
        try:
            return InProcess(load_engine(TRANSFORMERS, options))
        except (ModelError, OSError, RuntimeError, ValueError) as error:
            raise ForewarnError(f"cannot load {weights.model}: {error}") from error

    return [await asyncio.to_thread(load)]
